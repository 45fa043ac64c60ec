"""How well a score tells two kinds of row apart, in bounded memory."""

from dataclasses import dataclass

import numpy as np

from viewfuse.batch import Array

MOST_VALUES = 65_536
"""Keeps a distribution to a megabyte, however many rows go by."""


@dataclass(frozen=True)
class Separation:
    auroc: float
    fpr95: float
    """The share of positives that get past the threshold which passes 95% of negatives."""


class Scores:
    """The distribution of a score: its distinct `values`, ascending, and their `counts`.

    It is exact up to `MOST_VALUES` distinct values. Past that, the values lose their last binary
    digits until they fit, which turns near neighbours into ties and never swaps two of them.
    """

    def __init__(self, scores: Array | None = None) -> None:
        self.values: Array = np.empty(0)
        self.counts: Array = np.empty(0)
        self.dropped_bits = 0
        if scores is not None:
            self.add(scores)

    def __len__(self) -> int:
        return int(self.counts.sum())

    def add(self, scores: Array) -> None:
        values = np.concatenate([self.values, np.asarray(scores, dtype=np.float64)])
        counts = np.concatenate([self.counts, np.ones(len(scores))])
        while True:
            values, place = np.unique(_truncate(values, self.dropped_bits), return_inverse=True)
            counts = np.bincount(place, counts, len(values))
            if len(values) <= MOST_VALUES:
                break
            self.dropped_bits += 1
        self.values, self.counts = values, counts


def side_by_side(first: Scores, second: Scores) -> tuple[Array, Array]:
    """The counts of both, on one ascending grid of values."""
    both = np.concatenate([first.values, second.values])
    grid, place = np.unique(
        _truncate(both, max(first.dropped_bits, second.dropped_bits)), return_inverse=True
    )
    split = len(first.values)
    return (
        np.bincount(place[:split], first.counts, len(grid)),
        np.bincount(place[split:], second.counts, len(grid)),
    )


def separation(negatives: Scores | Array, positives: Scores | Array) -> Separation | None:
    """AUROC = P(positive > negative) + ½·P(tie), and FPR95. None if either kind has no row."""
    if not len(negatives) or not len(positives):
        return None
    low, high = side_by_side(
        *(s if isinstance(s, Scores) else Scores(s) for s in (negatives, positives))
    )
    passed = np.cumsum(low)
    # 95% in whole numbers, since the rounding of 0.95 could move the threshold by a row.
    threshold = np.argmax(20 * passed >= 19 * passed[-1])
    return Separation(
        auroc=float(high @ (passed - low / 2) / (low.sum() * high.sum())),
        fpr95=float(high[: threshold + 1].sum() / high.sum()),
    )


def auroc(negatives: Scores | Array, positives: Scores | Array) -> float | None:
    found = separation(negatives, positives)
    return None if found is None else found.auroc


def risk_at(right: Scores, wrong: Scores, coverages: Array) -> Array:
    """The error rate among the lowest-scoring share of rows, for each share in `coverages`.

    Where a share ends inside a tie, the tied rows count in proportion.
    """
    hits, errors = side_by_side(right, wrong)
    kept = np.concatenate([[0], np.cumsum(hits + errors)])
    wanted = coverages * kept[-1]
    return np.interp(wanted, kept, np.concatenate([[0], np.cumsum(errors)])) / wanted


def _truncate(values: Array, bits: int) -> Array:
    shift = np.uint64(bits)
    return (values.view(np.uint64) >> shift << shift).view(np.float64)

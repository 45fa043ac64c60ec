"""Figures of a model's answers, added up one chunk of rows at a time."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from viewfuse.batch import Array
from viewfuse_evaluation.intervals import Figures
from viewfuse_evaluation.ranking import Scores, auroc

BINS = 15
"""The usual number, so that the ECE compares with published figures."""
FLOOR_DRAWS = 200
"""Enough to know the floor within a few percent of itself."""
SMALLEST_PROBABILITY = 1e-12
"""Keeps the NLL finite where a model gives the true class nothing at all."""

Outputs = Mapping[str, Array]
"""The graph's outputs by name. Only `probabilities` is required."""


@dataclass(frozen=True)
class AnswerMetrics:
    """A figure is None where the model lacks its output, or no row bears on it."""

    rows: int
    accuracy: float
    nll: float
    brier: float
    ece: float
    ece_floor: float
    ood_rate: float | None
    conflict_rate: float | None
    """Among rows with two views or more."""
    set_coverage: float | None
    set_size: float | None
    error_auroc: float | None
    """How well `uncertainty` ranks wrong answers above right ones."""
    figures: Figures = field(default_factory=dict)


class RowScores(NamedTuple):
    """Each row's term of the figures that `Tally` defines."""

    nll: Array
    brier: Array
    confidence: Array
    likeliest: Array
    """Whether the true class is the likeliest."""


def row_scores(probabilities: Array, truth: Array) -> RowScores:
    p = np.asarray(probabilities, dtype=np.float64)
    chance = p[np.arange(len(truth)), truth]
    nll, brier = (
        -np.log(chance.clip(SMALLEST_PROBABILITY)),
        np.square(p).sum(axis=1) - 2 * chance + 1,
    )
    return RowScores(nll, brier, p.max(axis=1), p.argmax(axis=1) == truth)


class Tally:
    """Sums over rows with true class y, probabilities p and confidence c = max p.

    NLL = mean(−log p_y); Brier = mean Σ_k (p_k − [k = y])²; ECE = Σ_bins |Σ hit − Σ c| / rows,
    over 15 equal bins of c. A hit is a row whose likeliest class is y, whatever label its costs
    chose. The ECE's floor is its mean when each hit is drawn with probability c: what a perfectly
    calibrated model would score on this many rows.
    """

    def __init__(self, seed: int = 0) -> None:
        self.bin_rows, self.bin_confidence, self.bin_hits = np.zeros((3, BINS))
        self.right, self.wrong = Scores(), Scores()
        self._drawn_hits = np.zeros((FLOOR_DRAWS, BINS))
        self._random = np.random.default_rng(seed)
        self._sums: dict[str, float] = {}
        self._counts = Counter[str]()

    @property
    def rows(self) -> int:
        return int(self.bin_rows.sum())

    def add(self, outputs: Outputs, labels: Array, present: Array | None = None) -> None:
        """Count rows whose `labels` are positions in the model's classes."""
        truth, own = (np.arange(len(labels)), labels), row_scores(outputs["probabilities"], labels)
        hit = answers(outputs) == labels
        self._add_bins(own.confidence, own.likeliest)
        self._count("accuracy", hit)
        self._count("nll", own.nll)
        self._count("brier", own.brier)
        if "ood" in outputs:
            self._count("ood", outputs["ood"])
        if "conflict" in outputs:
            able = slice(None) if present is None else present.sum(axis=1) > 1
            self._count("conflict", outputs["conflict"][able])
        if "prediction_set" in outputs:
            self._count("covered", outputs["prediction_set"][truth])
            self._count("size", outputs["prediction_set"].sum(axis=1))
        if "uncertainty" in outputs:
            self.right.add(outputs["uncertainty"][hit])
            self.wrong.add(outputs["uncertainty"][~hit])

    def metrics(self) -> AnswerMetrics:
        rows = self.rows
        mean = {name: self._sums[name] / count for name, count in self._counts.items() if count}
        return AnswerMetrics(
            rows=rows,
            accuracy=mean["accuracy"],
            nll=mean["nll"],
            brier=mean["brier"],
            ece=float(np.abs(self.bin_hits - self.bin_confidence).sum() / rows),
            ece_floor=float(np.abs(self._drawn_hits - self.bin_confidence).sum(1).mean() / rows),
            ood_rate=mean.get("ood"),
            conflict_rate=mean.get("conflict"),
            set_coverage=mean.get("covered"),
            set_size=mean.get("size"),
            error_auroc=auroc(self.right, self.wrong),
        )

    def _add_bins(self, confidence: Array, hit: Array) -> None:
        place = confidence_bins(confidence)
        self.bin_rows += np.bincount(place, minlength=BINS)
        self.bin_confidence += np.bincount(place, confidence, BINS)
        self.bin_hits += np.bincount(place, hit, BINS)
        for index in np.unique(place):
            chance = confidence[place == index].astype(np.float32)
            drawn = self._random.random((FLOOR_DRAWS, len(chance)), dtype=np.float32) < chance
            self._drawn_hits[:, index] += np.count_nonzero(drawn, axis=1)

    def _count(self, name: str, values: Array) -> None:
        self._sums[name] = self._sums.get(name, 0.0) + float(values.sum())
        self._counts[name] += len(values)


def confidence_bins(confidence: Array) -> Array:
    return np.clip(np.ceil(confidence * BINS).astype(int) - 1, 0, BINS - 1)


def answers(outputs: Outputs) -> Array:
    """The position of each row's answer in the classes."""
    return outputs["label"] if "label" in outputs else outputs["probabilities"].argmax(axis=1)


def measure(outputs: Outputs, labels: Array, present: Array | None = None) -> AnswerMetrics:
    """The figures of one batch of answers. `labels` are positions in the model's classes."""
    tally = Tally()
    tally.add(outputs, labels, present)
    return tally.metrics()

"""How often two models give different labels, and in which rows. It needs no true labels."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from viewfuse.batch import Array
from viewfuse.drift.readings import Measurement
from viewfuse.drift.wording import shown
from viewfuse.schema.record import Label

LISTED = 8
CLEAR = 4.0
"""A slice is listed if its rate lies this many standard errors above that of all rows."""
SLICE_ROWS = 20_000


@dataclass(frozen=True)
class ClassPair:
    old: Label
    new: Label
    share: float
    """Of all traffic."""


@dataclass(frozen=True)
class Slice:
    view: str | None
    feature: str | None
    values: str
    share: float
    """Of all traffic."""
    disagreement: float


@dataclass(frozen=True)
class Disagreement:
    rows: int
    share: float
    unreferred: float
    """The share in which they differ and neither refers the row."""
    classes: list[ClassPair]
    slices: list[Slice]


def class_pairs(old: Sequence[Label], new: Sequence[Label], weights: Array) -> list[ClassPair]:
    """Of rows in which the labels differ. `weights` are their shares of the traffic."""
    shares = Counter[tuple[Label, Label]]()
    for before, after, weight in zip(old, new, weights.tolist(), strict=True):
        shares[before, after] += weight
    return [ClassPair(*pair, share) for pair, share in shares.most_common(LISTED)]


def clearest_slices(
    readings: Sequence[Measurement], sample: Mapping[str, Array], differ: Array, weights: Array
) -> list[Slice]:
    """At most one for each column. `sample` has the `cells` of the rows at some `places`."""
    differ, weights = differ[sample["places"]], weights[sample["places"]]
    if not (differ * weights).any():
        return []
    usual, found = np.average(differ, weights=weights), []
    for reading, cells in zip(readings, sample["cells"].T, strict=False):
        own = []
        for values, rows in _slices(reading, np.ascontiguousarray(cells)):
            if (total := weights[rows].sum()) * usual > 0 and differ[rows].sum() >= 10:
                rate = weights[rows] @ differ[rows] / total
                effective = total**2 / np.square(weights[rows]).sum()
                evidence = (
                    2 * (np.arcsin(min(rate, 1) ** 0.5) - np.arcsin(usual**0.5)) * effective**0.5
                )
                share = float(total / weights.sum())
                own.append(
                    (evidence, Slice(reading.view, reading.feature, values, share, float(rate)))
                )
        found += sorted(own, key=lambda pair: pair[0])[-1:]
    found.sort(key=lambda pair: -pair[0])
    return [part for evidence, part in found[:LISTED] if evidence > CLEAR]


def _slices(reading: Measurement, cells: Array) -> Iterator[tuple[str, Array]]:
    empty = np.isnan(cells)
    yield "empty", empty
    if reading.is_category:
        values, counts = np.unique(cells[~empty], return_counts=True)
        for value in values[np.argsort(-counts)[:30]]:
            yield shown(reading, value), cells == value
    elif not empty.all():
        for edge in np.unique(
            np.quantile(cells[~empty], (0.1, 0.25, 0.5, 0.75, 0.9), method="lower")
        ):
            yield f"at most {shown(reading, edge)}", cells <= edge
            yield f"above {shown(reading, edge)}", cells > edge

"""Say how a column changed, in the user's units, and lay it out for a plot."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from viewfuse.batch import Array
from viewfuse.drift.histogram import EDGES, Histogram, SetCounts, commonest
from viewfuse.drift.readings import Measurement
from viewfuse.schema.columns.category import UNKNOWN

STUCK_ROWS, STUCK_SHARE = 50, 0.99
"""A column that has changed is called stuck if so many of its latest rows, or of all, are equal."""
_LEAST_FACTOR, _MOST_MISFIT = 1.1, 0.3
_LONGEST_NAME = 60


class Finding(NamedTuple):
    shares: SetCounts
    place: int
    """Which of their sets has changed most."""

    @property
    def before(self) -> float:
        return float(self.shares.before[self.place] / self.shares.before_rows)

    @property
    def after(self) -> float:
        return float(self.shares.after[self.place] / self.shares.after_rows)

    def against(self) -> str:
        among = "rows" if self.shares.change == "empty" else "values"
        return f"{_percent(self.after)} of the {among}, against {_percent(self.before)}"


def describe(
    reading: Measurement, histogram: Histogram, values: Array, findings: Sequence[Finding]
) -> str:
    found, known = {own.shares.change: own for own in findings}, values[~np.isnan(values)]
    phrases = []
    if own := found.get("empty"):
        lack = "empty" if reading.source == "cell" else "missing"
        phrases.append(
            f"{'more' if own.after > own.before else 'less'} often {lack}: {own.against()}"
        )
    if own := found.get("new"):
        phrases.append(f"new categories: {own.against()}")
    elif own := found.get("spread") or found.get("stuck"):
        phrases.append(_stuck(reading, histogram, known) or _moved(reading, histogram, known, own))
    return "; ".join(phrases) or "no clear change"


def bars(reading: Measurement, histogram: Histogram, values: Array) -> dict[str, Any]:
    """The shares of the `training` and the `recent` rows in each of some `bins`."""
    known = values[~np.isnan(values)]
    counts = np.array([histogram.counts, histogram.count(known)])
    names = [shown(reading, edge) for edge in histogram.edges]
    if histogram.is_category:
        names += ["others", "new"]
    elif names:
        ends = sorted({*range(0, len(names), 1 + len(names) // 12), len(names) - 1})
        counts = np.add.reduceat(counts, [0, 1, *(2 * end + 2 for end in ends)], axis=1)
        names = [
            f"< {names[0]}",
            names[0],
            *(f"≤ {names[end]}" for end in ends[1:]),
            f"> {names[-1]}",
        ]
    counts = np.column_stack([counts, [histogram.empty, len(values) - len(known)]])
    used = counts.sum(axis=0) > 0
    training, recent = (counts[:, used] / counts.sum(axis=1, keepdims=True)).round(4).tolist()
    bins = [name for name, has in zip([*(names or ["any"]), "empty"], used, strict=True) if has]
    return {"bins": bins, "training": training, "recent": recent}


def _stuck(reading: Measurement, histogram: Histogram, known: Array) -> str | None:
    (mode, times), run = commonest(known), len(known) - len(np.trim_zeros(known != known[-1], "b"))
    value = mode if times >= STUCK_SHARE * len(known) else known[-1]
    where = "" if reading.source == "score" else f" at {shown(reading, value)}"
    if times >= STUCK_SHARE * len(known):
        return f"stuck{where} in {_percent(times / len(known))} of the values"
    # A value that most rows had anyway often comes many times in a row.
    usual = histogram.counts[histogram.bins_of(known[-1:])[0]] / sum(histogram.counts)
    return f"stuck{where} in the last {run:,} rows" if run * (1 - usual) >= STUCK_ROWS / 2 else None


def _moved(reading: Measurement, histogram: Histogram, known: Array, found: Finding) -> str:
    if histogram.is_category:
        names = [*(shown(reading, edge) for edge in histogram.edges), "the rarer categories"]
        return f"{names[found.place]} {_went(found.before, found.after, _percent)} of the values"
    # Each edge is paired with the window's quantile at the same share of the rows.
    counts, edges = np.array(histogram.counts), np.array(histogram.edges)
    places = (counts.cumsum() - counts / 2)[1::2] / counts.sum()
    paired = np.quantile(known, places, method="inverted_cdf")
    middle = np.interp(counts.sum() / 2, counts.cumsum()[:-1], edges.repeat(2))
    middle = middle if (edges % 1).any() else round(middle)
    medians = _went(middle, np.median(known), lambda value: shown(reading, value))
    if reading.source == "score":
        return f"its median OOD score {medians}"
    factor = np.median(paired[edges != 0] / edges[edges != 0]) if edges.any() else 1
    scaled, shifted, unmoved = (
        np.abs(paired - own)[1:-1].sum()
        for own in (factor * edges, edges + np.median(paired - edges), edges)
    )
    # A few small counts fit some factor by chance, so they must fit it exactly.
    fits = scaled <= shifted and scaled < unmoved * (
        _MOST_MISFIT if len(edges) > EDGES / 2 else 1e-6
    )
    half = abs(np.mean(known < middle) + np.mean(known <= middle) - 1)
    moved = shown(reading, middle) != shown(reading, np.median(known))
    if fits and not 1 / _LEAST_FACTOR < factor < _LEAST_FACTOR:
        return f"rescaled by about {float(f'{factor:.2g}'):g}" + f": the median {medians}" * moved
    if moved and half > 0.1:
        return f"shifted: the median {medians}"
    below = histogram.count(known).cumsum()[1::2] / len(known)
    usual = counts.cumsum()[1::2] / counts.sum()
    edge = np.abs(below - usual).argmax()
    shares = _went(1 - usual[edge], 1 - below[edge], _percent)
    return f"the share above {shown(reading, edges[edge])} {shares}"


def _went(before: float, after: float, write: Any) -> str:
    return f"{'rose' if after > before else 'fell'} from {write(before)} to {write(after)}"


def shown(reading: Measurement, value: float) -> str:
    if reading.is_category:
        return (
            "a new category"
            if value == UNKNOWN
            else repr(reading.column.show(value)[:_LONGEST_NAME])
        )
    if reading.column.kind != "number":
        return str(reading.column.show(round(value, 3)))
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.1 or 0.99 < share < 1 else f"{share:.0%}"

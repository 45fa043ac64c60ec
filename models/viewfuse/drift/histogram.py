"""One column's histogram, and how far other rows lie from it.

Every test is of the share of rows in some set of bins. Its size is Cohen's (1988) effect size
h = |2·asin √p − 2·asin √q|, which weighs a change near 0 or 1 more. Its evidence is the G statistic
of that 2 × 2 table, whose root is about a standard normal's size if nothing has changed.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from viewfuse.batch import Array
from viewfuse.schema.columns.category import UNKNOWN

EDGES = 24
ROWS_PER_EDGE = 5
"""So a histogram gives few of a column's values away, and none of a rare category's rows."""

Change = Literal["empty", "new", "stuck", "spread"]


class SetCounts(NamedTuple):
    """The rows in each of some sets, of so many, in the reference and in the window."""

    change: Change
    before: Array
    before_rows: float
    after: Array
    after_rows: int

    def sizes(self) -> Array:
        p, q = self.before / self.before_rows, self.after / self.after_rows
        return 2 * np.abs(np.arcsin(np.sqrt(p.clip(0, 1))) - np.arcsin(np.sqrt(q)))

    def gaps(self) -> Array:
        return self.after / self.after_rows - self.before / self.before_rows

    def evidence(self) -> Array:
        both = _likelihood(self.before + self.after, self.before_rows + self.after_rows)
        apart = _likelihood(self.before, self.before_rows) + _likelihood(
            self.after, self.after_rows
        )
        return np.sqrt(2 * (apart - both).clip(0))


class Histogram(msgspec.Struct, array_like=True):
    """For numbers the bins are: below the first edge, at it, between it and the next, and so on.

    For categories the edges are the common ones' codes. Their bins are followed by one for all
    other known categories, and one for new ones.
    """

    is_category: bool
    edges: list[float]
    counts: list[int]
    empty: int
    repeats: int
    """The most rows that have one value which is no edge."""
    between_groups: dict[Change, float] = {}
    """The usual size of each change, from one block of the reference's groups to the others."""

    @classmethod
    def of(cls, values: Array, is_category: bool) -> "Histogram":
        known = values[~np.isnan(values)]
        distinct, counts = np.unique(known, return_counts=True)
        most = min(EDGES, max(len(known) // ROWS_PER_EDGE, 2))
        if is_category:
            common = np.argsort(-counts, kind="stable")[:most]
            chosen = np.sort(
                common[(counts[common] >= ROWS_PER_EDGE) & (distinct[common] != UNKNOWN)]
            )
        else:
            chosen = _quantile_places(counts, most)
        repeats = int(np.delete(counts, chosen).max(initial=1))
        found = cls(is_category, distinct[chosen].tolist(), [], len(values) - len(known), repeats)
        bins = found.count(known)
        if is_category:
            # New rows bring new categories as often as these brought lone ones (Good, 1953).
            lone = int(((counts == 1) & (distinct != UNKNOWN)).sum())
            bins[-2:] += (-lone, lone)
        found.counts = bins.tolist()
        return found

    def plus(self, values: Array) -> "Histogram":
        known = values[~np.isnan(values)]
        counts, empty = (self.counts + self.count(known)).tolist(), len(values) - len(known)
        return msgspec.structs.replace(self, counts=counts, empty=self.empty + empty)

    def count(self, known: Array) -> Array:
        return np.bincount(self.bins_of(known), minlength=self._size)

    def bins_of(self, known: Array) -> Array:
        edges = np.array(self.edges)
        below, reached = edges.searchsorted(known, "left"), edges.searchsorted(known, "right")
        if self.is_category:
            return np.where(reached > below, below, len(edges) + (known == UNKNOWN))
        return below + reached

    def compare(self, values: Array) -> Iterator[SetCounts]:
        """The more telling kinds of change come first."""
        known, before = values[~np.isnan(values)], np.array(self.counts, dtype=float)
        rows, empty = float(before.sum()), np.array([len(values) - len(known)])
        yield SetCounts(
            "empty", np.array([float(self.empty)]), rows + self.empty, empty, len(values)
        )
        if not (rows and len(known)):
            return
        after = self.count(known)

        def shares(change: Change, before: Array, after: Array) -> SetCounts:
            return SetCounts(change, before, rows, after, len(known))

        if self.is_category:
            # Fewer new categories are no fault, and the training rows themselves have none.
            yield shares("new", before[-1:], np.maximum(after, before * len(known) / rows)[-1:])
            # A known category that the reference's rows lack is as good as a new one.
            yield shares("spread", *(np.append(n[:-2], n[-2:].sum()) for n in (before, after)))
        else:
            mode, times = commonest(known)
            usual = (
                before[self.bins_of(np.array([mode]))[0]] if mode in self.edges else self.repeats
            )
            # A value is no more stuck for being rarer than it was.
            yield shares(
                "stuck", np.array([float(usual)]), np.array([max(times, usual * len(known) / rows)])
            )
            yield shares("spread", _ranges(before, before), _ranges(after, before))

    @property
    def _size(self) -> int:
        return len(self.edges) + 2 if self.is_category else 2 * len(self.edges) + 1


def commonest(known: Array) -> tuple[float, int]:
    distinct, counts = np.unique(known, return_counts=True)
    return float(distinct[counts.argmax()]), int(counts.max())


def _quantile_places(counts: Array, most: int) -> Array:
    """No value weighs over one bin's rows, so a column of mostly zeros has edges among the rest."""
    if len(counts) <= most:
        return np.arange(len(counts))
    weights = counts.astype(float)
    for _ in range(4):
        weights = np.minimum(weights, weights.sum() / most)
    ends = weights.cumsum()
    return np.unique(ends.searchsorted(np.linspace(0, ends[-1], most)).clip(max=len(ends) - 1))


def _ranges(counts: Array, reference: Array) -> Array:
    """The rows up to each bin, which a shift moves; between each pair of opposite bins, which a
    change of scale moves; and in all the bins that the reference left empty."""
    below, half = counts.cumsum()[:-1], len(counts) // 2
    return np.concatenate(
        [below, below[::-1][:half] - below[:half], [counts[reference == 0].sum()]]
    )


def _likelihood(hits: Array, rows: float) -> Array:
    misses = (rows - hits).clip(0)
    return hits * np.log(hits.clip(1e-12) / rows) + misses * np.log(misses.clip(1e-12) / rows)

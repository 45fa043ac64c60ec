"""Confidence intervals that allow for rows that come in groups.

The spread of a figure comes from the jackknife: the figure is worked out again with each group left
out in turn. Without groups, each row is a group of its own.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betaincinv, stdtrit

from viewfuse.batch import Array

LEVEL = 0.95
FEW_GROUPS = 5
"""Fewer groups count as this many in Student's t, which would else make every interval useless."""
_ROUNDING = 1e-20
BLOCKS = 30
"""A figure that is costly to work out leaves out one of so many blocks of groups at a time."""


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float]


Figures = dict[str, Estimate | None]
"""By name. A figure is None where no row bears on it."""


@dataclass(frozen=True)
class Change:
    """One figure of two models on the same rows. The interval is of `new` less `old`."""

    old: float
    new: float
    difference: float
    interval: tuple[float, float]


class Jackknife:
    """The groups of some rows, numbered from 0 in a random order.

    If the rows are `copied`, a group is one row that counts many times, and is no more evidence.
    """

    def __init__(self, units: Array, grouped: bool, copied: bool = False) -> None:
        self.units, self.grouped, self.copied = units, grouped, copied
        self.count = int(units.max(initial=-1)) + 1

    @classmethod
    def of(
        cls, rows: int, groups: Array | None = None, seed: int = 0, copied: bool = False
    ) -> "Jackknife":
        units = np.arange(rows) if groups is None else np.unique(groups, return_inverse=True)[1]
        order = np.random.default_rng(seed).permutation(units.max(initial=-1) + 1)
        return cls(order[units], groups is not None, copied)

    def take(self, rows: Array | slice) -> "Jackknife":
        return Jackknife(
            np.unique(self.units[rows], return_inverse=True)[1], self.grouped, self.copied
        )

    def join(self, other: "Jackknife") -> "Jackknife":
        """These rows, and then the other's, with which they share no group."""
        units = np.concatenate([self.units, other.units + self.count])
        return Jackknife(units, self.grouped or other.grouped, self.copied)

    def share(
        self, hits: Array, among: Array | None = None, level: float = LEVEL
    ) -> Estimate | None:
        """The share of the rows `among` that are `hits`, or None if there is no such row.

        A row may be a hit in part. With `among`, both may have a cell for each view of a row.
        """
        if among is not None:
            return self.take(among.nonzero()[0]).share(hits[among], level=level)
        if not len(hits):
            return None
        if not self.grouped and self.count == len(hits) and hits.dtype == bool:
            return _clopper_pearson(float(hits.mean()), len(hits), level)
        return self.proportion(self._means(hits), len(hits), level)

    def mean(self, values: Array) -> Estimate:
        return self.number(self._means(values))

    def change(self, old: Array, new: Array, level: float = LEVEL) -> Change | None:
        """The change in the mean of a value of each row, or None if there is no row."""
        if not len(old):
            return None
        # Two models that agree on every row here may still differ on a row in so many.
        unseen = (self._row_copies / len(old)) ** 2 if old.dtype == bool else 0
        found = self.number(self._means(new.astype(float) - old), level, unseen)
        low, high = found.interval
        if old.dtype == bool:
            low, high = max(low, -1.0), min(high, 1.0)
        return Change(float(old.mean()), float(new.mean()), found.value, (low, high))

    @cached_property
    def _row_copies(self) -> float:
        """Rows divided by this are Kish's effective number of rows."""
        return float(np.bincount(self.units)[self.units].mean()) if self.copied else 1

    @cached_property
    def _blocks(self) -> tuple[Array, int]:
        return self.units % BLOCKS, min(self.count, BLOCKS)

    def sums(self, bins: Array, size: int, weights: Array | None = None) -> Array:
        """A histogram of all the rows, and below it one with each block left out."""
        blocks, count = self._blocks
        parts = np.bincount(blocks * size + bins, weights, count * size).reshape(count, size)
        return parts.sum(axis=0) - np.vstack([np.zeros(size), parts])

    def proportion(self, replicates: Array, rows: int, level: float = LEVEL) -> Estimate:
        """For a figure from 0 to 1: its value on all rows, then with each group or block left out.

        This follows Korn and Graubard (1998): it is the exact binomial interval, on as many
        independent rows as would give the jackknife's variance. `rows` are those that the figure
        rests on. To count as more than those, it must also allow for half a row that came out
        otherwise, since an AUROC of 1 has no spread and is still not certain.
        """
        value, (variance, t) = float(replicates[0].clip(0, 1)), _spread(replicates, level)
        one_row = value * (1 - value)
        effective = max(rows, one_row / (variance + (0.5 / rows) ** 2))
        if variance > _ROUNDING:
            effective = min(effective, one_row / variance)
        if self.copied:
            effective = min(effective, rows / self._row_copies)
        effective *= min(_student(rows, level) / t, 1) ** 2
        return _clopper_pearson(value, max(effective, 1), level)

    def number(
        self, replicates: Array, level: float = LEVEL, extra_variance: float = 0
    ) -> Estimate:
        """The same for any other figure, with Student's interval."""
        value, (variance, t) = float(replicates[0]), _spread(replicates, level)
        margin = t * (variance + extra_variance) ** 0.5
        return Estimate(value, (value - margin, value + margin))

    def _means(self, values: Array) -> Array:
        # A single group says nothing of other groups, so its own rows are left out instead.
        units = self.units if self.count > 1 else np.arange(len(values))
        sums, rows = np.bincount(units, values), np.bincount(units)
        return ratio(sums.sum() - np.append(0, sums), rows.sum() - np.append(0, rows))


def ratio(above: Array, below: Array) -> Array:
    """NaN where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.nan)


def _spread(replicates: Array, level: float) -> tuple[float, float]:
    """The jackknife's variance, (K − 1)/K · Σ (θ_k − mean θ)², and Student's t for it."""
    left_out = replicates[1:][np.isfinite(replicates[1:])]
    variance = (len(left_out) - 1) * float(left_out.var()) if len(left_out) else 0.0
    return variance, _student(len(left_out), level)


def _student(count: int, level: float) -> float:
    return float(stdtrit(max(count, FEW_GROUPS) - 1, (1 + level) / 2))


def _clopper_pearson(share: float, rows: float, level: float) -> Estimate:
    hits, misses, tail = share * rows, (1 - share) * rows, (1 - level) / 2
    low = float(betaincinv(hits, misses + 1, tail)) if share > 0 else 0.0
    high = float(betaincinv(hits + 1, max(misses, 0), 1 - tail)) if share < 1 else 1.0
    return Estimate(share, (low, high))

"""Faults of signals and sounds. Each takes rows × channels × steps, and leaves NaN where it is."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from viewfuse.batch import Array

CLIPPED_SHARE = 0.1
"""Of a channel's samples, at each end of its range."""

Damage = Callable[[Array, Generator], Array]


def flat(rows: Array, random: Generator) -> Array:
    """Every channel holds its first sample."""
    first = np.take_along_axis(rows, np.isnan(rows).argmin(axis=2)[..., None], axis=2)
    return np.where(np.isnan(rows), rows, first)


def clipped(rows: Array, random: Generator) -> Array:
    """Every channel saturates at its own deciles."""
    ordered, counts = np.sort(rows), (~np.isnan(rows)).sum(axis=2, keepdims=True)
    places = (np.multiply([CLIPPED_SHARE, 1 - CLIPPED_SHARE], counts - 1)).round().astype(int)
    ends = np.take_along_axis(ordered, places, axis=2)
    return np.asarray(rows.clip(ends[..., :1], ends[..., 1:]))


def noisy(rows: Array, random: Generator) -> Array:
    """Every channel gains Gaussian noise as strong as its deviation over all these rows."""
    spread = np.ma.masked_invalid(rows).std(axis=(0, 2)).filled(0)[:, None]
    return np.asarray(rows + spread * random.standard_normal(rows.shape, dtype=np.float32))


def swapped_axes(rows: Array, random: Generator) -> Array:
    """Two neighbouring channels trade places, as when a sensor is mounted on its side."""
    each, first = np.arange(len(rows)), random.integers(rows.shape[1] - 1, size=len(rows))
    swapped = rows.copy()
    swapped[each, first], swapped[each, first + 1] = rows[each, first + 1], rows[each, first]
    return swapped


def one_channel(damage: Damage) -> Damage:
    def in_one(rows: Array, random: Generator) -> Array:
        chosen = random.integers(rows.shape[1], size=(len(rows), 1, 1))
        return np.where(np.arange(rows.shape[1])[:, None] == chosen, damage(rows, random), rows)

    return in_one

"""Damage rows on purpose: noise, missing views and views of another class."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from viewfuse.batch import Array, Batch
from viewfuse.schema.views.base import ViewSpec

CONFLICT_NOISE, NOISY_SHARE, REPLACED_SHARE = 0.5, 0.1, 0.4
"""The settings of the conflict protocol of Xu et al. (AAAI 2024)."""


class Conflicted(NamedTuple):
    batch: Batch
    replaced: Array
    """The rows in which one view now comes from another class."""
    untouched: Array
    """The rows with two views or more that were left as they were."""


def add_noise(
    views: Sequence[ViewSpec], batch: Batch, where: Array | bool, level: float, random: Generator
) -> Batch:
    """Noise of strength s = `level`, on the present views that the rows × views mask marks."""
    chosen = batch.present & where
    inputs = list(batch.inputs)
    for view in np.flatnonzero(chosen.any(axis=0)).tolist():
        rows, spec = chosen[:, view], views[view]
        inputs[view] = inputs[view].copy()
        inputs[view][rows] = spec.add_noise(inputs[view][rows], level, random)
    return Batch(tuple(inputs), batch.present)


def keep_views(batch: Batch, keep: Array) -> Batch:
    """The batch with only the views that `keep` marks, for all rows or for each."""
    present = batch.present & keep
    inputs = [values.copy() for values in batch.inputs]
    for values, kept in zip(inputs, present.T, strict=True):
        values[~kept] = 0
    return Batch(tuple(inputs), present)


def drop_views(batch: Batch, random: Generator) -> Batch:
    """Drop each view with probability ½. A row that loses all gets one of its own back."""
    keep = batch.present & (random.random(batch.present.shape) < 0.5)
    emptied = ~keep.any(axis=1, keepdims=True)
    return keep_views(batch, keep | (emptied & pick_views(batch.present, 1, random)))


def make_conflict(
    views: Sequence[ViewSpec], batch: Batch, labels: Array, random: Generator
) -> Conflicted:
    """The protocol of Xu et al. (AAAI 2024), with a random row of another class as the donor.

    A tenth of the rows get noise on 0 to V − 1 of their V views. Independently, 40% of the rows
    with two views or more have one of them replaced.
    """
    counts = batch.present.sum(axis=1)
    noisy = pick_views(batch.present, random.integers(counts)[:, None], random)
    noisy[random.permutation(len(batch))[round(NOISY_SHARE * len(batch)) :]] = False
    inputs = [v.copy() for v in add_noise(views, batch, noisy, CONFLICT_NOISE, random).inputs]

    able = np.flatnonzero(counts > 1)
    target = pick_views(batch.present, 1, random).argmax(axis=1)
    replaced = np.zeros(len(batch), dtype=bool)
    for row in random.permutation(able)[: round(REPLACED_SHARE * len(able))]:
        view = target[row]
        donors = np.flatnonzero(batch.present[:, view] & (labels != labels[row]))
        if len(donors):
            inputs[view][row] = batch.inputs[view][random.choice(donors)]
            replaced[row] = True
    untouched = (counts > 1) & ~replaced & ~noisy.any(axis=1)
    return Conflicted(Batch(tuple(inputs), batch.present), replaced, untouched)


def pick_views(among: Array, count: Array | int, random: Generator) -> Array:
    """A mask of `count` views in each row, drawn evenly from those that `among` marks."""
    order = np.where(among, random.random(among.shape), np.inf).argsort(axis=1).argsort(axis=1)
    return among & (order < count)

"""Damage rows on purpose: noise, missing views and views of another class."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from viewfuse.artifact.manifest import ViewSpec
from viewfuse.batch import Array, Batch
from viewfuse.schema.vectors import LARGEST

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
    """Noise of strength s = `level`, on the present views that the rows × views mask marks.

    A number gains N(0, s²) times its training range, and is not clipped. A pixel gains
    N(0, s²)·255, and stays within 0…255. A category or a token is redrawn with probability s.
    """
    chosen = batch.present & where
    inputs = list(batch.inputs)
    for view in np.flatnonzero(chosen.any(axis=0)).tolist():
        rows, spec = chosen[:, view], views[view]
        inputs[view] = inputs[view].copy()
        inputs[view][rows] = _NOISE[spec.kind](spec, inputs[view][rows], level, random)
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


def _noisy_vectors(spec: ViewSpec, values: Array, level: float, random: Generator) -> Array:
    spread = level * (np.array(spec.high) - np.array(spec.low))
    noisy = (values + spread * random.standard_normal(values.shape)).clip(-LARGEST, LARGEST)
    for column, known in spec.categories.items():
        drawn = random.integers(len(known), size=len(values))
        noisy[:, column] = np.where(random.random(len(values)) < level, drawn, values[:, column])
    return noisy


def _noisy_images(spec: ViewSpec, values: Array, level: float, random: Generator) -> Array:
    noise = random.standard_normal(values.shape, dtype=np.float32)
    noise *= 255 * level
    noise += values
    return noise.round(out=noise).clip(0, 255, out=noise).astype(np.uint8)


def _noisy_texts(spec: ViewSpec, values: Array, level: float, random: Generator) -> Array:
    """Tokens are redrawn from the distinct tokens of these rows, which the model can all read."""
    words = values >= 0
    last = values[np.arange(len(values)), words.sum(axis=1) - 1]
    for edge in (values[:, 0], last):
        # A token that opens or closes every text is the tokenizer's frame, which no input lacks.
        if len(edge) > 1 and (edge == edge[0]).all():
            words &= values != edge[0]
    if not words.any():
        return values
    drawn = random.choice(np.unique(values[words]), size=values.shape)
    return np.where(words & (random.random(values.shape) < level), drawn, values)


_NOISE = {"vector": _noisy_vectors, "image": _noisy_images, "text": _noisy_texts}

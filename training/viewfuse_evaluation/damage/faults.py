"""Break a view the way that real sensors and pipelines do.

Training never sees these faults, so they are a fair test of the gates and flags.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from viewfuse.batch import Array, Batch
from viewfuse.schema.columns.number import LARGEST
from viewfuse.schema.views.base import ViewSpec
from viewfuse.schema.views.recording import Recording
from viewfuse_evaluation.damage import recordings
from viewfuse_evaluation.damage.perturbations import pick_views

UNIT_FACTORS = (1e-3, 0.1, 10.0, 1e3)
"""The usual slips of a metric prefix, either way. Ten is also close to g against m/s²."""


class FaultyRows(NamedTuple):
    batch: Batch
    broken: Array
    """The rows × views mask of what was changed. A row that cannot have the fault has none."""


Fault = Callable[[Sequence[ViewSpec], Batch, Generator], FaultyRows]


def stuck_at_zero(views: Sequence[ViewSpec], batch: Batch, random: Generator) -> FaultyRows:
    """Every number of one view is 0, or its image is black."""

    def zeros(spec: ViewSpec, values: Array) -> Array:
        return values * ~spec.measured

    able = [spec.measured.any() for spec in views]
    return _break_one_view(views, batch, able, zeros, random)


def frozen(views: Sequence[ViewSpec], batch: Batch, random: Generator) -> FaultyRows:
    """One view repeats the reading of another row, which may be of the same class.

    A row's answer depends on no other row, so drawing the reading anew for each row gives the mean
    over all the readings at which the view could freeze.
    """
    inputs, able = list(batch.inputs), batch.present.sum(axis=0) > 1
    broken = pick_views(batch.present & able, 1, random)
    for view in np.flatnonzero(broken.any(axis=0)).tolist():
        having, rows = np.flatnonzero(batch.present[:, view]), broken[:, view]
        steps = random.integers(1, len(having), rows.sum())
        donors = having[(np.flatnonzero(rows[having]) + steps) % len(having)]
        inputs[view] = inputs[view].copy()
        inputs[view][rows] = batch.inputs[view][donors]
    return _changed(batch, inputs)


def wrong_unit(views: Sequence[ViewSpec], batch: Batch, random: Generator) -> FaultyRows:
    """Every number of one view is multiplied by one of `UNIT_FACTORS`."""

    def rescaled(spec: ViewSpec, values: Array) -> Array:
        factors = random.choice(UNIT_FACTORS, (len(values), *[1] * len(spec.shape)))
        return np.where(spec.measured, (values * factors).clip(-LARGEST, LARGEST), values)

    able = [spec.has_unit and spec.measured.any() for spec in views]
    return _break_one_view(views, batch, able, rescaled, random)


def dead_feature(views: Sequence[ViewSpec], batch: Batch, random: Generator) -> FaultyRows:
    """One number of one view, drawn from those that are not 0, reads 0."""

    def without_one(spec: ViewSpec, values: Array) -> Array:
        return np.where(pick_views(spec.measured & (values != 0), 1, random), 0, values)

    able = [spec.has_columns and spec.measured.any() for spec in views]
    return _break_one_view(views, batch, able, without_one, random)


def swapped_views(views: Sequence[ViewSpec], batch: Batch, random: Generator) -> FaultyRows:
    """Two views of the same shape trade places, as when two cables are crossed.

    Texts and views with categories are left alone: their codes mean nothing in another view.
    """
    plain = [spec.measured.all() for spec in views]
    alike = np.array([[one.shape == other.shape for other in views] for one in views])
    alike &= np.outer(plain, plain) & ~np.eye(len(views), dtype=bool)
    first = pick_views(batch.present & (batch.present @ alike), 1, random)
    second = pick_views(batch.present & (first @ alike), 1, random)
    inputs = [values.copy() for values in batch.inputs]
    for row in np.flatnonzero(first.any(axis=1)):
        one, other = first[row].argmax(), second[row].argmax()
        inputs[one][row], inputs[other][row] = batch.inputs[other][row], batch.inputs[one][row]
    return _changed(batch, inputs)


def of_recordings(damage: recordings.Damage, fewest_channels: int = 1) -> Fault:
    def fault(views: Sequence[ViewSpec], batch: Batch, random: Generator) -> FaultyRows:
        able = [isinstance(s, Recording) and s.channels >= fewest_channels for s in views]
        return _break_one_view(views, batch, able, lambda _, rows: damage(rows, random), random)

    return fault


FAULTS: dict[str, Fault] = {
    "stuck_at_zero": stuck_at_zero,
    "frozen": frozen,
    "wrong_unit": wrong_unit,
    "dead_feature": dead_feature,
    "swapped_views": swapped_views,
    "flat_channel": of_recordings(recordings.one_channel(recordings.flat), fewest_channels=2),
    "clipped_channel": of_recordings(recordings.one_channel(recordings.clipped)),
    "noisy_channel": of_recordings(recordings.one_channel(recordings.noisy)),
    "swapped_axes": of_recordings(recordings.swapped_axes, fewest_channels=2),
    "silence": of_recordings(recordings.flat),
}


def _break_one_view(
    views: Sequence[ViewSpec],
    batch: Batch,
    able: Sequence[bool | np.bool_],
    damage: Callable[[ViewSpec, Array], Array],
    random: Generator,
) -> FaultyRows:
    """In each row, damage one present view, drawn from those that are `able` to have the fault."""
    chosen, inputs = pick_views(batch.present & np.array(able), 1, random), list(batch.inputs)
    for view in np.flatnonzero(chosen.any(axis=0)).tolist():
        rows = chosen[:, view]
        inputs[view] = inputs[view].copy()
        inputs[view][rows] = damage(views[view], inputs[view][rows])
    return _changed(batch, inputs)


def _changed(batch: Batch, inputs: Sequence[Array]) -> FaultyRows:
    """A fault that changes nothing, such as zeros in another unit, does not count as one."""
    broken = [
        ((new != old) & (old == old)).reshape(len(batch), -1).any(axis=1)
        for new, old in zip(inputs, batch.inputs, strict=True)
    ]
    return FaultyRows(Batch(tuple(inputs), batch.present), np.stack(broken, axis=1))

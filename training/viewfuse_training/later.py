"""Judge later rows by a model of earlier ones, for data that is ordered in time."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from viewfuse import Predictor
from viewfuse.batch import Array
from viewfuse.data.dataset import Dataset
from viewfuse.data.labels import class_positions
from viewfuse.errors import DataError, ViewfuseError
from viewfuse.progress import Progress
from viewfuse.scoring.chunks import decode_chunks

PERIODS = 5
"""The printed figures are those of the last of this many periods."""


def periods(times: Array, count: int) -> list[Array]:
    """The rows of `count` periods in order, as even as they can be with equal times in one."""
    _, moment, sizes = np.unique(times, return_inverse=True, return_counts=True)
    if len(sizes) < count:
        raise DataError(f"cannot make {count} periods: the rows have {len(sizes)} different times")
    cuts = np.abs(sizes.cumsum()[:, None] - len(times) * np.arange(1, count) / count).argmin(axis=0)
    # No period may be empty, however many rows share one time.
    ranks = np.arange(count - 1)
    cuts = np.maximum.accumulate(cuts - ranks).clip(0, len(sizes) - count) + ranks
    period = np.searchsorted(cuts, moment)
    return [np.flatnonzero(period == index) for index in range(count)]


def later_figures(
    rows: Dataset, train: Callable[[Dataset], Predictor], progress: Progress
) -> dict[str, Any]:
    """Figures for the manifest, or none if the earlier rows do not make a model."""
    assert rows.times is not None
    try:
        *earlier, last = periods(rows.times, np.clip(len(np.unique(rows.times)), 2, PERIODS))
        for _ in progress.track([None], "judging the latest rows"):
            model = train(replace(rows.take(np.concatenate(earlier)), times=None, notes=()))
    except ViewfuseError as error:
        progress.warn(
            f"the later rows cannot be judged by the earlier ones ({error}), so the printed "
            "accuracy is that of rows from all times"
        )
        return {}
    if rows.sampled is not None and rows.sampled[last].any():
        last = last[rows.sampled[last]]
    later = rows.take(last)
    runs = [model.run(piece.batch) for piece in decode_chunks([later], model.decoder)]
    labels, chances = (
        np.concatenate([r[name] for r in runs]) for name in ("label", "probabilities")
    )
    truth = class_positions(later.labels, model.classes)
    # A class that came later has the position −1, and so the added chance of 0.
    chance = np.pad(chances, ((0, 0), (0, 1)))[np.arange(len(truth)), truth].clip(1e-12)
    return {
        "held_out_accuracy": round(float((labels == truth).mean()), 4),
        "held_out_nll": round(float(-np.log(chance).mean()), 4),
        "later_rows": len(later),
    }

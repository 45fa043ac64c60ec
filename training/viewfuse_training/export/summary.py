"""Summarise the rows that a model's thresholds stand for, as the drift check's reference."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from viewfuse import Predictor
from viewfuse.artifact.store import SUMMARY, Artifact
from viewfuse.batch import Array, Batch
from viewfuse.drift.readings import Readings
from viewfuse.drift.summary import Summary, summarise
from viewfuse.progress import Progress
from viewfuse.scoring.chunks import decode_chunks
from viewfuse_training.method import HeldOut
from viewfuse_training.prepare.job import Prepared

FEWEST_SITE_ROWS = 200
"""A summary of fewer would hide most changes."""


def summary_file(
    prepared: Prepared, held_out: HeldOut, answers: Mapping[str, Tensor], parent: Artifact | None
) -> dict[str, bytes]:
    """An update adds its ordinary rows to its parent's summary, and has none if that has none."""
    if parent and not parent.has(SUMMARY):
        return {}
    job, decoder = prepared.job, prepared.preprocessor.decoder
    readings = Readings(job.views, prepared.preprocessor.classes)
    rows, count = prepared.drawn, readings.cell_count
    if rows.sampled is not None and (parent or rows.sampled.sum() == job.sample.sampled.sum()):
        rows = rows.take(rows.sampled)
    pieces = (
        [readings.of_cells(piece.batch) for piece in decode_chunks([rows], decoder)]
        if len(rows)
        else []
    )
    cells = np.concatenate([np.empty((0, count)), *pieces])
    if parent:
        summary = Summary.parse(parent.read(SUMMARY))
        summary.histograms = [
            own.plus(new) for own, new in zip(summary.histograms, cells.T, strict=False)
        ]
    else:
        summary = summarise(readings.each[:count], cells, rows.groups)
    outputs: dict[str, Array] = {name: values.numpy() for name, values in answers.items()}
    groups = held_out.groups.numpy() if summary.blocks.rows or rows.groups is not None else None
    own = readings.of_answers(outputs, held_out.present.numpy() > 0)
    summary.histograms += summarise(readings.each[count:], own, groups).histograms
    return {SUMMARY: summary.encode()}


def site_summary(
    predictor: Predictor, batch: Batch, groups: Array | None, progress: Progress
) -> bytes:
    """Of the rows that `calibrate` was given. What training learnt of groups still holds."""
    readings = Readings(predictor.manifest.views, predictor.classes)
    summary = summarise(readings.each, readings.of(batch, predictor.run(batch)), groups)
    if SUMMARY not in predictor.files:
        return summary.encode()
    earlier = Summary.parse(predictor.files[SUMMARY])
    if len(batch) < FEWEST_SITE_ROWS:
        progress.note(
            f"the drift check keeps its summary, since a new one takes {FEWEST_SITE_ROWS} rows "
            "drawn at random"
        )
        return predictor.files[SUMMARY]
    if earlier.blocks.rows:
        summary.blocks = earlier.blocks
        for own, known in zip(summary.histograms, earlier.histograms, strict=True):
            own.between_groups = known.between_groups
    return summary.encode()

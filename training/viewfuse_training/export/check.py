"""Prove that the exported graph answers as the trained model does.

Tracing records one run, so a size or a branch that depends on the rows is silently frozen. The
check therefore uses other rows than were traced, other masks and other sizes of batch.
"""

import numpy as np

from viewfuse import Predictor
from viewfuse.batch import Batch
from viewfuse.data.apply.datasets import align
from viewfuse.data.dataset import Dataset
from viewfuse.errors import TrainingError
from viewfuse.predictor import PROBE_TOLERANCE
from viewfuse_training.export.graph import ExportedModel

BATCH_ROWS = (1, 2, 7, 22)
TOLERANCE = 0.02
"""For all but the probabilities, and relative above 1."""
SCORE_TOLERANCE = 0.1
"""A score is a rank. Where many rows are equal, as in a view of one category, rounding moves it."""
BORDERLINE_SHARE = 0.15
"""Rounding can put a row on the other side of a threshold or a tie, but not this many rows."""


def check_export(module: ExportedModel, predictor: Predictor, examples: Dataset) -> None:
    rows = np.linspace(0, len(examples) - 1, sum(BATCH_ROWS)).astype(int)
    batch = _with_views_dropped(align(examples.take(rows), predictor.decoder).batch)
    ends = np.cumsum(BATCH_ROWS)
    pieces = [
        batch.take(slice(end - size, end)) for size, end in zip(BATCH_ROWS, ends, strict=True)
    ]
    runs = [(module.run(piece), predictor.run(piece)) for piece in pieces]
    for name in runs[0][0]:
        expected = np.concatenate([own[name].numpy() for own, _ in runs])
        found = np.concatenate([exported[name] for _, exported in runs]).astype(float)
        if not np.isfinite(expected).all():
            raise TrainingError("training ended in a model whose answers are not finite")
        exact = name == "probabilities"
        tolerance = SCORE_TOLERANCE if name.endswith("_score") else TOLERANCE
        margin = PROBE_TOLERANCE if exact else tolerance * abs(expected).clip(min=1)
        close = abs(found - expected) <= (margin if expected.dtype.kind == "f" else 0)
        wrong = int((~close).reshape(len(batch), -1).any(axis=1).sum())
        if wrong > (0 if exact else BORDERLINE_SHARE * len(batch)):
            raise TrainingError(
                f"the exported graph does not answer as the trained model does: '{name}' differs "
                f"in {wrong} of {len(batch)} rows"
            )


def _with_views_dropped(batch: Batch) -> Batch:
    """The batch, changed in place so that every second row has lost some of its views."""
    luck = np.random.default_rng(0).uniform(0.01, 1, batch.present.shape) * batch.present
    luck[::2] = batch.present[::2]
    present = (luck > 0.5) | (luck == luck.max(axis=1, keepdims=True))
    for values, has in zip(batch.inputs, present.T, strict=True):
        values[~has] = 0
    return Batch(batch.inputs, present)

"""Synthetic instances that an artifact carries, to check every load and to serve as examples."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from viewfuse.artifact.manifest import ViewSpec
from viewfuse.data.dataset import Dataset
from viewfuse.inputs.batch import Array, Batch
from viewfuse.inputs.decoder import Decoder
from viewfuse.scoring.chunks import decode_chunks
from viewfuse_training.encoders.shapes import LONGEST_SIDE
from viewfuse_training.job import Rows

Instance = dict[str, Any]

_TEXTS = ("This is an example sentence.", "And here is another one, a little longer than that.")
FEWEST_ROWS = 5
"""A mean of fewer rows would give too much of them away."""
MEAN_ROWS = 32
"""A mean of this many is typical enough, and wide rows are costly to decode."""
CANDIDATES = 10
"""The classes whose means are tried as the example, each at the cost of a prediction."""


def example_rows(sample: Rows) -> Tensor:
    """A few rows of each of the larger classes and of each view: all that export has to decode."""
    masks = [sample.labels == label for label in _larger(sample.labels.numpy())]
    rows = [mask.nonzero()[:, 0] for mask in (*masks, *sample.present.T)]
    return torch.cat([own[:: math.ceil(len(own) / MEAN_ROWS) or 1] for own in rows]).unique()


def probe_instances(
    decoder: Decoder, examples: Dataset, labels: Array, flag_score: Callable[[Instance], float]
) -> list[Instance]:
    """The mean of a class, the mean of all examples, and one view of the latter.

    Means keep single training rows out of the manifest. Of the larger classes' means, the least
    flagged makes the example. The mean of all rows lies between the classes, where probabilities
    are most sensitive to a faulty device.
    """
    views = decoder.views
    sample = Batch.join([_thumbnails(p.batch, views) for p in decode_chunks([examples], decoder)])

    def mean_of(rows: Array, text: str) -> Instance:
        return {
            spec.name: _mean_value(
                spec, values[has & rows if (has & rows).sum() >= FEWEST_ROWS else has], text
            )
            for spec, values, has in zip(views, sample.inputs, sample.present.T, strict=True)
        }

    means = (mean_of(labels == label, _TEXTS[0]) for label in _larger(labels))
    typical, middle = min(means, key=flag_score), mean_of(labels >= 0, _TEXTS[1])
    return [typical, middle, {views[0].name: middle[views[0].name]}]


def _larger(labels: Array) -> Array:
    return np.argsort(-np.bincount(labels), kind="stable")[:CANDIDATES]


def _thumbnails(batch: Batch, views: Sequence[ViewSpec]) -> Batch:
    inputs = []
    for spec, values in zip(views, batch.inputs, strict=True):
        step = math.ceil(max(spec.shape[:2]) / LONGEST_SIDE) if spec.kind == "image" else 1
        inputs.append(values if step == 1 else values[:, ::step, ::step].copy())
    return Batch(tuple(inputs), batch.present)


def _mean_value(spec: ViewSpec, values: Array, text: str) -> Any:
    if spec.kind == "text":
        return text
    mean = values.mean(axis=0)
    if spec.kind == "image":
        from viewfuse.images import encode_image

        return encode_image(mean.round().astype(np.uint8))
    # Three digits of each feature's range keep the example short enough to read.
    ranges = np.subtract(spec.high or 1, spec.low or 0)
    digits = 2 - np.floor(np.log10(np.where(ranges > 0, ranges, 1e-12))).astype(int)
    row: list[Any] = [round(float(v), int(d)) for v, d in zip(mean, digits, strict=True)]
    for column, known in spec.categories.items():
        row[column] = known[np.bincount(values[:, column].astype(int)).argmax()]
    return row

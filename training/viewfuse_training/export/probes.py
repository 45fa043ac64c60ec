"""Synthetic instances that an artifact carries, to check every load and to serve as examples."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from viewfuse.batch import Array, Batch
from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.dataset import Dataset
from viewfuse.schema.views.base import FEWEST_BLENDED
from viewfuse.scoring.chunks import decode_chunks
from viewfuse_training.job import Rows

Instance = dict[str, Any]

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
    """An ordinary row of one class, the mean of all examples, and one view of the latter.

    Each is made from many rows, which keeps single training rows out of the manifest. The first
    serves as the example, so it is the least flagged of several. The mean of all rows lies between
    the classes, where probabilities are most sensitive to a faulty device.
    """
    views = decoder.views
    sample = Batch.join([p.batch for p in decode_chunks([examples], decoder)])

    def candidates(rows: Array) -> dict[str, list[Any]]:
        found = {}
        for spec, values, has in zip(views, sample.inputs, sample.present.T, strict=True):
            own = has & rows if (has & rows).sum() >= FEWEST_BLENDED else has
            found[spec.name] = spec.examples(values[own], examples.views[spec.name].values[own])
        return found

    def first(choices: dict[str, list[Any]]) -> Instance:
        return {name: values[0] for name, values in choices.items()}

    by_class = [candidates(labels == label) for label in _larger(labels)]
    choices = min(by_class, key=lambda choices: flag_score(first(choices)))
    typical, middle = first(choices), first(candidates(labels >= 0))
    for name, values in choices.items():
        if len(values) > 1:
            typical = min([typical | {name: value} for value in values], key=flag_score)
    return [typical, middle, {views[0].name: middle[views[0].name]}]


def _larger(labels: Array) -> Array:
    return np.argsort(-np.bincount(labels), kind="stable")[:CANDIDATES]

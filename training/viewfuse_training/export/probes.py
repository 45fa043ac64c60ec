"""Synthetic instances that an artifact carries, to check every load and to serve as examples."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from viewfuse.artifact.manifest import ViewSpec
from viewfuse.inputs.batch import Array, Batch

Instance = dict[str, Any]

_TEXTS = ("This is an example sentence.", "And here is another one, a little longer than that.")
FEWEST_ROWS = 5
"""A mean of fewer rows would give too much of them away."""
CANDIDATES = 10
"""The classes whose means are tried as the example, each at the cost of a prediction."""


def probe_instances(
    views: Sequence[ViewSpec],
    sample: Batch,
    labels: Array,
    flag_score: Callable[[Instance], float],
) -> list[Instance]:
    """The mean of a class, the mean of all rows, and one view of the latter.

    Means keep single training rows out of the manifest. Of the larger classes' means, the least
    flagged makes the example. The mean of all rows lies between the classes, where probabilities
    are most sensitive to a faulty device.
    """

    def mean_of(rows: Array, text: str) -> Instance:
        return {
            spec.name: _mean_value(
                spec, values[has & rows if (has & rows).sum() >= FEWEST_ROWS else has], text
            )
            for spec, values, has in zip(views, sample.inputs, sample.present.T, strict=True)
        }

    larger = np.argsort(-np.bincount(labels), kind="stable")[:CANDIDATES]
    typical = min((mean_of(labels == label, _TEXTS[0]) for label in larger), key=flag_score)
    middle = mean_of(labels >= 0, _TEXTS[1])
    return [typical, middle, {views[0].name: middle[views[0].name]}]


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

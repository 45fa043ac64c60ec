"""Synthetic instances that an artifact carries, to check every load and to serve as examples."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean, median_low
from typing import Any

import numpy as np
import torch
from torch import Tensor

from viewfuse.artifact.manifest import ViewSpec
from viewfuse.batch import Array, Batch
from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.dataset import Dataset
from viewfuse.scoring.chunks import decode_chunks
from viewfuse_training.encoders.shapes import LONGEST_SIDE
from viewfuse_training.job import Rows

Instance = dict[str, Any]

_PLAIN_TEXT = "This is an example sentence."
MOST_WORDS = 30
"""Of an example text, which people read."""
FEWEST_ROWS = 5
"""A mean of fewer rows, or a word of fewer texts, would give too much of them away."""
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
    sample = Batch.join([_thumbnails(p.batch, views) for p in decode_chunks([examples], decoder)])

    def candidates(rows: Array) -> dict[str, list[Any]]:
        found = {}
        for spec, values, has in zip(views, sample.inputs, sample.present.T, strict=True):
            own = has & rows if (has & rows).sum() >= FEWEST_ROWS else has
            raw = examples.views[spec.name].values if spec.kind == "text" else values
            found[spec.name] = _TYPICAL[spec.kind](spec, raw[own])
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


def _thumbnails(batch: Batch, views: Sequence[ViewSpec]) -> Batch:
    inputs = []
    for spec, values in zip(views, batch.inputs, strict=True):
        step = math.ceil(max(spec.shape[:2]) / LONGEST_SIDE) if spec.kind == "image" else 1
        inputs.append(values if step == 1 else values[:, ::step, ::step].copy())
    return Batch(tuple(inputs), batch.present)


def _typical_texts(spec: ViewSpec, texts: Array) -> list[Any]:
    """The commonest words, in their usual order: as many as a text has, and half as many."""
    split = [text.split() for text in texts]
    places = defaultdict(list)
    for words in split:
        for word in dict.fromkeys(words):
            places[word].append(words.index(word) / len(words))
    common = [word for word in places if len(places[word]) >= FEWEST_ROWS]
    common.sort(key=lambda word: -len(places[word]))
    length = min(median_low(map(len, split)), MOST_WORDS) if split else 0
    made = [
        " ".join(sorted(common[:count], key=lambda word: fmean(places[word])))
        for count in (length, length // 2)
    ]
    return [*filter(None, made), _PLAIN_TEXT]


def _typical_images(spec: ViewSpec, images: Array) -> list[Any]:
    """The mean is smoother than any image, so two with more detail are offered as well.

    One is the mean of a few images that are alike, and one takes each pixel from a random image.
    """
    from viewfuse.images import encode_image

    mean = images.mean(axis=0)
    made = [mean]
    if len(images) >= FEWEST_ROWS:
        flat = images.reshape(len(images), -1).astype(np.float32)
        central = flat[np.square(flat - mean.ravel()).sum(axis=1).argmin()]
        alike = np.square(flat - central).sum(axis=1).argsort()[:FEWEST_ROWS]
        source = np.random.default_rng(0).integers(len(images), size=(1, *mean.shape[:2], 1))
        made += [images[alike].mean(axis=0), np.take_along_axis(images, source, axis=0)[0]]
    return [encode_image(image.round().astype(np.uint8)) for image in made]


def _typical_vectors(spec: ViewSpec, values: Array) -> list[Any]:
    mean = values.mean(axis=0)
    # Three digits of each feature's range keep the example short enough to read.
    ranges = np.subtract(spec.high or 1, spec.low or 0)
    digits = 2 - np.floor(np.log10(np.where(ranges > 0, ranges, 1e-12))).astype(int)
    row: list[Any] = [round(float(v), int(d)) for v, d in zip(mean, digits, strict=True)]
    for column, known in spec.categories.items():
        row[column] = known[np.bincount(values[:, column].astype(int)).argmax()]
    return [row]


_TYPICAL = {"text": _typical_texts, "image": _typical_images, "vector": _typical_vectors}

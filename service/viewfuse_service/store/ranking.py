"""Which rows would teach the most, and in what order to show them."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np

from viewfuse.batch import Array, Batch
from viewfuse.schema.views.base import ViewSpec

SKETCH_WIDTH = 64
"""Distances between sketches are within about a tenth of those between the rows."""
_HIGHEST_SCORE = 4.0
"""A row that is stranger than one in 10,000 teaches no more for being stranger still."""
_LEAST_USEFULNESS = 1e-3
_FADING_SECONDS = 7 * 86400
"""A row that is a week older needs e times the usefulness, since its model may have moved on."""
_NEAR_A_MISTAKE = 4
"""How many times as useful a row is if the model got the nearest labelled row wrong. A new class
that resembles an old one needs many labels, and would lose them to harmless outliers."""


def usefulness(outputs: Mapping[str, Array]) -> Array:
    """The chance that the likeliest class is wrong, plus how strange the row is, squared.

    A row at a flag's usual threshold gets 0.2 from its score, and a very strange one gets 2.
    """
    doubt = 1 - outputs["probabilities"].max(axis=1)
    scores = np.stack([outputs["ood_score"], outputs["conflict_score"] / 2])
    strangeness = 2 * (scores.max(axis=0).clip(0, _HIGHEST_SCORE) / _HIGHEST_SCORE) ** 2
    return np.maximum(doubt + strangeness, _LEAST_USEFULNESS, dtype=np.float64)


def priority(useful: Array, now: Array, generator: np.random.Generator) -> Array:
    """Keys whose k highest are a random sample of k rows, drawn in proportion to usefulness.

    The most useful rows of a large store could all be of one kind, and a sample holds every kind.
    """
    return np.log(useful) + generator.gumbel(size=len(useful)) + now / _FADING_SECONDS


def sketch(views: Sequence[ViewSpec], batch: Batch) -> Array:
    """Rows × `SKETCH_WIDTH`: a count sketch of the scaled views, which keeps distances."""
    total = np.zeros((len(batch), SKETCH_WIDTH), np.float32)
    for spec, values, present in zip(views, batch.inputs, batch.present.T, strict=True):
        scaled = spec.as_points(values)
        width = scaled.shape[1]
        signed = np.zeros((len(values), -(-width // SKETCH_WIDTH) * SKETCH_WIDTH), np.float32)
        signed[:, :width] = scaled * _signs(spec.name, width)
        folded = signed.reshape(len(values), -1, SKETCH_WIDTH).sum(axis=1)
        # Narrow views must not all fall on the first few places.
        total += np.roll(folded, zlib.crc32(spec.name.encode()), axis=1) * present[:, None]
    return total


def spread(
    sketches: Array, useful: Array, flagged: Array, known: Array, mistaken: Array
) -> Iterator[int]:
    """The rows in order. Each is the one that best stands for those that no label is near yet.

    This is greedy facility location. Row i gains Σⱼ usefulⱼ · max(0, gapⱼ − dᵢⱼ), where d is the
    distance between sketches, and gapⱼ that from j to the nearest row that is `known` or already
    chosen. So a label in one cluster of strange rows sends the next label to another cluster.
    `mistaken` marks the `known` rows whose label was not the model's answer.
    """
    distances = _distances(sketches, sketches)
    gaps = np.full(len(sketches), distances.max(initial=0))
    if len(known):
        to_known = _distances(sketches, known)
        gaps = np.minimum(gaps, to_known.min(axis=1))
        useful = useful * np.where(mistaken[to_known.argmin(axis=1)], _NEAR_A_MISTAKE, 1)
    weights, left = useful.astype(np.float32), np.ones(len(sketches), bool)
    while left.any():
        choices = np.flatnonzero(left & flagged if (left & flagged).any() else left)
        gains = np.maximum(gaps - distances[choices], 0) @ weights
        best = int(choices[gains.argmax()])
        gaps, left[best] = np.minimum(gaps, distances[best]), False
        yield best


@lru_cache(maxsize=256)
def _signs(view: str, width: int) -> Array:
    """The same in every process, so that replicas' sketches can be compared."""
    return np.random.default_rng(zlib.crc32(view.encode())).choice(np.array([-1, 1], "f4"), width)


def _distances(first: Array, second: Array) -> Array:
    squares = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
    return np.sqrt(squares.clip(min=0))

"""Decode and score a source a chunk at a time, here or on workers, in row order."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from viewfuse.artifact.manifest import Manifest
from viewfuse.batch import Array, Batch
from viewfuse.data.apply.datasets import align
from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.dataset import Dataset
from viewfuse.data.source import MemoryPart, Part, Source
from viewfuse.predictions import Predictions
from viewfuse.predictor import Predictor
from viewfuse.schema.views.base import ViewSpec

IMAGE_BYTES = 16 * 2**20
"""Of images and recordings decoded at once. A whole chunk of them would take gigabytes."""


class Decoded(NamedTuple):
    dataset: Dataset
    batch: Batch
    repairs: Counter[str]


def piece_rows(views: Sequence[ViewSpec], most: int) -> int:
    """How many rows, up to `most`, may be decoded at once."""
    row_bytes = sum(s.width * np.dtype(s.dtype).itemsize for s in views if len(s.shape) > 1)
    return max(1, min(most, IMAGE_BYTES // row_bytes) if row_bytes else most)


def decode_chunks(
    chunks: Iterable[Dataset],
    decoder: Decoder,
    first_row: int = 0,
    most: int | None = None,
    place: str = "",
) -> Iterator[Decoded]:
    """The rows in order, in pieces of bounded memory. They start at `first_row` of the source."""
    for chunk in chunks:
        step = piece_rows(decoder.views, most or len(chunk))
        for start in range(0, len(chunk), step):
            piece = chunk.take(slice(start, start + step))
            yield Decoded(piece, *align(piece, decoder, first_row + start, place))
        first_row += len(chunk)


class Scored(NamedTuple):
    predictions: Predictions
    ids: Array | None
    notes: tuple[str, ...]
    repairs: Counter[str]
    readings: Array | None
    """Of some of the rows, for the drift check, if the model has one."""


@dataclass(frozen=True)
class Scorer:
    """A model as its bytes, since a worker may not see the folder that it came from."""

    manifest: Manifest
    files: Mapping[str, bytes]
    device: str
    rows: int = 0
    """Those of the whole source."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Scorer, (self.manifest, self.files, self.device, self.rows)

    def score_part(self, task: tuple[Part, int]) -> list[Scored]:
        return list(self.score(*task))

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.manifest, self.files, device=self.device)

    def score(self, part: Part, first_row: int) -> Iterator[Scored]:
        pieces = decode_chunks(part.chunks(), self.predictor.decoder, first_row, place=part.name)
        for rows, batch, repairs in pieces:
            outputs, check = self.predictor.run(batch), self.predictor.drift
            readings = (
                check.sample(batch, outputs, rows.traffic, self.rows, first_row) if check else None
            )
            found = self.predictor.predict_batch(batch, outputs=outputs)
            yield Scored(found, rows.ids, rows.notes, repairs, readings)
            first_row += len(batch)


def score_source(
    scorer: Scorer, source: Source, runner: Callable[..., Iterator[list[Scored]]] | None = None
) -> Iterator[Scored]:
    """With a runner, parts are scored in parallel, and each comes back whole."""
    tasks = _tasks(source)
    results = starmap(scorer.score, tasks) if runner is None else runner(scorer.score_part, tasks)
    for result in results:
        yield from result


def _tasks(source: Source) -> Iterator[tuple[Part, int]]:
    first_row = 0
    for part in source.parts:
        # Rows in memory are one part, which a single worker would have to score.
        in_memory = isinstance(part, MemoryPart)
        for piece in (MemoryPart(c, part.name) for c in part.chunks()) if in_memory else [part]:
            yield piece, first_row
            first_row += piece.rows

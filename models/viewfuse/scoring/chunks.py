"""Predict for a source a chunk at a time, here or on workers, in row order."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from typing import Any, NamedTuple

from viewfuse.artifact.manifest import Manifest
from viewfuse.data.align import align
from viewfuse.data.source import MemoryPart, Part, Source
from viewfuse.errors import DataError
from viewfuse.inputs.batch import Array
from viewfuse.predictions import Predictions
from viewfuse.predictor import Predictor

_IMAGE_BYTES = 16 * 2**20
"""Of images decoded at once. At 224 × 224, a whole chunk of them would take gigabytes."""


class Scored(NamedTuple):
    predictions: Predictions
    ids: Array | None
    notes: tuple[str, ...]
    repairs: Counter[str]


@dataclass(frozen=True)
class Scorer:
    """A model as its bytes, since a worker may not see the folder that it came from."""

    manifest: Manifest
    files: Mapping[str, bytes]
    device: str

    def __reduce__(self) -> tuple[Any, ...]:
        return Scorer, (self.manifest, self.files, self.device)

    def score_part(self, task: tuple[Part, int]) -> list[Scored]:
        return list(self.score(*task))

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.manifest, self.files, device=self.device)

    def score(self, part: Part, first_row: int) -> Iterator[Scored]:
        row_bytes = sum(spec.width for spec in self.manifest.views if spec.kind == "image")
        step = max(1, _IMAGE_BYTES // max(row_bytes, 1))
        pieces = (c.take(slice(s, s + step)) for c in part.chunks() for s in range(0, len(c), step))
        for chunk in pieces:
            try:
                batch, repairs = align(chunk, self.predictor.decoder, first_row)
            except DataError as error:
                raise DataError(f"{part.name}: {error}", code=error.code) from None
            yield Scored(self.predictor.predict_batch(batch), chunk.ids, chunk.notes, repairs)
            first_row += len(chunk)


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

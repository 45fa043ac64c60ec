"""Decode images a few at a time. At 224 × 224 a whole chunk of them would take gigabytes."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from viewfuse.artifact.manifest import ViewSpec
from viewfuse.data.dataset import Dataset
from viewfuse.data.source import Part
from viewfuse.inputs.batch import Batch
from viewfuse_training.encoders.shapes import LONGEST_SIDE
from viewfuse_training.job import Rows
from viewfuse_training.prepare.rows import Preprocessor
from viewfuse_training.progress import Progress

PIECE_BYTES = 16 * 2**20
"""Of the decoded images of one piece, in all views."""


@dataclass(frozen=True)
class InPieces:
    """A part whose chunks are small enough to decode as `views`."""

    part: Part
    views: Sequence[ViewSpec]

    @property
    def name(self) -> str:
        return self.part.name

    @property
    def rows(self) -> int:
        return self.part.rows

    def chunks(self) -> Iterator[Dataset]:
        for chunk in self.part.chunks():
            yield from map(chunk.take, _pieces(len(chunk), self.views))


def read_sample(
    preprocessor: Preprocessor, sample: Dataset, progress: Progress
) -> tuple[Rows, Batch, Counter[str]]:
    """As `Preprocessor.rows`, but of the rows before the stems only thumbnails are kept."""
    views = preprocessor.decoder.views
    pieces = _pieces(len(sample), views)
    if len(pieces) == 1:
        whole, batch, repairs = preprocessor.rows(sample, progress=progress)
        return whole, _thumbnails(batch, views), repairs
    features, thumbnails, repairs = [], [], Counter[str]()
    for piece in progress.track(pieces, "reading images"):
        rows, batch, made = preprocessor.rows(sample.take(piece), piece.start)
        features.append(rows)
        thumbnails.append(_thumbnails(batch, views))
        repairs += made
    return Rows.join(features), Batch.join(thumbnails), repairs


def _pieces(rows: int, views: Sequence[ViewSpec]) -> list[slice]:
    row_bytes = sum(spec.width for spec in views if spec.kind == "image")
    step = max(1, PIECE_BYTES // row_bytes if row_bytes else rows)
    return [slice(start, start + step) for start in range(0, rows, step)]


def _thumbnails(batch: Batch, views: Sequence[ViewSpec]) -> Batch:
    inputs = []
    for spec, values in zip(views, batch.inputs, strict=True):
        step = math.ceil(max(spec.shape[:2]) / LONGEST_SIDE) if spec.kind == "image" else 1
        inputs.append(values if step == 1 else values[:, ::step, ::step].copy())
    return Batch(tuple(inputs), batch.present)

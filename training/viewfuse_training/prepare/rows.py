"""Turn rows from a reader into the tensors that methods train on."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from viewfuse.batch import Array
from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.dataset import Dataset
from viewfuse.data.labels import class_positions
from viewfuse.data.source import Part
from viewfuse.errors import DataError
from viewfuse.progress import Progress
from viewfuse.schema.record import Label
from viewfuse.scoring.chunks import Decoded, decode_chunks, piece_rows
from viewfuse_training.encoders.stems import build_stem
from viewfuse_training.job import Rows
from viewfuse_training.prepare.duplicates import row_keys
from viewfuse_training.prepare.groups import named_keys
from viewfuse_training.prepare.scaler import VectorStem

MEDIA_ROWS = 64
"""Images and texts pass their stem this many at a time."""
PIECE_CELLS = 2**23
"""The sample is decoded this many values at a time, since a wide one is large in float64."""


@dataclass(frozen=True)
class Preprocessor:
    decoder: Decoder
    classes: tuple[Label, ...]
    device: torch.device

    @cached_property
    def stems(self) -> Sequence[nn.Module]:
        return [build_stem(spec, self.decoder.files).eval() for spec in self.decoder.views]

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker builds its own stems, since pretrained weights are too large to send with a part.
        return Preprocessor, (self.decoder, self.classes, self.device)

    def rows(self, dataset: Dataset, progress: Progress | None = None) -> tuple[Rows, Counter[str]]:
        """The rows after the stems, and the repairs that were made on the way."""
        progress, views = progress or Progress(), self.decoder.views
        step = piece_rows(views, max(PIECE_CELLS // sum(spec.width for spec in views), MEDIA_ROWS))
        pieces = decode_chunks([dataset], self.decoder, most=step)
        if step < len(dataset):
            total = math.ceil(len(dataset) / step)
            pieces, progress = iter(progress.track(pieces, "reading rows", total)), Progress()
        features, repairs = [], Counter[str]()
        for piece in pieces:
            features.append(self._features(piece, progress))
            repairs += piece.repairs
        return Rows.join(features), repairs

    def repairs(self, task: tuple[Part, int]) -> Counter[str]:
        """The repairs that a part needs, given with the place of its first row."""
        pieces = decode_chunks(task[0].chunks(), self.decoder, task[1])
        return sum((piece.repairs for piece in pieces), Counter[str]())

    def rest(self, part: Part, taken: Array, first_row: int, keys: Tensor) -> Iterator[Rows]:
        """The rows of `part` that are neither `taken`, nor copies of the rows that have `keys`.

        The part starts at `first_row` of its source.
        """
        start = 0
        for piece in decode_chunks(part.chunks(), self.decoder, first_row):
            keep = ~np.isin(np.arange(start, start + len(piece.batch)), taken)
            if keep.any():
                rows = self._features(piece, Progress())
                keep &= ~torch.isin(row_keys(rows), keys).numpy()
                if keep.any():
                    yield rows if keep.all() else rows.take(torch.from_numpy(keep))
            start += len(piece.batch)

    def _features(self, piece: Decoded, progress: Progress) -> Rows:
        if piece.dataset.labels is None:
            raise DataError("the data has no labels", code="no_labels")
        positions = class_positions(piece.dataset.labels, self.classes)
        read = [
            self._read(view, values, progress) for view, values in enumerate(piece.batch.inputs)
        ]
        features, gaps = [f for f, _ in read], torch.cat([gaps.bool() for _, gaps in read], dim=1)
        present, labels = torch.tensor(piece.batch.present).float(), torch.tensor(positions)
        groups, drawn = named_keys(piece.dataset.groups, len(labels)), piece.dataset.sampled
        sampled = (
            torch.ones(len(labels), dtype=torch.bool) if drawn is None else torch.tensor(drawn)
        )
        return Rows(features, present, labels, groups, sampled, gaps)

    @torch.no_grad()
    def _read(self, view: int, values: Array, progress: Progress) -> tuple[Tensor, Tensor]:
        spec, stem = self.decoder.views[view], self.stems[view]
        if isinstance(stem, VectorStem):
            return stem.read(torch.tensor(values))
        stem.to(self.device)
        pieces = [
            stem(torch.tensor(values[start : start + MEDIA_ROWS], device=self.device)).cpu()
            for start in progress.track(range(0, len(values), MEDIA_ROWS), f"reading {spec.name}")
        ]
        stem.cpu()
        return torch.cat(pieces), torch.zeros(len(values), 0)

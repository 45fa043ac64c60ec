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

from viewfuse.artifact.manifest import Label, ViewSpec
from viewfuse.data.dataset import Dataset
from viewfuse.data.labels import class_positions
from viewfuse.data.source import Part
from viewfuse.errors import DataError
from viewfuse.inputs.batch import Array, Batch
from viewfuse.inputs.decoder import Decoder
from viewfuse.scoring.chunks import Decoded, decode_chunks, piece_rows
from viewfuse_training.encoders.shapes import LONGEST_SIDE
from viewfuse_training.encoders.stems import build_stem
from viewfuse_training.job import Rows
from viewfuse_training.prepare.duplicates import row_keys
from viewfuse_training.progress import Progress

MEDIA_ROWS = 64
"""Images and texts pass their stem this many at a time."""


@dataclass(frozen=True)
class Preprocessor:
    decoder: Decoder
    classes: tuple[Label, ...]
    device: torch.device

    @cached_property
    def stems(self) -> Sequence[nn.Module]:
        return [build_stem(spec).eval() for spec in self.decoder.views]

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker builds its own stems, since pretrained weights are too large to send with a part.
        return Preprocessor, (self.decoder, self.classes, self.device)

    def rows(
        self, dataset: Dataset, progress: Progress | None = None
    ) -> tuple[Rows, Batch, Counter[str]]:
        """The rows after the stems, the same before them (images as thumbnails), and repairs."""
        progress, views = progress or Progress(), self.decoder.views
        pieces = decode_chunks([dataset], self.decoder)
        if (total := math.ceil(len(dataset) / piece_rows(views, len(dataset)))) > 1:
            pieces, progress = iter(progress.track(pieces, "reading images", total)), Progress()
        features, thumbnails, repairs = [], [], Counter[str]()
        for piece in pieces:
            features.append(self._features(piece, progress))
            thumbnails.append(_thumbnails(piece.batch, views))
            repairs += piece.repairs
        return features[0] if total == 1 else Rows.join(features), Batch.join(thumbnails), repairs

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
        features = [
            self._through_stem(view, values, progress)
            for view, values in enumerate(piece.batch.inputs)
        ]
        present, labels = torch.tensor(piece.batch.present).float(), torch.tensor(positions)
        return Rows(features, present, labels, torch.arange(len(labels)))

    @torch.no_grad()
    def _through_stem(self, view: int, values: Array, progress: Progress) -> Tensor:
        spec, stem = self.decoder.views[view], self.stems[view]
        if spec.kind == "vector":
            return stem(torch.tensor(values))
        stem.to(self.device)
        pieces = [
            stem(torch.tensor(values[start : start + MEDIA_ROWS], device=self.device)).cpu()
            for start in progress.track(range(0, len(values), MEDIA_ROWS), f"reading {spec.name}")
        ]
        stem.cpu()
        return torch.cat(pieces)


def _thumbnails(batch: Batch, views: Sequence[ViewSpec]) -> Batch:
    inputs = []
    for spec, values in zip(views, batch.inputs, strict=True):
        step = math.ceil(max(spec.shape[:2]) / LONGEST_SIDE) if spec.kind == "image" else 1
        inputs.append(values if step == 1 else values[:, ::step, ::step].copy())
    return Batch(tuple(inputs), batch.present)

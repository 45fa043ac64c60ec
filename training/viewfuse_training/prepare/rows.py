"""Turn rows from a reader into the tensors that methods train on."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from viewfuse.artifact.manifest import Label
from viewfuse.data.align import align
from viewfuse.data.dataset import Dataset
from viewfuse.data.labels import class_positions
from viewfuse.data.source import Part
from viewfuse.errors import DataError
from viewfuse.inputs.batch import Array, Batch
from viewfuse.inputs.decoder import Decoder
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
        self, dataset: Dataset, first_row: int = 0, progress: Progress | None = None
    ) -> tuple[Rows, Batch, Counter[str]]:
        """The rows after the stems, the same before them, and the repairs made on the way."""
        batch, repairs = align(dataset, self.decoder, first_row)
        if dataset.labels is None:
            raise DataError("the data has no labels", code="no_labels")
        labels = torch.tensor(class_positions(dataset.labels, self.classes), dtype=torch.int64)
        features = [
            self._through_stem(view, values, progress or Progress())
            for view, values in enumerate(batch.inputs)
        ]
        return Rows(features, torch.tensor(batch.present).float(), labels), batch, repairs

    def rest(self, part: Part, taken: Array, first_row: int, keys: Tensor) -> Iterator[Rows]:
        """The rows of `part` that are neither `taken`, nor copies of the rows that have `keys`.

        The part starts at `first_row` of its source.
        """
        start = 0
        for chunk in part.chunks():
            keep = ~np.isin(np.arange(start, start + len(chunk)), taken)
            if keep.any():
                rows = self.rows(chunk, first_row + start)[0]
                keep &= ~torch.isin(row_keys(rows), keys).numpy()
                if keep.any():
                    yield rows if keep.all() else rows.take(torch.from_numpy(keep))
            start += len(chunk)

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

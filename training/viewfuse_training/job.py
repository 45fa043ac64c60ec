"""Everything that a method is given to train on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from viewfuse.batch import Array
from viewfuse.progress import Progress
from viewfuse.schema.views.base import ViewSpec
from viewfuse.scoring.runner import Runner
from viewfuse_training.settings import Settings


class Rows(NamedTuple):
    """Labelled rows that have passed the frozen stems, on the CPU."""

    features: list[Tensor]
    """One tensor per view, with rows first. A missing view's row is finite and means nothing."""
    present: Tensor
    """Rows × views, as floats."""
    labels: Tensor
    """Positions in the classes, as int64."""
    groups: Tensor
    """An int64 key for each row. Rows with one key are held out together: a subject, or copies."""
    sampled: Tensor
    """False for a row that was picked for being strange. It is learnt, but sets no threshold."""
    gaps: Tensor
    """Marks the empty and unknown cells of all vectors, side by side; see `gap_places`."""

    @classmethod
    def without_gaps(cls, features: list[Tensor], *columns: Tensor) -> "Rows":
        """For the steps that go by the features alone."""
        return cls._make((features, *columns, torch.zeros(len(columns[0]), 0, dtype=torch.bool)))

    def take(self, rows: Tensor | slice) -> "Rows":
        return Rows([f[rows] for f in self.features], *(column[rows] for column in self[1:]))

    def to(self, device: torch.device) -> "Rows":
        features = [f.to(device) for f in self.features]
        return Rows(features, *(column.to(device) for column in self[1:]))

    @classmethod
    def join(cls, pieces: Sequence["Rows"]) -> "Rows":
        features, *columns = zip(*pieces, strict=True)
        by_view = [torch.cat(tensors) for tensors in zip(*features, strict=True)]
        return cls(by_view, *map(torch.cat, columns))

    def to_arrays(self, prefix: str = "") -> dict[str, Array]:
        """For a state. Gaps are few, and are stored as their places."""
        features = [f if f.is_floating_point() else f.int() for f in self.features]
        tensors = {f"features.{view}": values for view, values in enumerate(features)}
        tensors |= dict(
            zip(self._fields[1:], (*self[1:-1], self.gaps.nonzero().int()), strict=True)
        )
        return {
            prefix + name: tensor.cpu().contiguous().numpy() for name, tensor in tensors.items()
        }

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, Array], views: int, gaps: int, prefix: str = ""
    ) -> "Rows":
        features = [torch.tensor(arrays[f"{prefix}features.{view}"]) for view in range(views)]
        *columns, places = (torch.tensor(arrays[prefix + name]) for name in cls._fields[1:])
        marks = torch.zeros(len(columns[0]), gaps, dtype=torch.bool)
        marks[places[:, 0], places[:, 1]] = True
        features = [f if f.is_floating_point() else f.long() for f in features]
        return cls._make((features, *columns, marks))


RestPart = Callable[[], Iterator[Rows]]
"""Reads, in chunks, the rows of one part that are not in the sample. It can be pickled."""


@dataclass(frozen=True)
class Job:
    views: tuple[ViewSpec, ...]
    classes: int
    sample: Rows
    """A random sample of at most about `sample_rows`, with every class. Small data is all here."""
    rest: Sequence[RestPart]
    """The other rows. It is empty for small data."""
    rows: int
    """The number of rows in `sample` and `rest` together."""
    settings: Settings
    device: torch.device
    progress: Progress
    runner: Runner
    grouped: bool = False
    """Whether the user named groups. Rows of `rest` may then share a group with the sample."""

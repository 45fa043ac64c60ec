"""Everything that a method is given to train on."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

from viewfuse.manifest import ViewSpec
from viewfuse_training.progress import Progress
from viewfuse_training.settings import Settings

T = TypeVar("T")


class Rows(NamedTuple):
    """Labelled rows that have passed the frozen stems, on the CPU."""

    features: list[Tensor]
    """One tensor per view, with rows first. A missing view's row is finite and means nothing."""
    present: Tensor
    """Rows × views, as floats."""
    labels: Tensor
    """Positions in the classes, as int64."""

    def take(self, rows: Tensor | slice) -> "Rows":
        return Rows([f[rows] for f in self.features], self.present[rows], self.labels[rows])


RestPart = Callable[[], Iterator[Rows]]
"""Reads, in chunks, the rows of one part that are not in the sample. It can be pickled."""


class Runner(Protocol):
    """Maps a function over parts, here or on a cluster, and yields the results in order."""

    def __call__(self, function: Callable[..., T], parts: Iterable[object], /) -> Iterator[T]: ...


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

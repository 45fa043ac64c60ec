"""Data as a list of parts that can be read one at a time, in any process."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from viewfuse.data.dataset import Dataset

CHUNK_ROWS = 16_384


class Part(Protocol):
    """A run of rows. Parts are picklable, and those of a file hold no rows themselves."""

    @property
    def name(self) -> str: ...

    @property
    def rows(self) -> int: ...

    def chunks(self) -> Iterator[Dataset]:
        """The rows in order, at most `CHUNK_ROWS` at a time."""


@dataclass(frozen=True)
class MemoryPart:
    dataset: Dataset
    name: str = "the data"

    @property
    def rows(self) -> int:
        return len(self.dataset)

    def chunks(self) -> Iterator[Dataset]:
        for start in range(0, self.rows, CHUNK_ROWS):
            yield self.dataset.take(slice(start, start + CHUNK_ROWS))


@dataclass(frozen=True)
class _NotedPart:
    part: Part
    notes: tuple[str, ...]
    name: str
    rows: int

    def chunks(self) -> Iterator[Dataset]:
        for chunk in self.part.chunks():
            yield replace(chunk, notes=(*self.notes, *chunk.notes))


@dataclass(frozen=True)
class Source:
    """Parts with the same views and columns, in row order."""

    parts: tuple[Part, ...]

    @classmethod
    def of(cls, dataset: Dataset, name: str = "the data") -> "Source":
        return cls((MemoryPart(dataset, name),))

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    def chunks(self) -> Iterator[Dataset]:
        for part in self.parts:
            yield from part.chunks()

    def with_notes(self, notes: Sequence[str]) -> "Source":
        """The same rows, with these notes before their own."""
        if not notes or not self.parts:
            return self
        first, *rest = self.parts
        if isinstance(first, MemoryPart):
            dataset = replace(first.dataset, notes=(*notes, *first.dataset.notes))
            return Source((replace(first, dataset=dataset), *rest))
        return Source((_NotedPart(first, tuple(notes), first.name, first.rows), *rest))

    def read(self) -> Dataset:
        """Every row at once."""
        whole = ([p.dataset] if isinstance(p, MemoryPart) else p.chunks() for p in self.parts)
        return Dataset.join([piece for pieces in whole for piece in pieces])

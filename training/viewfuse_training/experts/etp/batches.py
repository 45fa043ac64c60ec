"""Shuffled minibatches, from memory or, for large data, through a temporary file."""

import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from viewfuse.errors import TrainingError
from viewfuse_training.job import Job, Rows

BLOCK_ROWS = 16
BUFFER_BYTES = 32 * 2**20

Learns = Callable[[Tensor], Tensor]
"""From the groups of B rows to M × B: 1 where a member may learn from a row."""


class Minibatch(NamedTuple):
    rows: Rows
    learns: Tensor
    """M × B: 1 where a member may learn from a row."""


class Batches(Protocol):
    """Each iteration is one epoch, in a new order drawn from torch's global generator."""

    rows: int

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Minibatch]: ...


class MemoryBatches:
    """Batches of nearly equal size, so that none is short, of the rows that any member learns."""

    def __init__(self, sample: Rows, learns: Tensor, batch_rows: int) -> None:
        self._sample, self._learns = sample, learns
        self._used = learns.any(0).nonzero()[:, 0]
        self.rows = len(self._used)
        self._count = math.ceil(self.rows / batch_rows)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Minibatch]:
        for rows in self._used[torch.randperm(self.rows)].tensor_split(self._count):
            yield Minibatch(self._sample.take(rows), self._learns[:, rows])


class FileBatches:
    """Rows as records in a file. An epoch fills a buffer with random blocks, and shuffles that.

    Files are often sorted by class, and a network that is fed them in order forgets each class
    as the next one comes. The copy also spares later epochs the parsing and the frozen encoders.
    """

    def __init__(self, file: IO[bytes], example: Rows, learns: Learns, batch_rows: int) -> None:
        self._learns = learns
        self._file, self._batch_rows, self.rows = file, batch_rows, 0
        self._record = np.dtype([("", a.dtype, a.shape[1:]) for a in _columns(example)])
        self._names = self._record.names or ()

    def add(self, rows: Rows) -> None:
        """Keep the rows that any member learns."""
        rows = rows.take(self._learns(rows.groups).any(0))
        records = np.empty(len(rows.labels), self._record)
        for name, column in zip(self._names, _columns(rows), strict=True):
            records[name] = column
        self._file.write(records.tobytes())
        self._file.flush()
        self.rows += len(records)

    def __len__(self) -> int:
        return math.ceil(self.rows / self._batch_rows)

    def __iter__(self) -> Iterator[Minibatch]:
        block_bytes = BLOCK_ROWS * self._record.itemsize
        blocks = torch.randperm(math.ceil(self.rows / BLOCK_ROWS))
        buffers = math.ceil(self.rows * self._record.itemsize / BUFFER_BYTES)
        buffers = min(buffers, len(self), len(blocks))
        for index, chosen in enumerate(blocks.tensor_split(buffers)):
            content = bytearray()
            for block in sorted(chosen.tolist()):
                self._file.seek(block * block_bytes)
                content += self._file.read(block_bytes)
            records = np.frombuffer(content, self._record)
            # The buffers share out exactly len(self) batches, as the schedule expects.
            count = len(range(index, len(self), buffers))
            for order in torch.randperm(len(records)).tensor_split(count):
                picked = records[order.numpy()]
                *features, present, labels, groups, sampled = (
                    torch.tensor(picked[n].copy()) for n in self._names
                )
                rows = Rows.without_gaps(features, present, labels, groups, sampled)
                yield Minibatch(rows, self._learns(groups))


@contextmanager
def open_batches(job: Job, learns: Learns) -> Iterator[Batches]:
    """The sample's rows, and for large data every other row as well."""
    batch_rows = job.settings.etp.batch_rows
    if not job.rest:
        yield MemoryBatches(job.sample, learns(job.sample.groups), batch_rows)
        return
    try:
        with tempfile.TemporaryFile() as file:
            batches = FileBatches(file, job.sample, learns, batch_rows)
            batches.add(job.sample)
            for part in job.progress.track(job.rest, "Reading rows", len(job.rest)):
                for rows in part():
                    batches.add(rows)
            yield batches
    except OSError as error:
        raise TrainingError(
            f"cannot keep a shuffled copy of the rows in {tempfile.gettempdir()}: "
            f"{error.strerror}; set TMPDIR to a folder with more room"
        ) from error


def _columns(rows: Rows) -> list[np.ndarray]:
    return [tensor.numpy() for tensor in (*rows.features, *rows[1:-1])]

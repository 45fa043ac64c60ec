"""Choose which answered rows to keep. A request pays only for a place in a list."""

import time
from collections import Counter
from itertools import count, islice
from secrets import token_hex
from typing import Any

import numpy as np

from viewfuse.artifact.manifest import Manifest
from viewfuse.batch import Array, Batch
from viewfuse.data.apply.records import Instances
from viewfuse_service.inference.batcher import Outputs, Run, RunPart
from viewfuse_service.store.captured import Captured, Passed, describe, ids_size, original_size
from viewfuse_service.store.schema import key_of

BACKLOG_BYTES = 32 << 20
"""The most that waits for the database or is being written. Further rows are dropped."""
_UNSORTED_ROWS = 1024
"""Rows are sorted out in bulk, since NumPy takes as long for one as for hundreds."""
_UNSORTED_BYTES = 4 << 20
_LARGEST_ORIGINAL = 8 << 20
"""Of a longer text the start is kept, and of a larger image file the pixels that the model saw."""
_MOST_IDS = 250_000
"""Of one version's answers that wait. Beyond that, an earlier row can take their label."""
_TICK = 1e-6
"""The time between two rows of a request, in seconds."""
_FLAGS = ("ood", "conflict", "refer")

Answered = tuple[Instances, RunPart, float, bool]
"""A request's rows with their ids, their outputs, its time, and whether the client chose ids."""
Unwritten = tuple[list[Captured], dict[tuple[str, str], Passed]]


class CaptureBacklog:
    """The captured rows of all models that the database does not have yet. For the event loop."""

    def __init__(self, share: float) -> None:
        self.share, self.generator = share, np.random.default_rng()
        self.dropped: Counter[str] = Counter()
        self.unsorted: set[Capture] = set()
        self._waiting: list[Captured] = []
        self._passed: dict[tuple[str, str], Passed] = {}
        self._bytes, self._clock = 0, 0.0
        self._process, self._requests = token_hex(6), count()

    def id_prefix(self) -> str:
        """The start of the ids of one request's rows, which no other request or replica has."""
        return f"{self._process}{next(self._requests):x}-"

    def stamp(self, rows: int) -> float:
        """The time of a request's first row. The others follow at each `_TICK`."""
        first = max(time.time(), self._clock)
        self._clock = first + rows * _TICK
        return first

    def passed(self, model: str, version: str, description: str) -> Passed:
        return self._passed.setdefault((model, version), Passed(description))

    @property
    def room(self) -> int:
        return BACKLOG_BYTES - self._bytes

    def add(self, captured: Captured) -> None:
        self._waiting.append(captured)
        self._bytes += captured.nbytes

    def take(self) -> Unwritten | None:
        """Everything that waits. It counts against the bound until it is released or put back."""
        while self.unsorted:
            self.unsorted.pop().sort()
        taken, self._waiting, self._passed = (self._waiting, self._passed), [], {}
        return taken if any(taken) else None

    def release(self, taken: Unwritten) -> None:
        self._bytes -= sum(captured.nbytes for captured in taken[0])

    def put_back(self, taken: Unwritten) -> None:
        self._waiting[:0] = taken[0]
        for key, earlier in taken[1].items():
            if later := self._passed.get(key):
                earlier.rows += later.rows
                earlier.ids.update(islice(later.ids.items(), max(_MOST_IDS - len(earlier.ids), 0)))
            self._passed[key] = earlier


class Capture:
    """The way into the backlog for one version of a model."""

    def __init__(self, backlog: CaptureBacklog, model: str, manifest: Manifest) -> None:
        self._backlog, self._model, self._manifest = backlog, model, manifest
        self.id_prefix, self._description = backlog.id_prefix, describe(manifest)
        self._answers: list[Answered] = []
        self._bytes = 0
        row_bytes = sum(np.dtype(view.dtype).itemsize * view.width for view in manifest.views)
        self._row_bytes = max(row_bytes, _UNSORTED_BYTES // _UNSORTED_ROWS)

    def offer(self, part: RunPart, given: Instances, named: bool = False) -> None:
        if not self._answers:
            self._backlog.unsorted.add(self)
        self._answers.append((given, part, self._backlog.stamp(len(given.batch)), named))
        self._bytes += len(given.batch) * self._row_bytes + ids_size(given.ids or ())
        if self._bytes >= _UNSORTED_BYTES or given.batch.originals:
            self.sort()

    def sort(self) -> None:
        """Move the flagged rows, and a random share of all rows, to the backlog."""
        answers, self._answers, self._bytes = self._answers, [], 0
        if not answers:
            return
        # Each offered row has a place among the outputs of all runs, and one in its own request.
        starts: dict[Run, int] = {}
        firsts, lengths, total = [], [], 0
        for answer in answers:
            run, rows = answer[1].run, answer[1].rows
            if run not in starts:
                starts[run], total = total, total + len(run.present)
            firsts.append(starts[run] + (rows.start if rows else 0))
            lengths.append(len(answer[0].batch))
        owners = np.repeat(np.arange(len(answers)), lengths)
        own_rows = np.arange(len(owners)) - (np.cumsum(lengths) - lengths)[owners]
        places = np.take(firsts, owners) + own_rows
        outputs = {n: np.concatenate([each.outputs[n] for each in starts]) for n in run.outputs}
        backlog = self._backlog
        flagged = np.any([outputs[flag] for flag in _FLAGS], axis=0)[places]
        draws = backlog.generator.random(len(places))
        kept = np.flatnonzero(flagged | (draws < backlog.share))
        passed = backlog.passed(self._model, self._manifest.version, self._description)
        passed.rows += len(places) - len(kept)
        for given, _, first, named in answers:
            if named and len(passed.ids) < _MOST_IDS:
                passed.ids |= {
                    key_of(own): first + row * _TICK for row, own in enumerate(given.ids or ())
                }
        while len(kept):
            own = {name: values[places[kept]] for name, values in outputs.items()}
            pairs = zip(owners[kept].tolist(), own_rows[kept].tolist(), strict=True)
            chosen = [(answers[owner], row) for owner, row in pairs]
            captured = self._gather(chosen, own, flagged[kept], draws[kept])
            if captured.nbytes <= backlog.room:
                return backlog.add(captured)
            fitting = len(kept) * backlog.room // captured.nbytes
            backlog.dropped[self._model] += len(kept) - fitting
            kept = kept[:fitting]

    def _gather(
        self, rows: list[tuple[Answered, int]], outputs: Outputs, flagged: Array, draws: Array
    ) -> Captured:
        """A copy of these rows, so that the rest of their requests can be freed."""
        ids, filled, originals, batches = [], [], [], []
        for (given, *_), row in rows:
            batch = given.batch
            ids.append((given.ids or ())[row])
            filled.append(given.filled[row] if given.filled else ())
            originals.append(_originals(batch, row))
            batches.append(batch if len(batch.present) == 1 else batch.take(slice(row, row + 1)))
        joined = Batch.join(batches) if len(rows) > 1 else batches[0].take(np.arange(1))
        times = np.array([answer[2] + row * _TICK for answer, row in rows])
        source = self._model, self._manifest, times, self._backlog.share
        return Captured(*source, joined, outputs, flagged, draws, ids, filled, originals)


def _originals(batch: Batch, row: int) -> dict[str, Any]:
    found = {}
    for view, values in batch.originals.items():
        value = values[row]
        if isinstance(value, str):
            found[view] = value[:_LARGEST_ORIGINAL]
        elif value is not None and original_size(value) <= _LARGEST_ORIGINAL:
            found[view] = value
    return found

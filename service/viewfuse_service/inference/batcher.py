"""Let concurrent requests share runs of a graph, without ever waiting for more to come."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import perf_counter
from typing import Any

import msgspec
import numpy as np

from viewfuse.batch import Array, Batch
from viewfuse_service.telemetry.model_metrics import ModelMetrics

Outputs = dict[str, Array]

_OVERLAP_REQUESTS = 8
"""With so many waiting, more are likely on their way. These then run while the loop reads those."""


RowEncoder = Callable[[Outputs, Array], list[Any]]


class Run(msgspec.Struct, eq=False):
    """The outputs of one run, or of all the pieces of one long request."""

    outputs: Outputs
    batch: Batch
    encoded: dict[RowEncoder, list[Any]] = msgspec.field(default_factory=dict)

    @property
    def present(self) -> Array:
        return self.batch.present


Outcome = Run | Exception


class RunPart(msgspec.Struct, eq=False):
    """One request's rows of a run."""

    run: Run
    rows: slice | None = None
    """None if it has the run to itself."""

    def __len__(self) -> int:
        return self.rows.stop - self.rows.start if self.rows else len(self.run.batch)

    def arrays(self) -> tuple[Outputs, Array]:
        """The request's own outputs, and its mask of present views."""
        outputs, present, rows = self.run.outputs, self.run.present, self.rows
        if rows is None:
            return outputs, present
        return {name: values[rows] for name, values in outputs.items()}, present[rows]

    def encoded(self, encode: RowEncoder, step: int) -> list[Any]:
        """The request's rows, `step` at a time. A shorter run is encoded once, for all of it."""
        run = self.run
        if len(run.present) <= step:
            if (rows := run.encoded.get(encode)) is None:
                rows = run.encoded[encode] = encode(run.outputs, run.present)
            return rows[self.rows or slice(None)]
        (outputs, present), rows = self.arrays(), []
        for start in range(0, len(present), step):
            some = slice(start, start + step)
            rows += encode({name: values[some] for name, values in outputs.items()}, present[some])
        return rows


class _Job(msgspec.Struct, eq=False):
    batch: Batch
    rest: Batch
    """The rows that have not yet run."""
    rows: int
    answer: asyncio.Future[RunPart]
    queued: float
    counted: bool
    """Whether its rows go into the metrics."""
    pieces: tuple[Run, ...] = ()
    alone: bool = False
    """Whether it was in a run that failed, and so shares no other."""


class Batcher:
    """Runs at most `max_batch` rows at once, in a thread of its own.

    A request of more rows runs piece by piece, and lets all shorter ones pass after each.
    Runs of up to `quick_rows` rows are so short that handing them to the thread would cost more
    than it frees, so they stay on the event loop unless it is busy.
    """

    def __init__(
        self,
        run: Callable[[Batch], Outputs],
        metrics: ModelMetrics,
        *,
        max_batch: int,
        quick_rows: int = 0,
    ) -> None:
        self._run, self._metrics = run, metrics
        self.seconds_per_row = 0.0
        """As measured in the last full run."""
        self.max_batch = max_batch
        # A full run may be one of a long series, which would keep the loop from all else.
        self._quick_rows = min(quick_rows, max_batch - 1)
        self._queue: deque[_Job] = deque()
        self._running = False
        # The thread ends by itself once the last request has let go of a replaced model.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="model")

    async def submit(self, batch: Batch, counted: bool = True) -> RunPart:
        """The graph's outputs for these rows. Cancelling takes them out of the queue."""
        loop = asyncio.get_running_loop()
        job = _Job(batch, batch, len(batch.present), loop.create_future(), perf_counter(), counted)
        self._queue.append(job)
        if not self._running and len(self._queue) >= _OVERLAP_REQUESTS:
            self._work()
        elif not self._running and len(self._queue) == 1:
            loop.call_soon(self._begin)
        try:
            return await job.answer
        except asyncio.CancelledError:
            if job in self._queue:  # A failed `remove` would spend milliseconds printing the rows.
                self._queue.remove(job)
            raise

    def close(self) -> None:
        self._queue.clear()
        self._thread.shutdown(cancel_futures=True)

    def _begin(self) -> None:
        # In a burst the loop has already read requests that are one step from the queue.
        # Without that step they would need a run of their own.
        if len(self._queue) > 1:
            asyncio.get_running_loop().call_soon(self._work)
        else:
            self._work()

    def _work(self) -> None:
        """Run what is queued, up to the first run that needs the thread."""
        while self._queue and not self._running:
            jobs, batch = self._take()
            started = perf_counter()
            if len(batch) <= self._quick_rows and len(jobs) < _OVERLAP_REQUESTS:
                self._finish(jobs, started, self._try(batch))
            else:
                self._running = True
                future = asyncio.wrap_future(self._thread.submit(self._try, batch))
                future.add_done_callback(partial(self._resume, jobs, started))

    def _resume(self, jobs: list[_Job], started: float, done: asyncio.Future[Outcome]) -> None:
        self._running = False
        if not done.cancelled():
            self._finish(jobs, started, done.result())
            self._work()

    def _take(self) -> tuple[list[_Job], Batch]:
        jobs = [self._queue.popleft()]
        rows = jobs[0].rows
        while self._queue and not jobs[0].alone:
            if self._queue[0].alone or (more := rows + self._queue[0].rows) > self.max_batch:
                break
            jobs.append(self._queue.popleft())
            rows = more
        batch = Batch.join([job.rest for job in jobs])
        return jobs, batch.take(slice(self.max_batch)) if rows > self.max_batch else batch

    def _try(self, batch: Batch) -> Outcome:
        try:
            return Run(self._run(batch), batch)
        except Exception as error:
            return error

    def _finish(self, jobs: list[_Job], started: float, run: Outcome) -> None:
        if isinstance(run, Exception):
            for job in reversed([job for job in jobs if not job.answer.done()]):
                if len(jobs) > 1:  # If one request is the cause, it alone should fail.
                    job.alone = True
                    self._queue.appendleft(job)
                else:
                    job.answer.set_exception(run)
            return
        seconds, rows = perf_counter() - started, len(run.present)
        self._metrics.count_run(rows, seconds, [started - j.queued for j in jobs if not j.pieces])
        if rows == self.max_batch:
            self.seconds_per_row = seconds / rows
        if len(jobs) == 1:
            self._deliver_piece(jobs[0], run)
        else:
            self._deliver_parts(jobs, run)

    def _deliver_parts(self, jobs: list[_Job], run: Run) -> None:
        parts, start = [], 0
        for job in jobs:
            rows = slice(start, start := start + job.rows)
            if not job.answer.done():
                parts.append((job, RunPart(run, rows)))
        # The usual run is all short requests whose clients are still there, and is counted whole.
        if len(parts) == len(jobs) and all(job.counted and not job.pieces for job in jobs):
            self._metrics.count_rows(run.outputs, run.batch)
            for job, part in parts:
                job.answer.set_result(part)
        else:
            for job, part in parts:
                self._deliver_piece(job, Run(part.arrays()[0], job.rest))

    def _deliver_piece(self, job: _Job, run: Run) -> None:
        if job.answer.done():
            return
        if len(run.present) < job.rows:
            job.pieces += (run,)
            job.rest = job.rest.take(slice(len(run.present), None))
            job.rows = len(job.rest)
            # Were all long requests to take turns, each would end as late as the last.
            longs = [other for other in self._queue if other.rows > self.max_batch]
            shorts = [other for other in self._queue if other.rows <= self.max_batch]
            self._queue = deque([*shorts, job, *longs])
            return
        if job.pieces:
            pieces = (*job.pieces, run)
            outputs = {n: np.concatenate([p.outputs[n] for p in pieces]) for n in run.outputs}
            run = Run(outputs, job.batch)
        if job.counted:
            self._metrics.count_rows(run.outputs, run.batch)
        job.answer.set_result(RunPart(run))

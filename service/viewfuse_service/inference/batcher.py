"""Let concurrent requests share runs of a graph, without ever waiting for more to come."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

from viewfuse.inputs.batch import Array, Batch
from viewfuse_service.telemetry.model_metrics import ModelMetrics

Outputs = dict[str, Array]


RowEncoder = Callable[[Outputs, Array], list[bytes]]


@dataclass(slots=True, eq=False)
class Run:
    """The outputs of one run, or of all the pieces of one long request."""

    outputs: Outputs
    present: Array
    encoded: dict[RowEncoder, list[bytes]] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class RunPart:
    """One request's rows of a run."""

    run: Run
    rows: slice | None = None
    """None if it has the run to itself."""

    def arrays(self) -> tuple[Outputs, Array]:
        """The request's own outputs, and its mask of present views."""
        outputs, present, rows = self.run.outputs, self.run.present, self.rows
        if rows is None:
            return outputs, present
        return {name: values[rows] for name, values in outputs.items()}, present[rows]

    def is_one_row(self) -> bool:
        return self.rows is not None and self.rows.stop - self.rows.start == 1

    def encoded(self, encode: RowEncoder) -> list[bytes]:
        """The request's rows, out of those of the whole run, which are encoded once for all."""
        run = self.run
        if (rows := run.encoded.get(encode)) is None:
            rows = run.encoded[encode] = encode(run.outputs, run.present)
        return rows[self.rows or slice(None)]


@dataclass(slots=True, eq=False)
class _Job:
    rest: Batch
    """The rows that have not yet run."""
    answer: asyncio.Future[RunPart]
    queued: float
    pieces: tuple[Run, ...] = ()


class Batcher:
    """Runs at most `max_batch` rows at once, in a thread of its own.

    A request of more rows runs piece by piece, and goes to the back of the queue after each.
    Runs of up to `quick_rows` rows are so short that handing them to the thread would cost more
    than it frees, so they stay on the event loop.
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
        self._worker: asyncio.Task[None] | None = None
        # The thread ends by itself once the last request has let go of a replaced model.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="model")

    async def submit(self, batch: Batch) -> RunPart:
        """The graph's outputs for these rows. Cancelling takes them out of the queue."""
        loop = asyncio.get_running_loop()
        job = _Job(batch, loop.create_future(), perf_counter())
        self._queue.append(job)
        if self._worker is None:
            self._worker = loop.create_task(self._work())
        try:
            return await job.answer
        except asyncio.CancelledError:
            if job in self._queue:  # A failed `remove` would spend milliseconds printing the rows.
                self._queue.remove(job)
            raise

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    async def _work(self) -> None:
        try:
            # In a burst the loop has already read requests that are one step from the queue.
            # Without that step they would need a run of their own.
            if len(self._queue) > 1:
                await asyncio.sleep(0)
            while self._queue:
                await self._share_run(self._take())
        finally:
            self._worker = None

    def _take(self) -> list[_Job]:
        jobs = [self._queue.popleft()]
        room = self.max_batch - len(jobs[0].rest)
        while self._queue and (room := room - len(self._queue[0].rest)) >= 0:
            jobs.append(self._queue.popleft())
        return jobs

    async def _share_run(self, jobs: list[_Job]) -> None:
        started = perf_counter()
        try:
            batch = Batch.join([job.rest for job in jobs])
            if len(batch) > self.max_batch:
                batch = batch.take(slice(self.max_batch))
            if len(batch) <= self._quick_rows:
                outputs = self._run(batch)
            else:
                outputs = await asyncio.wrap_future(self._thread.submit(self._run, batch))
        except Exception as error:
            for job in jobs:
                if len(jobs) > 1:  # If one request is the cause, it alone should fail.
                    await self._share_run([job])
                elif not job.answer.done():
                    job.answer.set_exception(error)
            return
        seconds, rows = perf_counter() - started, len(batch)
        self._metrics.count_run(rows, seconds, [started - j.queued for j in jobs if not j.pieces])
        if rows == self.max_batch:
            self.seconds_per_row = seconds / rows
        if len(jobs) == 1:
            self._deliver_piece(jobs[0], Run(outputs, batch.present))
        else:
            self._deliver_parts(jobs, Run(outputs, batch.present))

    def _deliver_parts(self, jobs: list[_Job], run: Run) -> None:
        parts, start = [], 0
        for job in jobs:
            rows = slice(start, start := start + len(job.rest))
            if not job.answer.done():
                parts.append((job, RunPart(run, rows)))
        # The usual run is all short requests whose clients are still there, and is counted whole.
        if len(parts) == len(jobs) and not any(job.pieces for job in jobs):
            self._metrics.count_rows(run.outputs, run.present)
            for job, part in parts:
                job.answer.set_result(part)
        else:
            for job, part in parts:
                self._deliver_piece(job, Run(*part.arrays()))

    def _deliver_piece(self, job: _Job, run: Run) -> None:
        if job.answer.done():
            return
        if len(run.present) < len(job.rest):
            job.pieces += (run,)
            job.rest = job.rest.take(slice(len(run.present), None))
            self._queue.append(job)
            return
        if job.pieces:
            pieces = (*job.pieces, run)
            outputs = {n: np.concatenate([p.outputs[n] for p in pieces]) for n in run.outputs}
            run = Run(outputs, np.concatenate([piece.present for piece in pieces]))
        self._metrics.count_rows(run.outputs, run.present)
        job.answer.set_result(RunPart(run))

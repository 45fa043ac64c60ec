"""Let concurrent requests share runs of a graph, without ever waiting for more to come."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

from viewfuse.inputs.batch import Array, Batch

Outputs = dict[str, Array]


@dataclass(slots=True, eq=False)
class _Job:
    rest: Batch
    """The rows that have not yet run."""
    answer: asyncio.Future[Outputs]
    queued: float
    pieces: list[Outputs] = field(default_factory=list)


class Batcher:
    """Runs at most `max_batch` rows at once, in a thread of its own.

    A request of more rows runs piece by piece, and goes to the back of the queue after each.
    Runs of up to `quick_rows` rows are so short that handing them to the thread would cost more
    than it frees, so they stay on the event loop.
    """

    def __init__(
        self,
        run: Callable[[Batch], Outputs],
        count_run: Callable[[int, float, list[float]], None],
        *,
        max_batch: int,
        quick_rows: int = 0,
    ) -> None:
        self._run, self._count_run = run, count_run
        self.seconds_per_row = 0.0
        """As measured in the last full run."""
        self.max_batch = max_batch
        # A full run may be one of a long series, which would keep the loop from all else.
        self._quick_rows = min(quick_rows, max_batch - 1)
        self._queue: deque[_Job] = deque()
        self._worker: asyncio.Task[None] | None = None
        # The thread ends by itself once the last request has let go of a replaced model.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="model")

    async def submit(self, batch: Batch) -> Outputs:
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
        seconds, waits = (
            perf_counter() - started,
            [started - j.queued for j in jobs if not j.pieces],
        )
        self._count_run(len(batch), seconds, waits)
        if len(batch) == self.max_batch:
            self.seconds_per_row = seconds / len(batch)
        if len(jobs) == 1:
            self._deliver(jobs[0], outputs, len(batch))
            return
        start = 0
        for job in jobs:
            rows = slice(start, start := start + len(job.rest))
            self._deliver(job, {name: all_[rows] for name, all_ in outputs.items()}, len(job.rest))

    def _deliver(self, job: _Job, outputs: Outputs, rows: int) -> None:
        if job.answer.done():
            return
        job.pieces.append(outputs)
        if rows < len(job.rest):
            job.rest = job.rest.take(slice(rows, None))
            self._queue.append(job)
            return
        if len(job.pieces) > 1:
            outputs = {name: np.concatenate([p[name] for p in job.pieces]) for name in outputs}
        job.answer.set_result(outputs)

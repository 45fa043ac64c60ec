"""The threads that read large requests and write large answers, shared fairly between models."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from viewfuse.schema.unpacking import unpacking
from viewfuse_service.inference.memory import return_free_memory

T = TypeVar("T")

_THREADS = 3
_THREADS_PER_MODEL = 2
"""One fewer than a lane has, so that a busy model never holds up another."""
_QUICK_PIXELS = 1_000_000
"""What the quick lane unpacks for one request, which takes some tens of milliseconds."""
_PIXELS_AT_ONCE = 30_000_000
"""The largest image and an ordinary one. A pixel takes up to 13 bytes while it is unpacked."""
_LOOK_SECONDS = 0.05


class _Interrupted(BaseException):
    """Ends a thread's job. It is no `Exception`, so that no reader takes it for a bad row."""


class _Lane:
    def __init__(self, name: str) -> None:
        self.threads = ThreadPoolExecutor(_THREADS, thread_name_prefix=name)
        self.turns: defaultdict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_THREADS_PER_MODEL)
        )


class Workers:
    """Jobs that look short have a lane of their own, so they never wait behind a long one.

    A small body can hide a huge image. Such a job is stopped before the image is unpacked, and
    begins again in the slow lane.
    """

    def __init__(self) -> None:
        self._quick, self._slow = _Lane("quick"), _Lane("slow")
        self._pixels = 0
        self._pixels_freed = threading.Condition()

    def close(self) -> None:
        for lane in (self._quick, self._slow):
            lane.threads.shutdown(cancel_futures=True)

    async def run(self, model: str, quick: bool, function: Callable[..., T], *arguments: Any) -> T:
        """Cancelling drops a job that waits, and stops a running one before its next image."""
        if quick:
            try:
                return await self._run(self._quick, model, lambda: function(*arguments))
            except _Interrupted:
                pass
        return await self._run(self._slow, model, lambda: function(*arguments))

    async def _run(self, lane: _Lane, model: str, function: Callable[[], T]) -> T:
        cancelled = threading.Event()
        unpacked = 0

        @contextmanager
        def guard(pixels: int) -> Iterator[None]:
            nonlocal unpacked
            unpacked += pixels
            if cancelled.is_set() or (lane is self._quick and unpacked > _QUICK_PIXELS):
                raise _Interrupted
            with self._holding(0 if lane is self._quick else pixels, cancelled):
                yield

        def job() -> T:
            unpacking.set(guard)
            return function()

        async with lane.turns[model]:
            submitted = lane.threads.submit(job)
            result = asyncio.wrap_future(submitted)
            try:
                await asyncio.wait([result])
            except asyncio.CancelledError:
                # The job's turn and its bytes stay counted until its thread has let go of them.
                cancelled.set()
                submitted.cancel()
                await asyncio.gather(result, return_exceptions=True)
                raise
            return result.result()

    @contextmanager
    def _holding(self, pixels: int, cancelled: threading.Event) -> Iterator[None]:
        with self._pixels_freed:
            while pixels and self._pixels and self._pixels + pixels > _PIXELS_AT_ONCE:
                self._pixels_freed.wait(_LOOK_SECONDS)
                if cancelled.is_set():
                    raise _Interrupted
            self._pixels += pixels
        try:
            yield
        finally:
            if pixels > _PIXELS_AT_ONCE // _THREADS:
                return_free_memory()
            with self._pixels_freed:
                self._pixels -= pixels
                self._pixels_freed.notify_all()

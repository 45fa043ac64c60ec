"""Limits that all models draw on, and of which each keeps a share."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sized
from contextlib import suppress
from time import monotonic

from viewfuse_service.errors import overloaded

SMALL_BODY = 64 * 1024
"""Up to this size a body or an answer needs no lease, so large ones cannot shut out small ones."""

_LOOK_SECONDS = 0.1
"""How often a waiting request looks for a stalled client to take the room of."""
_GRACE_SECONDS = 1.0
"""How far a client may fall behind the pace that would finish within the timeout."""
_REFUSED_BYTES_A_SECOND, _REFUSAL_BYTES = 16e6, 64e3
"""The pace, and what any refusal costs beside its body. That is a small share of a core."""
_BURST_SECONDS, _LONGEST_DELAY_SECONDS = 1.0, 4.0


class Shares:
    """An amount that is counted for each model.

    Anyone may use what is free under `limit`. Even when nothing is, a model may hold an equal
    share of `limit`. So the total stays under twice the limit, or one amount that is larger.
    """

    def __init__(self, limit: int, models: Sized) -> None:
        self.limit, self._models = limit, models
        self.total = 0
        self.held: defaultdict[str, int] = defaultdict(int)

    def is_free(self, amount: int) -> bool:
        # With nothing held anything fits, or a large request could never be answered.
        return self.total + amount <= self.limit or not self.total

    def is_within_share(self, model: str, amount: int) -> bool:
        return bool(model) and (self.held[model] + amount) * len(self._models) <= self.limit

    def fits(self, model: str, amount: int) -> bool:
        return self.is_free(amount) or self.is_within_share(model, amount)

    def add(self, model: str, amount: int) -> None:
        self.total += amount
        self.held[model] += amount


class Capacity:
    """The rows and bytes that wait or run, over all models."""

    def __init__(self, max_rows: int, max_bytes: int, models: Sized) -> None:
        self.rows, self.bytes = Shares(max_rows, models), Shares(max_bytes, models)

    def fits(self, model: str, rows: int, size: int) -> bool:
        # Rows cost only the model's own thread, so a model with none waiting takes any number.
        has_rows = not self.rows.held[model] or self.rows.fits(model, rows)
        return has_rows and self.bytes.fits(model, size)

    def add(self, model: str, rows: int, size: int) -> None:
        self.rows.add(model, rows)
        self.bytes.add(model, size)


class Place:
    """One request's room in the queue, which it keeps until the end of its `with`."""

    def __init__(self, queue: Capacity, model: str, rows: int, row_bytes: int) -> None:
        self._queue, self._model, self._rows, self._row_bytes = queue, model, rows, row_bytes
        queue.add(model, rows, rows * row_bytes)

    def __enter__(self) -> "Place":
        return self

    def __exit__(self, *_: object) -> None:
        self.resize(0)

    def resize(self, rows: int) -> None:
        """Correct the estimate. Only a body that hid its rows can need more."""
        if more := rows - self._rows:
            if more > 0 and not self._queue.fits(self._model, more, more * self._row_bytes):
                raise overloaded("the queue is full")
            self._queue.add(self._model, more, more * self._row_bytes)
            self._rows = rows


class RefusalPace:
    """Spaces refusals out, since a client that retries at once would take the model's CPU time.

    The first few are not delayed. A request that waited for its turn may find room after all.
    """

    def __init__(self) -> None:
        self._due = 0.0

    async def wait(self, size: int) -> None:
        now, cost = monotonic(), (_REFUSAL_BYTES + size) / _REFUSED_BYTES_A_SECOND
        self._due = min(max(self._due, now - _BURST_SECONDS) + cost, now + _LONGEST_DELAY_SECONDS)
        if self._due > now:
            await asyncio.sleep(self._due - now)


class Lease:
    """Room for the bytes of one upload or download, with that transfer's progress."""

    def __init__(self, budget: "TransferBudget", model: str, size: int) -> None:
        self.model, self.size = model, size
        self.granted = asyncio.Event()
        self.evict: Callable[[], object] | None = None
        """Ends the transfer. It is None while the server, and not the client, is at work."""
        self._budget = budget
        self._started = self._due = 0.0

    def begin(self, evict: Callable[[], object]) -> None:
        self.evict, self._started = evict, monotonic()
        self._due = self._started + _GRACE_SECONDS

    def advance(self, part_done: float) -> None:
        on_pace = self._started + self._budget.timeout * part_done + _GRACE_SECONDS
        self._due = min(on_pace, monotonic() + self._budget.silence)

    def is_stalled(self) -> bool:
        return self.evict is not None and monotonic() > self._due

    def resize(self, size: int) -> None:
        """Correct the size, which was an estimate."""
        self._budget.shares.add(self.model, size - self.size)
        self.size = size
        self._budget.grant()

    def release(self) -> None:
        self.evict = None
        self._budget.release(self)


class TransferBudget:
    """The bytes of large bodies, or of large answers. What does not fit waits its turn.

    A client loses its room only if another is waiting, and it has been silent for `silence`
    seconds or is too slow to finish within `timeout`.
    """

    def __init__(self, shares: Shares, *, timeout: float, silence: float) -> None:
        self.shares, self.timeout, self.silence = shares, timeout, silence
        self._waiting: list[Lease] = []
        self._granted: list[Lease] = []

    async def lease(self, model: str, size: int) -> Lease:
        lease = Lease(self, model, size)
        self._waiting.append(lease)
        self.grant()
        deadline = monotonic() + self.timeout
        try:
            while not lease.granted.is_set():
                if monotonic() > deadline:
                    raise overloaded("the server holds too many large requests")
                self._evict_one()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LOOK_SECONDS):
                        await lease.granted.wait()
        except BaseException:
            lease.release()
            raise
        return lease

    def release(self, lease: Lease) -> None:
        if lease in self._granted:
            self._granted.remove(lease)
            self.shares.add(lease.model, -lease.size)
        elif lease in self._waiting:
            self._waiting.remove(lease)
        self.grant()

    def grant(self) -> None:
        """Free room goes by order of arrival. Only a model's own share lets a request jump it."""
        waiting, self._waiting = self._waiting, []
        for lease in waiting:
            is_next = not self._waiting and self.shares.is_free(lease.size)
            if is_next or self.shares.is_within_share(lease.model, lease.size):
                self.shares.add(lease.model, lease.size)
                self._granted.append(lease)
                lease.granted.set()
            else:
                self._waiting.append(lease)

    def _evict_one(self) -> None:
        stalled = next((lease for lease in self._granted if lease.is_stalled()), None)
        if stalled and stalled.evict:
            evict, stalled.evict = stalled.evict, None
            evict()

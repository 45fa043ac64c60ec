"""One limit on the bytes that all connections hold, in bodies and in unread answers."""

from time import monotonic
from typing import Protocol

SMALL_BODY = 64 * 1024
"""Up to this size a body is not counted, so that large uploads cannot shut out small ones."""

_STALLED_SECONDS = 1.0


class Holder(Protocol):
    def waits_for_client(self) -> bool: ...

    def give_way(self) -> None: ...


class Buffers:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._total = 0
        self._held: dict[Holder, tuple[int, float]] = {}

    def hold(self, holder: Holder, size: int) -> bool:
        """Record that `holder` now has `size` bytes, and say whether they fit.

        Clients that have held large buffers for a second lose them when others need the room.
        """
        before, since = self._held.get(holder) or (0, monotonic())
        self._held[holder] = (size, since)
        self._total += size - before
        if self._total > self._limit:
            self._evict(holder)
        return self._total <= max(self._limit, size)

    def release(self, holder: Holder) -> None:
        if held := self._held.pop(holder, None):
            self._total -= held[0]

    def _evict(self, spared: Holder) -> None:
        now = monotonic()
        for holder, (_, since) in list(self._held.items()):  # The oldest come first.
            if self._total <= self._limit or now - since < _STALLED_SECONDS:
                return
            if holder is not spared and holder.waits_for_client():
                self.release(holder)
                holder.give_way()

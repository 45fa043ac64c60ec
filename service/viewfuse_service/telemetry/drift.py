"""A model's latest rows, and the drift check on them, off the path of any request."""

import asyncio
from collections import deque
from collections.abc import Mapping

import numpy as np

from viewfuse.batch import Array, Batch
from viewfuse.drift.check import DriftCheck, Report


class DriftWindow:
    """For the event loop. It keeps the readings of the latest `rows`, and no more of them."""

    def __init__(self, check: DriftCheck, rows: int) -> None:
        self._check, self._most = check, check.readings.rows_that_fit(rows)
        self._pieces: deque[Array] = deque([np.empty((0, len(check.readings.each)))])
        self._rows, self._changed, self._turn = 0, False, asyncio.Lock()
        self.latest = check.judge(self._pieces[0], plots=True)
        self.expected_accuracy: float | None = None
        self._chances = np.empty(0)

    def add(self, batch: Batch, outputs: Mapping[str, Array], chances: Array) -> None:
        """`chances` are the probabilities of the rows' labels."""
        last = slice(-self._most, None)
        outputs = {name: values[last] for name, values in outputs.items()}
        self._pieces.append(self._check.readings.of(batch.take(last), outputs))
        self._rows, self._changed = self._rows + len(self._pieces[-1]), True
        while self._rows - len(self._pieces[0]) >= self._most:
            self._rows -= len(self._pieces.popleft())
        self._chances = np.append(self._chances, chances)[last]
        self.expected_accuracy = float(np.nanmean(self._chances))

    async def report(self) -> Report:
        """With plots. It is worked out again only if rows have come since."""
        async with self._turn:
            if self._changed:
                self._changed = False
                try:
                    self.latest = await asyncio.to_thread(self._judge, list(self._pieces))
                except BaseException:
                    self._changed = True
                    raise
        return self.latest

    def _judge(self, pieces: list[Array]) -> Report:
        return self._check.judge(np.concatenate(pieces)[-self._most :], plots=True)

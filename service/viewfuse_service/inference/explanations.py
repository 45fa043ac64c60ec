"""Explain rows in a thread of their own, so that no prediction ever waits behind one."""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sized
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import msgspec

from viewfuse.batch import Array, Batch
from viewfuse.data.apply.records import Instances
from viewfuse_service.errors import RequestError, described, overloaded, require_finite
from viewfuse_service.inference.budget import SMALL_BODY, Shares
from viewfuse_service.inference.model import Answer, Resources, ServedModel
from viewfuse_service.response import Response

MOST_ROWS = 256
REQUEST_COST = 2**16
"""The rows that the graph may run for one request: a few seconds of one core."""
WAITING_COST = 8 * REQUEST_COST
REST = 3
"""While predictions wait, the thread rests this many times as long as it has just worked."""


def max_explain_rows(model: ServedModel) -> int:
    return max(1, min(MOST_ROWS, model.max_rows, REQUEST_COST // model.predictor.explainer.cost))


class ExplanationQueue:
    """Models take turns, a row at a time, and so do the requests for one model."""

    def __init__(self, shared: Resources, models: Sized) -> None:
        self._shared = shared
        self._costs = Shares(WAITING_COST, models)
        self._bytes = Shares(shared.settings.queue_bytes, models)
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="explain")

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    async def explain(self, model: ServedModel, body: bytes) -> Answer:
        name, predictor = model.name, model.predictor
        most, cost = max_explain_rows(model), predictor.explainer.cost
        expected = min(model.instances.estimate_rows(body), most) * cost
        if not (_fits(self._costs, name, expected) and _fits(self._bytes, name, len(body))):
            await self._shared.refusals.wait(len(body))
        with _holding(self._costs, name, expected), _holding(self._bytes, name, len(body)):
            small = len(body) <= SMALL_BODY
            given = await self._shared.workers.run(name, small, model.instances.read, body)
            rows = len(given.batch)
            if rows + len(given.errors) > most:
                raise RequestError(
                    f"expected at most {most} instances to explain with this model, "
                    f"got {rows + len(given.errors)}: send them in several requests",
                    code="too_many_rows",
                )
            with _holding(self._bytes, name, given.batch.nbytes):
                found = await self._explain_rows(model, given)
        for place, error in sorted(given.errors.items()):
            found.insert(place, described(error))
        answer = {"model": name, "version": predictor.version, "explanations": found}
        text = msgspec.json.encode(
            answer | ({"warnings": given.warnings} if given.warnings else {})
        )
        lease = (
            await self._shared.answers.lease(name, len(text)) if len(text) > SMALL_BODY else None
        )
        return Response(200, text), lease

    async def _explain_rows(self, model: ServedModel, given: Instances) -> list[Any]:
        left, loop = threading.Event(), asyncio.get_running_loop()

        def graph(batch: Batch) -> Mapping[str, Array]:
            if left.is_set():
                raise CancelledError
            started = time.perf_counter()
            outputs = model.predictor.run(batch)
            seen = batch.present.any(axis=1)
            require_finite({name: values[seen] for name, values in outputs.items()})
            if self._shared.queue.rows.total:
                left.wait(REST * (time.perf_counter() - started))
            return outputs

        rows, found = model.predictor.explainer.explain(graph, given.batch, ids=given.ids), []
        try:
            for _ in range(len(given.batch)):
                async with self._turns[model.name]:
                    found.append(await loop.run_in_executor(self._thread, next, rows))
        finally:
            left.set()
        return found


def _fits(shares: Shares, model: str, amount: int) -> bool:
    # A model with none waiting takes any request, as it does for predictions.
    return shares.fits(model, amount) or not shares.held[model]


@contextmanager
def _holding(shares: Shares, model: str, amount: int) -> Iterator[None]:
    if not _fits(shares, model, amount):
        raise overloaded("too many rows wait to be explained")
    shares.add(model, amount)
    try:
        yield
    finally:
        shares.add(model, -amount)

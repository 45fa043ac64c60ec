"""A running server's store. The database is used only from threads that no prediction waits for."""

import asyncio
import logging
import math
import threading
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from time import monotonic
from typing import Any, TypeVar

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from viewfuse.artifact.manifest import Manifest
from viewfuse.schema.record import Label
from viewfuse_service.settings import ServerSettings
from viewfuse_service.store import labels, quality, queue
from viewfuse_service.store.capture import Capture, CaptureBacklog
from viewfuse_service.store.database import CONNECTIONS, WAIT_SECONDS, Database, StoreError
from viewfuse_service.store.schema import key_of
from viewfuse_service.store.writing import Writer

T = TypeVar("T")

_WRITE_SECONDS = 0.25
"""Rows are written in bulk. Another replica knows an id within about this time."""
_QUALITY_SECONDS = 15
"""How soon the metrics show labels that another replica took."""
_UNAVAILABLE = "the store does not answer: try again. The server's log has the cause"

logger = logging.getLogger("viewfuse")


class Store:
    """`served` gives the version of each model, by name."""

    def __init__(self, settings: ServerSettings, served: Callable[[], dict[str, str]]) -> None:
        self._database = Database(settings.store.get_secret_value() if settings.store else "")
        self._writer = Writer(self._database, settings.store_bytes, 86400 * settings.store_days)
        self._served = served
        self.backlog = CaptureBacklog(settings.capture_share)
        self._stored: Counter[str] = Counter()
        self._evicted = 0
        self._up: bool | None = None
        self._quality: dict[tuple[str, str], dict[str, quality.Quality]] = {}
        self._quality_at = -math.inf

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """The server starts and stops whether or not the database answers."""
        self._writing, self._turns = asyncio.Lock(), asyncio.Semaphore(CONNECTIONS - 1)
        following = asyncio.create_task(self._follow())
        try:
            yield
        finally:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._flush(), WAIT_SECONDS)
            following.cancel()
            self._database.close()

    def capture(self, model: str, manifest: Manifest) -> Capture:
        return Capture(self.backlog, model, manifest)

    async def label(
        self, model: str, classes: Sequence[Label], given: Sequence[labels.GivenLabel]
    ) -> list[bool]:
        """Whether each label found its row. By now those that did are on disk."""
        found = await self._ask(labels.store_labels, model, classes, given)
        self._quality_at = min(self._quality_at, monotonic() - _QUALITY_SECONDS + 1)
        return [key_of(row_id) in found for row_id, *_ in given]

    async def page(self, *listing: Any) -> bytes:
        """The JSON of a page of rows. The arguments are those of `queue.Listing`."""
        return await self._ask(queue.read_page, queue.Listing(*listing))

    async def forget(self, model: str, row_id: str) -> bool:
        return await self._ask(labels.forget, model, row_id)

    def collect(self) -> Iterator[Metric]:
        up = "1 if the last use of the store's database worked."
        yield GaugeMetricFamily("viewfuse_store_up", up, value=bool(self._up))
        evicted = "Unlabelled rows that this process deleted for their age or for room."
        yield CounterMetricFamily("viewfuse_store_evicted", evicted, value=self._evicted)
        for name, text, counts in (
            ("captured", "Rows that were added to the store.", self._stored),
            ("dropped", "Rows lost to a slow or absent database.", self.backlog.dropped),
        ):
            counter = CounterMetricFamily(f"viewfuse_store_{name}", text, labels=["model"])
            for model in self._served():
                counter.add_metric([model], counts[model])
            yield counter
        for field, name, text in (
            ("rows", "rows", "Labelled rows in the store."),
            ("accuracy", "accuracy_ratio", "The share of them that the model got right."),
            ("coverage", "coverage_ratio", "The share of them whose set held the label."),
        ):
            names = ["model", "version", "sample"]
            gauge = GaugeMetricFamily(f"viewfuse_feedback_{name}", text, labels=names)
            for version, samples in self._quality.items():
                for sample, found in samples.items():
                    if found.rows or field == "rows":
                        gauge.add_metric([*version, sample], getattr(found, field))
            yield gauge

    async def _ask(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run `function` in a transaction, once the rows answered so far have been written."""

        async def in_turn() -> T:
            await self._flush()
            async with self._turns:
                waiting[0] = False
                return await self._call(self._transact, function, *arguments)

        # The work is shielded, so that a thread keeps its turn for as long as it really runs.
        waiting, task = [True], asyncio.create_task(in_turn())
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            return await asyncio.wait_for(asyncio.shield(task), 2 * WAIT_SECONDS)
        except (StoreError, TimeoutError):
            raise StoreError(_UNAVAILABLE) from None
        finally:
            if waiting[0]:
                task.cancel()

    async def _follow(self) -> None:
        while True:
            await self._flush()
            try:
                if self._writer.eviction_due:
                    self._evicted += await self._call(self._writer.evict)
                if monotonic() - self._quality_at > _QUALITY_SECONDS:
                    self._quality_at = monotonic()
                    self._quality = await self._call(self._measure, self._served())
            except StoreError:
                pass
            except Exception:
                logger.exception("the upkeep of the store failed")
            await asyncio.sleep(_WRITE_SECONDS)

    async def _flush(self) -> None:
        await self._writing.acquire()
        # A caller that gives up leaves the write to finish, and to hold the lock until then.
        writing = asyncio.create_task(self._write())
        writing.add_done_callback(lambda _: self._writing.release())
        await asyncio.shield(writing)

    async def _write(self) -> None:
        pieces = []
        try:
            if pieces := self.backlog.take():
                self._stored += await self._call(self._writer.write, pieces)
        except Exception as error:
            if not isinstance(error, StoreError):
                logger.exception("captured rows could not be written")
            for piece in pieces:
                self.backlog.dropped[piece.model] += len(piece.batch)
        finally:
            self.backlog.release(pieces)

    async def _call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run `function` in a daemon thread, which a hung database cannot keep from exiting."""
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()

        def run() -> None:
            try:
                outcome.set_result(function(*arguments))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=run, name="store", daemon=True).start()
        try:
            result = await asyncio.wrap_future(outcome)
        except StoreError as error:
            if self._up is not False:
                logger.error("%s", error)
            self._up = False
            raise
        if not self._up:
            logger.info("store opened", extra={"fields": {"store": str(self._database)}})
        self._up = True
        return result

    def _transact(self, function: Callable[..., T], *arguments: Any) -> T:
        with self._database.transaction() as connection:
            return function(connection, *arguments)

    def _measure(self, served: dict[str, str]) -> dict[tuple[str, str], dict[str, quality.Quality]]:
        with self._database.transaction() as connection:
            return {
                (model, version): quality.measure(connection, model, version)
                for model, current in served.items()
                for version in {current, *quality.lately_labelled(connection, model)}
            }

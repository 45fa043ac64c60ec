"""A running server's store. The database is used only from threads that no prediction waits for."""

import asyncio
import logging
import math
import threading
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from secrets import token_hex
from time import monotonic
from typing import Any, TypeVar

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from viewfuse.artifact.manifest import Manifest
from viewfuse.schema.record import Label
from viewfuse_service.settings import ServerSettings
from viewfuse_service.store import labels, quality, queue, replicas
from viewfuse_service.store.capture import Capture, CaptureBacklog
from viewfuse_service.store.database import CONNECTIONS, WAIT_SECONDS, Database, StoreError
from viewfuse_service.store.writing import Writer

T = TypeVar("T")

_WRITE_SECONDS = 0.25
"""Rows are written in bulk. Another replica knows an id within about this time."""
_RETRY_SECONDS = 1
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
        self._name, self._stuck = token_hex(8), False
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
            following.cancel()
            with suppress(TimeoutError, StoreError):
                await asyncio.wait_for(self._ask(replicas.withdraw, self._name), WAIT_SECONDS)
            self._database.close()

    def capture(self, model: str, manifest: Manifest) -> Capture:
        return Capture(self.backlog, model, manifest)

    async def label(
        self,
        model: str,
        classes: Sequence[Label],
        given: Sequence[labels.GivenLabel],
        dry_run: bool,
    ) -> list[labels.Outcome]:
        """By now the labels that found their rows are on disk."""
        # A label goes to the latest answer under its id, which another server may still hold.
        if any(own.row is None for own in given) and await self._ask(replicas.others, self._name):
            await asyncio.sleep(3 * _WRITE_SECONDS)
        found = await self._ask(labels.store_labels, model, classes, given, dry_run)
        self._quality_at = min(self._quality_at, monotonic() - _QUALITY_SECONDS + 1)
        return found

    async def page(self, *listing: Any) -> bytes:
        """The JSON of a page of rows. The arguments are those of `queue.Listing`."""
        return await self._ask(queue.read_page, queue.Listing(*listing))

    async def forget(self, model: str, row_id: str, number: int | None) -> int:
        gone = await self._ask(labels.forget, model, row_id, number)
        try:
            await self._call(self._database.erase_deleted)
        except StoreError:
            raise StoreError(_UNAVAILABLE) from None
        return gone

    def quality_of(self, model: str, version: str) -> quality.Quality | None:
        """As last estimated for that version's traffic."""
        found = self._quality.get((model, version), {}).get("random_draw")
        return found if found and found.rows else None

    def collect(self) -> Iterator[Metric]:
        up = "1 if the store's database works, and takes the rows that are kept."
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
            ("accuracy_low", "accuracy_low_ratio", "The lower end of its 95% interval."),
            ("accuracy_high", "accuracy_high_ratio", "The upper end of its 95% interval."),
            ("coverage", "coverage_ratio", "The share whose set held the label."),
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
            if self._stuck:  # The row that is asked about may be among those that wait.
                raise StoreError(_UNAVAILABLE)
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
                    await self._call(self._transact, replicas.announce, self._name)
                    self._quality = await self._call(self._measure, self._served())
            except StoreError:
                self._quality_at = -math.inf
            except Exception:
                logger.exception("the upkeep of the store failed")
            await asyncio.sleep(_WRITE_SECONDS if self._up else _RETRY_SECONDS)

    async def _flush(self) -> None:
        await self._writing.acquire()
        # A caller that gives up leaves the write to finish, and to hold the lock until then.
        writing = asyncio.create_task(self._write())
        writing.add_done_callback(lambda _: self._writing.release())
        await asyncio.shield(writing)

    async def _write(self) -> None:
        """Rows that the database does not take wait for the next try."""
        if not (taken := self.backlog.take()):
            return
        try:
            self._stored += await self._call(self._writer.write, taken)
        except StoreError:
            self._stuck = True
            return self.backlog.put_back(taken)
        except Exception:
            logger.exception("captured rows could not be written")
            for piece in taken[0]:
                self.backlog.dropped[piece.model] += len(piece.batch)
        self._stuck = False
        self.backlog.release(taken)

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
        if self._stuck and function != self._writer.write:
            return result  # A full disk can still be read.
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

"""Everything that a running server holds: its models, threads, log and metrics."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

from viewfuse import Predictor
from viewfuse.errors import ArtifactError
from viewfuse_service.errors import RequestError, quoted
from viewfuse_service.inference.budget import Capacity, RefusalPace, Shares, TransferBudget
from viewfuse_service.inference.explanations import ExplanationQueue
from viewfuse_service.inference.model import Resources, ServedModel
from viewfuse_service.inference.registry import Registry
from viewfuse_service.inference.workers import Workers
from viewfuse_service.settings import ServerSettings
from viewfuse_service.telemetry.logs import JsonLog
from viewfuse_service.telemetry.metrics import ServerMetrics
from viewfuse_service.telemetry.requests import RequestRecorder

if TYPE_CHECKING:
    from viewfuse_service.store.store import Store

_UPLOAD_SILENCE_SECONDS = 2.0
_DOWNLOAD_SILENCE_SECONDS = 5.0
"""Longer, since the kernel takes megabytes at a time, and reports nothing in between."""
_MODELS_LISTED = 20
_DRIFT_REST, _DRIFT_SECONDS = 50, (1, 30)
"""Between drift checks it rests so many times as long as the last took, within these bounds."""

logger = logging.getLogger("viewfuse")


class Service:
    """It holds no thread and no model outside `running`. Its log carries the `loggers`."""

    explanations: ExplanationQueue

    def __init__(self, settings: ServerSettings, loggers: Sequence[str] = ("viewfuse",)) -> None:
        self.settings = settings
        self.started = self.draining = False
        self.models: dict[str, ServedModel] = {}
        self._queue = Capacity(settings.queue_rows, settings.queue_bytes, self.models)
        self.uploads = self._budget(_UPLOAD_SILENCE_SECONDS)
        self._log = JsonLog(loggers)
        self.metrics = ServerMetrics(lambda: [model.metrics for model in self.models.values()])
        self.requests = RequestRecorder(self.metrics, self._log if settings.access_log else None)
        watch = self.metrics.watch
        watch("ready", "1 while the server wants requests.", lambda: self.ready)
        watch("queue_rows", "Rows that wait or run.", lambda: self._queue.rows.total)
        watch("queue_bytes", "Bytes that wait or run.", lambda: self._queue.bytes.total)
        watch("dropped_log_lines", "Lines lost to a full log.", lambda: self._log.dropped)
        self._unmanaged: tuple[asyncio.Task[None], asyncio.Event] | None = None
        self.store: Store | None = None
        if settings.store:
            from viewfuse_service.store import store  # SQLAlchemy is slow to load, and large.

            self.store = store.Store(settings, self._versions)
            self.metrics.add(self.store)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """The app's lifespan: load the models, follow their folder, and at the end free it all."""
        settings = self.settings
        async with AsyncExitStack() as stack:
            stack.enter_context(self._log)
            stack.callback(self._unload)
            workers = Workers()
            stack.callback(workers.close)
            answers = self._budget(_DOWNLOAD_SILENCE_SECONDS)
            shared = Resources(settings, self._queue, RefusalPace(), answers, workers)
            self.explanations = ExplanationQueue(shared, self.models)
            stack.callback(self.explanations.close)
            load = partial(_load, shared, self.store)
            registry = Registry(settings.path, self.models, load, self.metrics.count_reload)
            await asyncio.to_thread(registry.start)
            if self.store:
                await stack.enter_async_context(self.store.running())
            if settings.reload_seconds:
                stack.callback(asyncio.create_task(registry.follow(settings.reload_seconds)).cancel)
            if settings.drift_rows:
                stack.callback(asyncio.create_task(self._follow_drift()).cancel)
            self.started = True
            yield

    async def start_unmanaged(self) -> None:
        """Run the lifespan until the event loop ends, since nothing runs that of a mounted app."""

        async def run(settled: asyncio.Event) -> None:
            try:
                async with self.running():
                    settled.set()
                    await asyncio.Future()
            except Exception as error:
                logger.error("the models were not loaded: %s", error)
            finally:
                self._unmanaged = None
                settled.set()

        if self._unmanaged is None:
            settled = asyncio.Event()
            self._unmanaged = asyncio.create_task(run(settled)), settled
        await self._unmanaged[1].wait()

    @property
    def ready(self) -> bool:
        return bool(self.models) and not (self.draining or self._device_lost())

    def require_live(self) -> None:
        if self._device_lost():
            raise RequestError(
                "the GPU has failed for good: restart the server", code="device_lost"
            )

    def require_ready(self) -> None:
        self.require_live()
        if not self.ready:
            reason = "the server is stopping" if self.draining else "no model is loaded"
            raise RequestError(f"not ready: {reason}", code="not_ready")

    def find(self, name: str, version: str | None = None) -> ServedModel:
        model = self.models.get(name)
        if model is None:
            served = ", ".join(sorted(self.models)[:_MODELS_LISTED]) or "none"
            raise RequestError(
                f"unknown model {quoted(name)}: this server has {served}", code="unknown_model"
            )
        if version is not None and version != model.predictor.version:
            raise RequestError(
                f"model {quoted(name)} is at version {model.predictor.version}, "
                f"not {quoted(version)}",
                code="unknown_model",
            )
        return model

    async def _follow_drift(self) -> None:
        """Keep each model's metric up to date, whether or not anyone asks for a report."""
        while True:
            started = perf_counter()
            try:
                for metrics in [model.metrics for model in self.models.values()]:
                    await metrics.drift_report()
            except Exception:
                logger.exception("the drift check failed")
            rest = _DRIFT_REST * (perf_counter() - started)
            await asyncio.sleep(min(max(rest, _DRIFT_SECONDS[0]), _DRIFT_SECONDS[1]))

    def _versions(self) -> dict[str, str]:
        return {name: model.predictor.version for name, model in self.models.items()}

    def _device_lost(self) -> bool:
        return any(model.predictor.device_lost for model in self.models.values())

    def _budget(self, silence: float) -> TransferBudget:
        shares = Shares(self.settings.queue_bytes, self.models)
        return TransferBudget(shares, timeout=self.settings.client_timeout, silence=silence)

    def _unload(self) -> None:
        self.started = False
        while self.models:
            self.models.popitem()[1].batcher.close()


def _load(shared: Resources, store: "Store | None", name: str, folder: Path) -> ServedModel:
    if not name.isprintable():
        raise ArtifactError(f"the folder {name!r} cannot name a model: rename it")
    settings = shared.settings
    predictor = Predictor.load(
        folder, device=settings.device, threads=settings.threads, gpu_bytes=settings.gpu_bytes
    )
    _ = predictor.explainer  # It is made here, since a wide model's would hold up the event loop.
    model = ServedModel(name, predictor, shared)
    model.capture = store.capture(name, predictor.manifest) if store else None
    return model

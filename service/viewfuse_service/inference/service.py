"""The served models, and the way of a prediction request through one of them."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from viewfuse import Predictor
from viewfuse.errors import ArtifactError
from viewfuse_service.buffers import SMALL_BODY
from viewfuse_service.errors import RequestError, error_response, quoted, refusal
from viewfuse_service.inference.batcher import Capacity
from viewfuse_service.inference.model import ServedModel
from viewfuse_service.inference.registry import Registry
from viewfuse_service.response import Response
from viewfuse_service.settings import ServerSettings
from viewfuse_service.telemetry.metrics import ServerMetrics

T = TypeVar("T")

_FEW_ROWS = 64


class Service:
    """Small requests are decoded and encoded on the event loop, and all others in threads."""

    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings
        self.draining = False
        self.capacity = Capacity(settings.queue_rows, settings.queue_bytes)
        # Bodies that wait for a thread have a bound of their own, or they would crowd out the rows
        # that are ready to run. Each counts as one row.
        self._undecoded = Capacity(settings.queue_rows, settings.queue_bytes)
        self.metrics = ServerMetrics(
            lambda: [model.metrics for model in self.registry.models.values()]
        )
        self.registry: Registry = Registry(
            settings.path, self._load, lambda result: self.metrics.reloads.labels(result).inc()
        )
        self.metrics.watch("ready", "1 while the server wants requests.", lambda: self.ready)
        self.metrics.watch("queue_rows", "Rows that wait or run.", lambda: self.capacity.rows)
        self.metrics.watch("queue_bytes", "Bytes that wait or run.", lambda: self.capacity.bytes)
        self._threads = ThreadPoolExecutor(2, thread_name_prefix="codec")

    @property
    def ready(self) -> bool:
        return bool(self.registry.models) and not self.draining

    def require_ready(self) -> None:
        if not self.ready:
            reason = "the server is stopping" if self.draining else "no model is loaded"
            raise RequestError(f"not ready: {reason}", code="not_ready")

    def find(self, name: str, version: str | None = None) -> ServedModel:
        model = self.registry.models.get(name)
        if model is None:
            served = ", ".join(sorted(self.registry.models)[:20]) or "none"
            raise RequestError(
                f"unknown model {quoted(name)}: this server has {served}", code="unknown_model"
            )
        if version not in (None, model.predictor.version):
            raise RequestError(
                f"model {quoted(name)} is at version {model.predictor.version}, "
                f"not {quoted(version or '')}",
                code="unknown_model",
            )
        return model

    def screen(self, headers: dict[bytes, bytes]) -> Response | None:
        """The refusal of a prediction request, where its head is enough to tell."""
        if headers.get(b"content-encoding", b"identity").lower() != b"identity":
            return refusal("unsupported_encoding", "compressed bodies are not accepted")
        try:
            self.capacity.check(1, 1)
        except RequestError as error:
            return error_response(error)
        return None

    async def predict(self, name: str, body: bytes) -> Response:
        model = self.find(name)
        small = len(body) <= SMALL_BODY
        if not small or (batch := model.instances.read_plain(body)) is None:
            batch = await self._decode(small and model.instances.plain, model.instances.read, body)
        outputs = await model.batcher.submit(batch)
        if len(batch) <= _FEW_ROWS:
            return model.records.write(outputs, batch.present)
        return await self._call(False, model.records.write, outputs, batch.present)

    async def infer(
        self, name: str, version: str | None, body: bytes, header_length: bytes | None
    ) -> Response:
        model = self.find(name, version)
        light = model.instances.plain and model.inputs.is_light(body, header_length)
        request, batch = await self._decode(light, model.inputs.read, body, header_length)
        wanted = model.outputs.choose(request)
        outputs = await model.batcher.submit(batch)
        light = len(batch) <= (4 * _FEW_ROWS if all(wanted.values()) else _FEW_ROWS)
        return await self._call(light, model.outputs.write, outputs, wanted, request.id)

    async def _call(self, light: bool, function: Callable[..., T], *arguments: Any) -> T:
        if light:
            return function(*arguments)
        return await asyncio.wrap_future(self._threads.submit(function, *arguments))

    async def _decode(self, light: bool, read: Callable[..., T], body: bytes, *more: Any) -> T:
        def checked() -> T:
            self.capacity.check(1, 1)  # The queue may have filled while the body arrived or waited.
            return read(body, *more)

        self._undecoded.check(1, len(body))
        self._undecoded.add(1, len(body))
        try:
            return await self._call(light, checked)
        finally:
            self._undecoded.add(-1, -len(body))

    def _load(self, name: str, folder: Path) -> ServedModel:
        if not name.isprintable():
            raise ArtifactError(f"the folder {name!r} cannot name a model: rename it")
        predictor = Predictor.load(
            folder, device=self.settings.device, threads=self.settings.threads
        )
        return ServedModel(name, predictor, self.settings, self.capacity)

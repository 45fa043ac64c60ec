"""Start the server, and stop it without losing a request."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any, cast

import uvicorn

from viewfuse_service.access import ApiKey, tls_context
from viewfuse_service.app import create_app
from viewfuse_service.connection import Connection
from viewfuse_service.gateway import Gateway
from viewfuse_service.inference.service import Service
from viewfuse_service.listener import accepting_in_bulk, bind, empty_backlog, explained, url_of
from viewfuse_service.settings import ServerSettings
from viewfuse_service.telemetry.logs import JsonLog

FINISH_SECONDS = 30
"""How long accepted requests may take once the listener has closed."""

logger = logging.getLogger("viewfuse")


def check_port(host: str, port: int) -> None:
    """Raise the error that `run` would, if it could not listen there."""
    with explained(host, port), bind(host, port) as listener:
        listener.listen()


def run(settings: ServerSettings, on_ready: Callable[[str], None] | None = None) -> None:
    """Serve until SIGTERM or Ctrl+C. `on_ready` gets the base URL once a model can answer."""
    key, tls = ApiKey(settings), tls_context(settings)
    with explained(settings.host, settings.port):
        listener = bind(settings.host, settings.port)
    with listener, JsonLog() as log:
        service = Service(settings)
        service.metrics.watch("dropped_log_lines", "Lines lost to a full log.", lambda: log.dropped)
        service.registry.start()
        app = create_app(service)
        config = uvicorn.Config(
            app,
            http=cast(Any, partial(Connection, Gateway(service, app, key, log))),
            ws="none",
            lifespan="off",
            log_config=None,
            timeout_graceful_shutdown=FINISH_SECONDS,
        )
        config.load()
        config.ssl = tls
        # Until now connections were refused, which sends a proxy on to another replica.
        with explained(settings.host, settings.port):
            listener.listen()
        _tune_process()
        _Server(config, service, listener, on_ready).run([listener])


class _Server(uvicorn.Server):
    """Sleeps until a signal where uvicorn polls, and fails readiness before it stops listening."""

    def __init__(
        self,
        config: uvicorn.Config,
        service: Service,
        listener: socket.socket,
        on_ready: Callable[[str], None] | None,
    ) -> None:
        super().__init__(config)
        self._service, self._listener, self._on_ready = service, listener, on_ready
        self._url = url_of(listener, secure=bool(config.ssl))
        self._wake: Callable[[], object] = lambda: None
        self._drain_seconds = 0.0

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.force_exit = self._service.draining and sig == signal.SIGINT
        self._service.draining = True
        self._drain_seconds = self._service.settings.drain_seconds if sig == signal.SIGTERM else 0
        self._wake()

    async def main_loop(self) -> None:
        protocol = partial(cast(Any, self.config.http), server_state=self.server_state)
        with accepting_in_bulk(self._listener, protocol, self.config.ssl):
            await self._serve_until_drained()
            await empty_backlog(self._listener)

    async def _serve_until_drained(self) -> None:
        signalled = asyncio.Event()
        self._wake = partial(asyncio.get_running_loop().call_soon_threadsafe, signalled.set)
        logger.info("listening", extra={"fields": {"url": self._url}})
        self._announce()
        watcher = asyncio.create_task(self._watch())
        if not self._service.draining:
            await signalled.wait()
        watcher.cancel()
        logger.info("stopping")
        await asyncio.sleep(self._drain_seconds)

    async def _watch(self) -> None:
        while seconds := self._service.settings.reload_seconds:
            await asyncio.sleep(seconds)
            try:
                await self._service.registry.refresh()
            except Exception:
                logger.exception("looking for new artifacts failed")
            self._announce()

    def _announce(self) -> None:
        if self._on_ready and self._service.ready:
            on_ready, self._on_ready = self._on_ready, None
            on_ready(self._url)


def _tune_process() -> None:
    # What exists by now lives for good, and walking it would stall each full collection.
    gc.freeze()
    # A thread that decodes a large body must hand the interpreter back to the loop quickly.
    sys.setswitchinterval(0.001)
    if sys.platform != "win32":
        import resource

        # The usual soft limit of 1,024 files would let that many idle clients shut out the rest.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))

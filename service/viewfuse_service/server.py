"""Run the app under uvicorn, and stop it without losing a request."""

import gc
import logging
import math
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic
from types import FrameType
from typing import Any, cast

import uvicorn

from viewfuse_service.app import bare_app
from viewfuse_service.flow import Turns
from viewfuse_service.inference.service import Service
from viewfuse_service.listener import bind, empty_backlog, explained, tls_context, url_of
from viewfuse_service.middleware.same_site import check_exposure
from viewfuse_service.protocol import BoundedProtocol
from viewfuse_service.settings import ServerSettings

FINISH_SECONDS = 30
"""How long accepted requests may take once the listener has closed."""

_SWITCH_SECONDS = 0.001
"""A thread that decodes a large body must hand the interpreter back to the loop quickly."""
_YOUNG_OBJECTS = 20_000
"""At Python's 700, the objects of the requests in flight are walked again and again."""
_OPEN_FILES = 65536
"""The usual soft limit of 1,024 files would be reached before the cap on connections."""

logger = logging.getLogger("viewfuse")


def check_port(host: str, port: int) -> None:
    """Raise the error that `run` would, if it could not listen there."""
    with explained(host, port), bind(host, port) as listener:
        listener.listen()


def run(settings: ServerSettings, on_ready: Callable[[str], None] | None = None) -> None:
    """Serve until a signal to stop. `on_ready` gets the base URL once a model can answer."""
    service = Service(settings, loggers=("viewfuse", "uvicorn", "asyncio"))
    config = uvicorn.Config(
        bare_app(service),
        http=cast(Any, partial(BoundedProtocol, service, Turns())),
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=FINISH_SECONDS,
    )
    config.load()
    config.ssl = tls_context(settings)
    with explained(settings.host, settings.port):
        listener = bind(settings.host, settings.port)
    with listener:
        check_exposure(settings, listener.getsockname()[0])
        _DrainingServer(config, service, listener, on_ready).run([listener])


class _DrainingServer(uvicorn.Server):
    """Fails readiness, and goes on answering for a while, before it stops listening."""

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
        self._stop_at = math.inf

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        # uvicorn would turn an error of the lifespan into a traceback, so it is entered here.
        async with self._service.running():
            settings = self._service.settings
            # Until now connections were refused, which sends a proxy on to another replica.
            with explained(settings.host, settings.port):
                self._listener.listen()
            _tune_process()
            await super().serve(sockets)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        with super().capture_signals():
            # Under nohup the signal is ignored, and stays so.
            if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
                with suppress(ValueError):  # Only the main thread may handle signals.
                    signal.signal(signal.SIGHUP, self.handle_exit)
            yield

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.force_exit = self._service.draining and sig == signal.SIGINT
        self._service.draining = True
        wait = 0 if sig == signal.SIGINT else self._service.settings.drain_seconds
        self._stop_at = min(self._stop_at, monotonic() + wait)

    async def main_loop(self) -> None:
        logger.info("listening", extra={"fields": {"url": self._url}})
        await super().main_loop()
        logger.info("stopping")
        await empty_backlog(self._listener)

    async def on_tick(self, counter: int) -> bool:
        if self._on_ready and self._service.ready:
            on_ready, self._on_ready = self._on_ready, None
            on_ready(self._url)
        return await super().on_tick(counter) or monotonic() >= self._stop_at


def _tune_process() -> None:
    # What exists by now lives for good, and walking it would stall each full collection.
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    sys.setswitchinterval(_SWITCH_SECONDS)
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))

"""Run the app under uvicorn, and stop it without losing a request."""

import asyncio
import gc
import logging
import math
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from types import FrameType
from typing import Any

import uvicorn

from viewfuse_service.app import bare_app
from viewfuse_service.connection import GuardedConnection
from viewfuse_service.inference.service import Service
from viewfuse_service.listener import accept_waiting, bind, explained, tls_context, url_of
from viewfuse_service.middleware.same_site import check_exposure
from viewfuse_service.settings import ServerSettings

FINISH_SECONDS = 30
"""How long accepted requests may take once the listener has closed."""
IDLE_SECONDS = 75
"""Longer than the 60 seconds after which proxies drop an idle connection, so they close first."""

_LOOK_SECONDS = 0.1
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
    service, tls = (
        Service(settings, loggers=("viewfuse", "uvicorn", "asyncio")),
        tls_context(settings),
    )
    protocol: Any = partial(GuardedConnection, service)
    config = uvicorn.Config(
        bare_app(service),
        http=protocol,
        ws="none",
        lifespan="off",  # uvicorn would turn an error of the lifespan into a traceback.
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=FINISH_SECONDS,
        ssl_context_factory=(lambda *_: tls) if tls else None,
    )
    with explained(settings.host, settings.port):
        listener = bind(settings.host, settings.port)
    with listener, asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        check_exposure(settings, listener.getsockname()[0])
        runner.run(_serve(uvicorn.Server(config), service, listener, on_ready))


async def _serve(
    server: uvicorn.Server,
    service: Service,
    listener: socket.socket,
    on_ready: Callable[[str], None] | None,
) -> None:
    """On a signal, readiness fails, and requests are answered for a while before listening ends."""
    settings, stop_at = service.settings, math.inf

    def stop(number: int, _: FrameType | None) -> None:
        nonlocal stop_at
        server.force_exit = service.draining and number == signal.SIGINT
        service.draining = True
        wait = 0 if number == signal.SIGINT else settings.drain_seconds
        stop_at = min(stop_at, monotonic() + wait)

    async with service.running():
        # Until now connections were refused, which sends a proxy on to another replica.
        with explained(settings.host, settings.port):
            listener.listen()
        _tune_process()
        serving = asyncio.create_task(server.serve([listener.dup()]))
        await asyncio.sleep(0)  # uvicorn has now set its handlers, which these replace.
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            # Under nohup SIGHUP is ignored, and stays so. Only the main thread may set handlers.
            with suppress(AttributeError, ValueError):
                if signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
                    signal.signal(getattr(signal, name), stop)
        url = url_of(listener, secure=settings.tls_cert is not None)
        logger.info("listening", extra={"fields": {"url": url}})
        while not serving.done() and not (server.started and monotonic() >= stop_at):
            if on_ready and service.ready:
                on_ready(url)
                on_ready = None
            await asyncio.sleep(_LOOK_SECONDS)
        logger.info("stopping")
        await _stop_listening(server, listener)
        server.should_exit = True
        await serving
        # After a second Ctrl+C some are left. They end here, while the log is still open.
        for task in (left := list(server.server_state.tasks)):
            task.cancel()
        await asyncio.gather(*left, return_exceptions=True)


async def _stop_listening(server: uvicorn.Server, listener: socket.socket) -> None:
    """Closing resets the connections that only the kernel has accepted, so these are served too.

    A proxy that has sent a POST on such a one would not try another replica.
    """
    for own in server.servers:
        own.close()
    await asyncio.sleep(_LOOK_SECONDS)  # Meanwhile the clients that keep coming all queue up.
    config, loop = server.config, asyncio.get_running_loop()
    protocol: Any = config.http_protocol_class
    make = partial(protocol, config=config, server_state=server.server_state, app_state={})
    handshake: Any = {"ssl": config.ssl, "ssl_handshake_timeout": 1} if config.ssl else {}
    await asyncio.gather(
        *(loop.connect_accepted_socket(make, own, **handshake) for own in accept_waiting(listener)),
        return_exceptions=True,
    )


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

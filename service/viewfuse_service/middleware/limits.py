"""Bound what a client can make the server hold, and stop the work of one that has left."""

import asyncio
from collections.abc import Awaitable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from viewfuse.errors import ViewfuseError
from viewfuse_service.errors import RequestError, error_response, overloaded
from viewfuse_service.inference.budget import SMALL_BODY, Lease
from viewfuse_service.inference.service import Service
from viewfuse_service.middleware.exchange import EXCHANGE, Exchange

_UNWATCHED_SECONDS = 0.025
"""Most requests are answered within this time, and are spared a timer and a second task."""
_PIECE_BYTES = 256 * 1024
"""A large answer is sent in pieces, which shows whether the client is reading."""


class _Supervisor:
    """Cancels one request's task when its client leaves, stalls or runs out of time."""

    reason: RequestError | None = None
    """Why the request was stopped. None if the client left."""
    stopped = False
    has_body = False
    upload: Lease | None = None
    _watched = False
    _watcher: asyncio.Task[None] | asyncio.TimerHandle | None = None

    def __init__(self, receive: Receive, timeout: float) -> None:
        self.task = asyncio.current_task()
        self._receive, self._timeout = receive, timeout

    def watch(self) -> None:
        """Give the client a deadline for its body, or once that is here, notice if it leaves."""
        self._watched = True
        if self.has_body:
            self.unwatch()
            self._watcher = asyncio.create_task(self._stop_when_gone())
        else:
            self.set_deadline()

    def body_arrived(self) -> None:
        self.has_body = True
        if self._watched:
            self.watch()

    def set_deadline(self) -> None:
        self.unwatch()
        late = RequestError(f"the request took over {self._timeout:g} seconds", code="timeout")
        self._watcher = asyncio.get_running_loop().call_later(self._timeout, self.stop, late)

    def unwatch(self) -> None:
        if self._watcher:
            self._watcher.cancel()
            self._watcher = None

    def evict(self) -> None:
        self.stop(overloaded("the request stalled while others waited for its room"))

    def stop(self, reason: RequestError | None) -> None:
        if self.task and not self.stopped:
            self.stopped, self.reason = True, reason
            self.task.cancel()

    async def _stop_when_gone(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.stop(None)


class Limits:
    """Reads each body whole, within the limits, and sends large answers within theirs."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service
        self._max_body = service.settings.max_body_bytes
        self._timeout = service.settings.client_timeout
        self._unwatched: dict[_Supervisor, bool] = {}  # Whether it has outlived a sweep.
        self._sweeping_on: asyncio.AbstractEventLoop | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange: Exchange | None = scope.get(EXCHANGE)
        if exchange is None:
            return await self._app(scope, receive, send)
        supervisor = _Supervisor(receive, self._timeout)
        self._watch_soon(supervisor)
        replayed = answering = False

        async def replay() -> Message:
            nonlocal replayed
            if replayed:  # A streamed answer asks again, and must wait for the client to leave.
                return await receive()
            replayed = True
            body, exchange.body = exchange.body, b""
            return {"type": "http.request", "body": body}

        def send_within_limits(message: Message) -> Awaitable[None]:
            nonlocal answering
            if not answering:
                answering = True
                self._unwatched.pop(supervisor, None)
                supervisor.unwatch()
                if supervisor.upload:
                    exchange.body = b""
                    supervisor.upload.release()
            if exchange.answer_lease and "body" in message:
                return _download(message["body"], exchange.answer_lease, supervisor, send)
            return send(message)

        try:
            if await self._read_body(scope, exchange, supervisor, receive):
                supervisor.body_arrived()
                await self._app(scope, replay, send_within_limits)
            return
        except ViewfuseError as error:
            reason: ViewfuseError | None = error
        except asyncio.CancelledError:
            if not (supervisor.stopped and supervisor.task) or supervisor.task.uncancel():
                raise
            reason = supervisor.reason
        finally:
            self._unwatched.pop(supervisor, None)
            supervisor.unwatch()
            if supervisor.upload:
                supervisor.upload.release()
            if exchange.answer_lease:
                exchange.answer_lease.release()
        if reason and answering:
            exchange.code = reason.code
        elif reason:
            exchange.closing = reason.code in ("bad_http", "timeout", "too_large")
            await exchange.refuse(error_response(reason), scope, receive, send)

    async def _read_body(
        self, scope: Scope, exchange: Exchange, supervisor: _Supervisor, receive: Receive
    ) -> bool:
        """Whether the body arrived, before the client left."""
        length = self._check_head(scope, exchange)
        chunks, size = [], 0
        while True:
            if (length or size) > SMALL_BODY and not supervisor.upload:
                # Until there is room the body stays in the network's buffers, and the time that
                # takes is not the client's.
                self._unwatched.pop(supervisor, None)
                supervisor.unwatch()
                supervisor.upload = await self._service.uploads.lease(
                    exchange.model, length or self._max_body
                )
                supervisor.upload.begin(supervisor.evict)
                supervisor.watch()
            message = await receive()
            if message["type"] != "http.request":
                return False
            chunks.append(message.get("body", b""))
            size += len(chunks[-1])
            if size > self._max_body:
                raise self._too_large()
            if not message.get("more_body"):
                break
            if supervisor.upload:
                supervisor.upload.advance(size / length if length else 1)
        if supervisor.upload:
            supervisor.upload.evict = None
            supervisor.upload.resize(size)
        exchange.body = b"".join(chunks)
        return True

    def _check_head(self, scope: Scope, exchange: Exchange) -> int:
        """Refuse now what the body would make no difference to. Gives its length, or 0."""
        headers = exchange.headers
        if b"host" not in headers and scope["http_version"] == "1.1":
            raise RequestError("expected a Host header", code="bad_http")
        length = int(headers.get(b"content-length", 0))
        if length > self._max_body:
            raise self._too_large()
        if exchange.route and scope["method"] == "POST":
            if headers.get(b"content-encoding", b"identity").lower() != b"identity":
                raise RequestError(
                    "compressed bodies are not accepted", code="unsupported_encoding"
                )
            self._service.find(exchange.model)
        else:
            exchange.model = ""
        return length

    def _too_large(self) -> RequestError:
        text = f"the body is over the limit of {self._max_body:,} bytes"
        return RequestError(text, code="too_large")

    def _watch_soon(self, supervisor: _Supervisor) -> None:
        self._unwatched[supervisor] = False
        loop = supervisor.task and supervisor.task.get_loop()
        if loop and self._sweeping_on is not loop:
            self._sweeping_on = loop
            loop.call_later(_UNWATCHED_SECONDS, self._sweep, loop)

    def _sweep(self, loop: asyncio.AbstractEventLoop) -> None:
        for supervisor, old in self._unwatched.items():
            if old:
                supervisor.watch()
        self._unwatched = {young: True for young, old in self._unwatched.items() if not old}
        if self._unwatched:
            loop.call_later(_UNWATCHED_SECONDS, self._sweep, loop)
        else:
            self._sweeping_on = None


async def _download(body: bytes, lease: Lease, supervisor: _Supervisor, send: Send) -> None:
    lease.resize(len(body))
    lease.begin(supervisor.evict)
    supervisor.set_deadline()
    for start in range(0, len(body), _PIECE_BYTES):
        end = start + _PIECE_BYTES
        piece = {
            "type": "http.response.body",
            "body": body[start:end],
            "more_body": end < len(body),
        }
        await send(piece)
        lease.advance(end / len(body))

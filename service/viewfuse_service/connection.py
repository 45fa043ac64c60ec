"""HTTP/1.1 for uvicorn, on httptools' parser.

uvicorn's own protocol sets no deadline on a request and no bound on buffered bytes, and it
streams each body through ASGI messages. This one hands over whole requests.
"""

import asyncio
from collections import deque
from http import HTTPStatus
from time import perf_counter
from typing import Any, cast
from urllib.parse import unquote

import httptools
from uvicorn.server import ServerState

from viewfuse_service.buffers import SMALL_BODY
from viewfuse_service.errors import refusal
from viewfuse_service.gateway import Gateway, Request
from viewfuse_service.response import Response

MAX_HEADER_BYTES = 64 * 1024
IDLE_SECONDS = 75.0
"""Longer than the 60 seconds after which proxies drop an idle connection, so they close first."""

_LAST_CALL_SECONDS = 1.0
_STATUS_LINES = {s.value: f"HTTP/1.1 {s.value} {s.phrase}\r\n".encode() for s in HTTPStatus}
_HEAD = b"%b%bcontent-length: %d\r\nx-request-id: %b\r\ndate: %b\r\nconnection: %b\r\n\r\n"
_OVERLOADED = refusal("overloaded", "the server holds too many request bodies: try again")


class Connection(asyncio.Protocol):
    """Reads requests, and answers them one at a time, in order."""

    def __init__(self, gateway: Gateway, *, server_state: ServerState, **_: Any) -> None:
        self._gateway = gateway
        self._state = server_state
        self._timeout = gateway.settings.client_timeout
        self._loop = asyncio.get_running_loop()
        self._parser: Any = httptools.HttpRequestParser(self)
        self._url = b""
        self._headers: dict[bytes, bytes] = {}
        self._arriving: Request | None = None
        self._chunks: list[bytes] = []
        self._size = 0
        self._framing = 0  # Bytes read since the last that were body.
        self._between_requests = False
        self._ready: deque[Request] = deque()
        self._task: asyncio.Task[None] | None = None
        self._unread = False  # Whether the client is behind with reading its answers.
        self._ended = False  # Whether no further request will be read.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._state.connections.add(cast(Any, self))
        self._deadline = self._loop.time() + self._timeout
        self._timer = self._loop.call_later(self._timeout, self._check_deadline)

    def connection_lost(self, exc: Exception | None) -> None:
        self._state.connections.discard(cast(Any, self))
        self._gateway.buffers.release(self)
        self._timer.cancel()
        self._parser, self._chunks = None, []
        if self._task:
            self._task.cancel()

    def data_received(self, data: bytes) -> None:
        if self._ended:
            return
        self._framing += len(data)
        while data:
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._without_upgrade(data[upgrade.args[0] :])
            except httptools.HttpParserError:
                self._end_with(refusal("bad_http", "the request is not valid HTTP/1.1"))
                break
        if self._framing > MAX_HEADER_BYTES:
            self._end_with(refusal("headers_too_large", "the headers are over 64 KiB"))

    def pause_writing(self) -> None:
        self._unread = True
        self._gateway.buffers.hold(self, self._transport.get_write_buffer_size())

    def resume_writing(self) -> None:
        self._unread = False
        self._carry_on()

    def on_message_begin(self) -> None:
        self._url, self._headers, self._size = b"", {}, 0
        self._between_requests = False
        self._deadline = self._loop.time() + self._timeout

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._arriving is None:  # Otherwise it is a trailer.
            self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        parser, headers = self._parser, self._headers
        if self._ended or parser.should_upgrade():
            return
        self._framing = 0
        url = httptools.parse_url(self._url)
        path = unquote((url.path or b"/").decode(errors="replace"))
        request = Request(parser.get_method().decode(), path, url.query or b"", headers)
        request.keep_alive = parser.should_keep_alive()
        self._gateway.receive(request)
        self._arriving = request
        if int(headers.get(b"content-length", 0)) > self._gateway.settings.max_body_bytes:
            self._end_with(request.refusal or self._gateway.too_large)
        elif b"expect" in headers and request.refusal:
            self._end_with(request.refusal)
        elif b"expect" in headers:
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, body: bytes) -> None:
        request = self._arriving
        if request is None:
            return
        self._framing = 0
        self._size += len(body)
        if self._size > self._gateway.settings.max_body_bytes:
            self._end_with(request.refusal or self._gateway.too_large)
        elif request.refusal is None:
            self._chunks.append(body)
            if self._size > SMALL_BODY and not self._gateway.buffers.hold(self, self._size):
                self.give_way()

    def on_message_complete(self) -> None:
        request, self._arriving = self._arriving, None
        if request is None:
            return
        request.body, self._chunks = b"".join(self._chunks), []
        self._between_requests = True
        self._ended = not request.keep_alive
        self._enqueue(request)

    def shutdown(self) -> None:
        """uvicorn calls this when it stops listening. A request on its way is still answered."""
        self._timer.cancel()
        self._timer = self._loop.call_later(_LAST_CALL_SECONDS, self._close_if_idle)
        if self._between_requests:
            self._close_if_idle()

    def waits_for_client(self) -> bool:
        return self._task is None

    def give_way(self) -> None:
        """Free this connection's large buffer. The rest of a body is read and thrown away."""
        self._gateway.buffers.release(self)
        if self._arriving and not self._unread:
            self._arriving.refusal, self._chunks = _OVERLOADED, []
        else:
            self._transport.abort()

    def _enqueue(self, request: Request) -> None:
        self._ready.append(request)
        if self._task or self._unread:
            self._transport.pause_reading()
        else:
            self._carry_on()

    def _carry_on(self) -> None:
        if self._task or self._unread or self._transport.is_closing():
            return
        if self._ready:
            self._task = self._loop.create_task(self._answer(self._ready.popleft()))
            return
        if not self._chunks:
            self._gateway.buffers.release(self)
        if self._between_requests:
            self._deadline = self._loop.time() + max(IDLE_SECONDS, self._timeout)
        self._transport.resume_reading()

    async def _answer(self, request: Request) -> None:
        try:
            response = request.refusal or await self._gateway.respond(request)
        except asyncio.CancelledError:
            self._gateway.record(request, Response(499, b"", code="client_left"))
            self._transport.abort()
            return
        stay = request.keep_alive and not self._gateway.service.draining
        self._task = None
        self._deadline = self._loop.time() + self._timeout
        self._gateway.buffers.release(self)
        self._write(request, response, stay)
        self._gateway.record(request, response)
        if stay:
            self._carry_on()
        elif self._between_requests:
            self._transport.close()
        else:
            # Closing with bytes unread resets the connection, and the client loses the answer.
            self._ended = True
            self._transport.resume_reading()
            if self._transport.can_write_eof():
                self._transport.write_eof()

    def _write(self, request: Request, response: Response, stay: bool) -> None:
        head = _HEAD % (
            _STATUS_LINES[response.status],
            b"".join(b"%b: %b\r\n" % pair for pair in response.headers),
            len(response.body),
            request.id.encode(),
            self._gateway.date(),
            b"keep-alive" if stay else b"close",
        )
        if not self._transport.is_closing():
            self._transport.writelines(
                [head] if request.method == "HEAD" else [head, response.body]
            )

    def _end_with(self, response: Response) -> None:
        """Answer the request that is arriving without waiting for its end, and read no more."""
        if self._ended:
            return
        request = self._arriving or Request("", "", id=self._gateway.new_id())
        request.started = request.started or perf_counter()
        request.refusal, request.keep_alive = response, False
        self._arriving, self._chunks, self._ended = None, [], True
        self._enqueue(request)

    def _without_upgrade(self, rest: bytes) -> bytes:
        """The request again without the offer of HTTP/2, which Java makes and stops the parser."""
        if self._headers.pop(b"upgrade", None) is None:
            self._end_with(refusal("bad_http", "this server is no proxy"))
            return b""
        start = b"%b %b HTTP/1.1" % (self._parser.get_method(), self._url)
        lines = [start, *(b"%b: %b" % header for header in self._headers.items()), b"", rest]
        self._parser = httptools.HttpRequestParser(self)
        return b"\r\n".join(lines)

    def _check_deadline(self) -> None:
        # One timer that looks again costs less than a new timer for each request.
        left = self._timeout if self._task else self._deadline - self._loop.time()
        if left > 0:
            self._timer = self._loop.call_later(min(left, self._timeout), self._check_deadline)
        elif self._arriving and not self._unread:
            self._end_with(refusal("timeout", f"the request took over {self._timeout:g} seconds"))
            self._timer = self._loop.call_later(_LAST_CALL_SECONDS, self._transport.abort)
        else:
            self._transport.abort()

    def _close_if_idle(self) -> None:
        if not (self._task or self._arriving or self._ready):
            self._transport.close()

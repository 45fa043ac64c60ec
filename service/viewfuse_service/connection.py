"""Guard a connection against a slow or endless head, which an ASGI app never gets to see.

uvicorn has no setting for this. So this one class extends its protocol, and pyproject.toml pins
uvicorn to the versions that it is tested with.
"""

import asyncio
from collections import deque
from http import HTTPStatus
from time import monotonic
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from viewfuse_service.errors import refusal
from viewfuse_service.inference.service import Service
from viewfuse_service.middleware.exchange import LINGER_SECONDS
from viewfuse_service.response import Response
from viewfuse_service.telemetry.requests import PROBES

MAX_HEADER_BYTES, MAX_HEADERS = 64 * 1024, 256
MAX_PIPELINED = 16

_LARGE = refusal("headers_too_large", f"the headers are over 64 KiB, or more than {MAX_HEADERS}")
_CROWDED = refusal("overloaded", "the server has too many connections: try again")
_PROBES = tuple(path.encode() for path in PROBES)


class _StopParsing(Exception):
    """The only way for a callback to stop the parser."""


class GuardedConnection(HttpToolsProtocol):
    def __init__(self, service: Service, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._service, self._timeout = service, service.settings.client_timeout
        self._heard = self._since = monotonic()  # The last bytes, and the start of the wait.
        self._framing = 0  # Bytes read since the last that were body.
        self._in_head = self._ended = False
        self._refusal: Response | None = None
        self._earlier: deque[Any] = deque(maxlen=MAX_PIPELINED)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._surplus = not self._make_room()
        super().connection_made(transport)
        self._timer = self.loop.call_later(self._timeout, self._check_deadline)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        for cycle in self._earlier:  # uvicorn tells only the latest request.
            cycle.disconnected = True
            cycle.message_event.set()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._ended:
            return
        self._heard, self._framing = monotonic(), self._framing + len(data)
        self._unset_keepalive_if_required()
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._pass_over_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self._refuse(refusal("bad_http", "the request is not valid HTTP/1.1"))
        if self._framing > MAX_HEADER_BYTES or len(self.headers or ()) > MAX_HEADERS:
            self._refuse(_LARGE)

    def on_message_begin(self) -> None:
        if len(self.pipeline) >= MAX_PIPELINED:
            self._refuse(refusal("overloaded", f"over {MAX_PIPELINED} requests are pipelined"))
            raise _StopParsing
        self._in_head, self._since = True, self._heard
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        if len(self.headers) > MAX_HEADERS or (
            self._framing > MAX_HEADER_BYTES
            and len(self.url) + sum(len(n) + len(v) + 4 for n, v in self.headers) > MAX_HEADER_BYTES
        ):
            self._refuse(_LARGE)
        elif self._surplus and not self.url.startswith(_PROBES):
            self._refuse(_CROWDED)
        if self._ended:
            raise _StopParsing
        if self.cycle and not self.cycle.response_complete:
            self._earlier.append(self.cycle)
        super().on_headers_complete()
        self._in_head, self._framing, self.headers = False, 0, []  # Trailers land in this list.
        self.cycle.keep_alive &= not self._surplus

    def on_body(self, body: bytes) -> None:
        self._framing = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._in_head:
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._since = monotonic()
        if self._refusal and not self.pipeline:
            self._send(self._refusal)
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._since = monotonic()
        super().pause_writing()

    def shutdown(self) -> None:
        """The listener has closed. A request that is on its way is still answered."""
        if self.cycle and not self._in_head:
            super().shutdown()
        else:
            self.loop.call_later(LINGER_SECONDS, super().shutdown)
        self._abort_once_closed()

    def _abort_once_closed(self) -> None:
        """Closing TLS waits for the client's farewell, which an idle one never sends."""
        done = self.transport.is_closing() and not self.transport.get_write_buffer_size()
        self.loop.call_later(
            LINGER_SECONDS, self.transport.abort if done else self._abort_once_closed
        )

    def _pass_over_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2, at which the parser stops and would lose the body."""
        kept = [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        if len(kept) == len(self.headers):
            return self._refuse(refusal("bad_http", "this server is no proxy"))
        start = b"%b %b HTTP/1.1" % (self.parser.get_method(), self.url)
        self.parser, self._framing = httptools.HttpRequestParser(self), 0
        self.data_received(b"\r\n".join([start, *kept, b"", rest]))

    def _refuse(self, response: Response) -> None:
        """Answer the request that is arriving, after any earlier ones, and parse no more."""
        if self._ended:
            return
        self._ended, self.headers, cycle = True, [], self.cycle
        if not cycle or cycle.response_complete:
            self._send(response)
        elif self._in_head or not cycle.more_body:
            self._refusal = response
        elif cycle.response_started or self.pipeline:
            self.transport.abort()
        else:
            cycle.disconnected = True
            cycle.message_event.set()
            self._send(response)

    def _send(self, response: Response) -> None:
        if self.transport.is_closing():
            return
        status, requests = HTTPStatus(response.status), self._service.requests
        requests.record(
            request_id := requests.identify(), "", "", "other", status.value, response.code, 0
        )
        headers = [
            *response.start()["headers"],
            (b"x-request-id", request_id),
            (b"connection", b"close"),
        ]
        start = f"HTTP/1.1 {status.value} {status.phrase}".encode()
        self.transport.write(
            b"\r\n".join([start, *(b"%b: %b" % h for h in headers), b"", response.body])
        )
        # Closing with bytes unread resets the connection, and the client loses the answer.
        self.flow.resume_reading()
        if self.transport.can_write_eof():
            self.transport.write_eof()
        self.loop.call_later(LINGER_SECONDS, self.transport.abort)

    def _make_room(self) -> bool:
        """At the cap, close the connection whose client has been silent for longest, if any is."""
        others = cast(set[GuardedConnection], self.connections)
        if len(others) < self._service.settings.max_connections:
            return True
        if waiting := [other for other in others if other._waits_for_client()]:
            others.discard(quietest := min(waiting, key=lambda other: other._heard))
            quietest.transport.abort()
        return bool(waiting)

    def _waits_for_client(self) -> bool:
        if self.flow.read_paused or self.transport.get_write_buffer_size():
            return False
        return not self.cycle or self.cycle.more_body or self.cycle.response_complete

    def _check_deadline(self) -> None:
        """The app has its own deadline for a body, and uvicorn one for an idle connection."""
        cycle, left = self.cycle, self._timeout
        stalled = not cycle or (
            cycle.response_complete
            and (self._in_head or cycle.more_body or not self.timeout_keep_alive_task)
        )
        if stalled or self.transport.get_write_buffer_size():
            left += self._since - monotonic()
        if left > 0:
            self._timer = self.loop.call_later(left, self._check_deadline)
        else:
            self.transport.abort()

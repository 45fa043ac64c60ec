"""uvicorn's HTTP protocol, with the bounds on a connection that an ASGI app cannot set.

It adds a deadline and a size limit for headers, a cap on connections, a bound on pipelining, and
refusals in the service's own format.
"""

import asyncio
from http import HTTPStatus
from time import monotonic
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from viewfuse_service.errors import refusal
from viewfuse_service.flow import Backlog, JoiningTransport, Turns
from viewfuse_service.inference.service import Service
from viewfuse_service.middleware.exchange import LINGER_SECONDS
from viewfuse_service.response import Response
from viewfuse_service.telemetry.requests import PROBES

MAX_HEADER_BYTES = 64 * 1024
MAX_HEADERS = 256
"""Each takes about 100 bytes of memory, however short it is."""
IDLE_SECONDS = 75.0
"""Longer than the 60 seconds after which proxies drop an idle connection, so they close first."""

_LEAST_FEED = 256
"""The parser gets at least this much at once, which can hold only a few requests."""
_PROBES = tuple(path.encode() for path in PROBES)
_NOT_HTTP = refusal("bad_http", "the request is not valid HTTP/1.1")
_LARGE_HEADERS = refusal(
    "headers_too_large", f"the headers are over 64 KiB, or more than {MAX_HEADERS}"
)
_CROWDED = refusal("overloaded", "the server has too many connections: try again")


class BoundedProtocol(HttpToolsProtocol):
    flow: Backlog

    def __init__(self, service: Service, pipelines: Turns, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._service, self._pipelines = service, pipelines
        self._timeout = service.settings.client_timeout
        self._since = self._heard = monotonic()  # When the wait began, and the last bytes came.
        self._framing = 0  # Bytes read since the last that were body.
        self._arriving: str | None = None  # "head" or "body"
        self._refusal: Response | None = None
        self._earlier: list[RequestResponseCycle] = []  # Unanswered, ahead of `self.cycle`.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._surplus = not self._make_room()
        super().connection_made(transport)
        self.flow, self._joining = Backlog(transport), JoiningTransport(transport)
        self._timer = self.loop.call_later(self._timeout, self._check_deadline)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        for cycle in self._earlier:
            _disconnect(cycle)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        """Parse up to one request past the one being answered, and keep the rest as bytes."""
        self._heard = monotonic()
        data, start = self.flow.unparsed + data, 0
        while start < len(data) and not (self.pipeline or self._refusal):
            # Most bodies have no line break, and one byte is found ten times as fast as four.
            end = data.find(b"\n", start + _LEAST_FEED)
            if end > 0:
                end = data.find(b"\n\r\n", end)
            end = end + 3 if end > 0 else len(data)
            self._feed(data[start:end])
            start = end
        self.flow.unparsed = b"" if self._refusal else data[start:]
        if self.flow.unparsed:
            self.flow.pause_reading()

    def pause_writing(self) -> None:
        self._since = monotonic()
        super().pause_writing()

    def on_message_begin(self) -> None:
        self._arriving, self._since = "head", self._heard
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if self._refusal or self.parser.should_upgrade():
            return
        if len(self.headers) > MAX_HEADERS or (
            self._framing > MAX_HEADER_BYTES and self._head_size() > MAX_HEADER_BYTES
        ):
            return self._refuse(_LARGE_HEADERS)
        if self._surplus and not self.url.startswith(_PROBES):
            return self._refuse(_CROWDED)
        if self.cycle and not self.cycle.response_complete:
            self._earlier.append(self.cycle)
        super().on_headers_complete()
        self.cycle.transport = self._joining  # type: ignore[assignment]
        self._arriving, self._framing = "body", 0
        self.headers = []  # Trailers land here, and not among the app's headers.
        if self._surplus:
            self.cycle.keep_alive = False

    def on_body(self, body: bytes) -> None:
        if self._arriving == "body":
            self._framing = 0
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self._arriving == "body":
            self._arriving = None
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._joining.end_response()
        self._since = monotonic()
        if self.pipeline:
            del self._earlier[0]
            self._pipelines.add(self._start_pipelined)
        elif self._refusal:
            self._send_refusal(self._refusal)
        # `_check_deadline` closes an idle connection, which spares uvicorn's timer per request.
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def _start_pipelined(self) -> None:
        super().on_response_complete()
        if not self.transport.is_closing():
            self.data_received(b"")

    def shutdown(self) -> None:
        """The listener has closed. A request that is on its way is still answered."""
        if self.cycle and not self._arriving:
            super().shutdown()
        else:
            self.loop.call_later(LINGER_SECONDS, super().shutdown)

    def _feed(self, data: bytes) -> None:
        self._framing += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._feed_without_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self._refuse(_NOT_HTTP)
        if self._framing > MAX_HEADER_BYTES or len(self.headers or ()) > MAX_HEADERS:
            self._refuse(_LARGE_HEADERS)

    def _feed_without_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2, at which the parser stops and would lose the body."""
        kept = [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        if len(kept) == len(self.headers):
            return self._refuse(refusal("bad_http", "this server is no proxy"))
        start = b"%b %b HTTP/1.1" % (self.parser.get_method(), self.url)
        self.parser, self._framing = httptools.HttpRequestParser(self), 0
        self._feed(b"\r\n".join([start, *kept, b"", rest]))

    def _head_size(self) -> int:
        return len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers)

    def _refuse(self, response: Response) -> None:
        """Answer the request that is arriving, after any earlier ones, and read no more."""
        if self._refusal:
            return
        self._refusal, self.headers = response, []
        arriving, self._arriving = self._arriving, None
        if arriving == "body" and (self.cycle.response_started or self.pipeline):
            self.transport.abort()
        elif arriving == "body":
            _disconnect(self.cycle)
            self._send_refusal(response)
        elif not self.cycle or self.cycle.response_complete:
            self._send_refusal(response)

    def _send_refusal(self, response: Response) -> None:
        if self.transport.is_closing():
            return
        status, requests = HTTPStatus(response.status), self._service.requests
        request_id = requests.identify()
        requests.record(request_id, "", "", "other", status.value, response.code, 0.0)
        headers = [*self.server_state.default_headers, *response.start()["headers"]]
        headers += [(b"x-request-id", request_id), (b"connection", b"close")]
        start = f"HTTP/1.1 {status.value} {status.phrase}".encode()
        lines = [start, *(b"%b: %b" % header for header in headers), b"", response.body]
        self.transport.write(b"\r\n".join(lines))
        # Closing with bytes unread resets the connection, and the client loses the answer.
        self.flow.resume_reading()
        if self.transport.can_write_eof():
            self.transport.write_eof()
        self.loop.call_later(LINGER_SECONDS, self.transport.abort)

    def _make_room(self) -> bool:
        """At the cap, close the connection whose client has been silent for longest, if any is."""
        others = cast(set[BoundedProtocol], self.connections)
        if len(others) < self._service.settings.max_connections:
            return True
        waiting = [other for other in others if other._waits_for_request()]
        if not waiting:
            return False
        quietest = min(waiting, key=lambda other: other._heard)
        others.discard(quietest)
        quietest.transport.abort()
        return True

    def _waits_for_request(self) -> bool:
        if self.flow.read_paused or self.transport.get_write_buffer_size():
            return False
        return self._arriving == "body" or not self.cycle or self.cycle.response_complete

    def _check_deadline(self) -> None:
        # One timer that looks again costs less than a new timer for each request.
        unread = self.transport.get_write_buffer_size()
        if self.cycle and not unread and not self.cycle.response_complete:
            left = self._timeout  # The app has its own deadline for the body.
        else:
            idle = self.cycle and not (self._arriving or unread)
            left = self._since + max(self._timeout, IDLE_SECONDS if idle else 0) - monotonic()
        if left > 0:
            self._timer = self.loop.call_later(min(left, self._timeout), self._check_deadline)
        else:
            self.transport.abort()


def _disconnect(cycle: RequestResponseCycle) -> None:
    cycle.disconnected = True
    cycle.message_event.set()

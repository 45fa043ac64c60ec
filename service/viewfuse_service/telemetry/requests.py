"""Each request's id, log line and count."""

import asyncio
import itertools
import re
import secrets

from viewfuse_service.telemetry.logs import JsonLog
from viewfuse_service.telemetry.metrics import ServerMetrics

PROBES = ("/health", "/v2/health", "/metrics")
"""The paths that machines ask for all day."""

Facts = tuple[bytes, str, str, str, int, str | None, float]
"""The arguments of `RequestRecorder.record`."""

_SAFE_ID = re.compile(rb"[\w.:=/+-]{1,128}")
_LOGGED_PATH_LENGTH = 200


class RequestRecorder:
    def __init__(self, metrics: ServerMetrics, log: JsonLog | None) -> None:
        self._metrics, self._log = metrics, log
        # A random half tells replicas apart, and a count is cheaper than a draw for each request.
        self._ids = itertools.count(secrets.randbits(48) << 48)
        self._pending: list[Facts] = []
        self._due_on: asyncio.AbstractEventLoop | None = None

    def identify(self, given: bytes | None = None) -> bytes:
        """The client's own id if it is safe in a header and a log, or else a new one."""
        return given if given and _SAFE_ID.fullmatch(given) else b"%024x" % next(self._ids)

    def record_soon(self, facts: Facts) -> None:
        """The loop sends its answers first, so no client waits for this, and then records all."""
        self._pending.append(facts)
        if self._due_on is not (loop := asyncio.get_running_loop()):
            self._due_on = loop
            loop.call_soon(self._record_pending)

    def _record_pending(self) -> None:
        pending, self._pending, self._due_on = self._pending, [], None
        for facts in pending:
            self.record(*facts)

    def record(
        self,
        request_id: bytes,
        method: str,
        path: str,
        route: str,
        status: int,
        code: str | None,
        seconds: float,
    ) -> None:
        self._metrics.count_request(route, status, seconds)
        if self._log and not (status == 200 and route.startswith(PROBES)):
            # An error's text and the query are left out: either could hold a client's data.
            self._log.enqueue(
                {
                    "level": "info",
                    "message": "request",
                    "request_id": request_id.decode(),
                    "method": method,
                    "path": path[:_LOGGED_PATH_LENGTH].encode(errors="replace").decode(),
                    "status": status,
                    "code": code,
                    "microseconds": int(seconds * 1e6),
                }
            )

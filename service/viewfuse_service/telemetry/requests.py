"""Each request's id, log line and count."""

import itertools
import re
import secrets

from viewfuse_service.telemetry.logs import JsonLog
from viewfuse_service.telemetry.metrics import ServerMetrics

PROBES = ("/health", "/v2/health", "/metrics")
"""The paths that machines ask for all day."""

_SAFE_ID = re.compile(rb"[\w.:=/+-]{1,128}")
_LOGGED_PATH_LENGTH = 200


class RequestRecorder:
    def __init__(self, metrics: ServerMetrics, log: JsonLog | None) -> None:
        self._metrics, self._log = metrics, log
        # A random half tells replicas apart, and a count is cheaper than a draw for each request.
        self._ids = itertools.count(secrets.randbits(48) << 48)

    def identify(self, given: bytes | None = None) -> bytes:
        """The client's own id if it is safe in a header and a log, or else a new one."""
        return given if given and _SAFE_ID.fullmatch(given) else b"%024x" % next(self._ids)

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

"""What happens to every request: its id, the key, the route, and then a log line and metrics."""

import asyncio
import itertools
import logging
import re
import secrets
import time
from dataclasses import dataclass, field
from email.utils import formatdate
from functools import lru_cache

from starlette.types import ASGIApp, Message

from viewfuse.errors import ViewfuseError
from viewfuse_service.access import ApiKey
from viewfuse_service.buffers import Buffers
from viewfuse_service.errors import error_response, refusal
from viewfuse_service.inference.service import Service
from viewfuse_service.response import Response
from viewfuse_service.telemetry.logs import JsonLog
from viewfuse_service.telemetry.metrics import INFER_ROUTE, PREDICT_ROUTE

_PREDICT = re.compile(r"/v1/models/([^/]+):predict")
_INFER = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer")
_SAFE_ID = re.compile(rb"[\w.:=/+-]{1,128}")
_PROBES = ("/health", "/v2/health", "/metrics")
_UNAUTHORIZED = refusal("unauthorized", "expected the header 'Authorization: Bearer <API key>'")

logger = logging.getLogger("viewfuse")


@dataclass(slots=True, eq=False)
class Request:
    method: str
    path: str
    query: bytes = b""
    headers: dict[bytes, bytes] = field(default_factory=dict)
    """By lower-case name."""
    body: bytes = b""
    id: str = ""
    started: float = 0.0
    keep_alive: bool = True
    route: str = "other"
    """The route's template, which is a bounded label where the path is not."""
    target: re.Match[str] | None = None
    """For a prediction, the model's name and version in the path."""
    refusal: Response | None = None
    """The answer, where it was settled before the body had arrived."""


class Gateway:
    """Sends predictions straight to the service, and all else through the FastAPI app."""

    def __init__(self, service: Service, app: ASGIApp, key: ApiKey, log: JsonLog) -> None:
        self.service = service
        self.settings = service.settings
        self.buffers = Buffers(self.settings.queue_bytes)
        limit = self.settings.max_body_bytes
        self.too_large = refusal("too_large", f"the body is over the limit of {limit:,} bytes")
        self._app, self._key, self._log = app, key, log
        self._ids = itertools.count(secrets.randbits(48) << 48)

    def new_id(self) -> str:
        return f"{next(self._ids):024x}"

    def date(self) -> bytes:
        return _http_date(int(time.time()))

    def receive(self, request: Request) -> None:
        """Look at a request's head, and refuse it now if its body would make no difference."""
        request.started = time.perf_counter()
        given = request.headers.get(b"x-request-id")
        request.id = given.decode() if given and _SAFE_ID.fullmatch(given) else self.new_id()
        if request.method == "POST":
            if target := _PREDICT.fullmatch(request.path):
                request.route, request.target = PREDICT_ROUTE, target
            elif target := _INFER.fullmatch(request.path):
                request.route, request.target = INFER_ROUTE, target
        if not self._key.allows(request.path, request.headers):
            request.refusal = _UNAUTHORIZED
        elif request.target:
            request.refusal = self.service.screen(request.headers)

    async def respond(self, request: Request) -> Response:
        try:
            if request.target is None:
                return await _call_app(self._app, request)
            if request.route == PREDICT_ROUTE:
                return await self.service.predict(request.target[1], request.body)
            name, version = request.target.groups()
            length = request.headers.get(b"inference-header-content-length")
            return await self.service.infer(name, version, request.body, length)
        except ViewfuseError as error:
            response = error_response(error)
            if response.status == 500:
                logger.error("%s", error, extra={"fields": {"request_id": request.id}})
            return response
        except Exception:
            logger.exception("the request failed", extra={"fields": {"request_id": request.id}})
            return refusal("server_fault", "the server failed: its log has this request's id")

    def record(self, request: Request, response: Response) -> None:
        seconds = time.perf_counter() - request.started
        self.service.metrics.count_request(request.route, response.status, seconds)
        routine = response.status == 200 and request.route.startswith(_PROBES)
        if self.settings.access_log and not routine:
            # An error's text and the query are left out: either could hold a client's data.
            self._log.enqueue(
                {
                    "level": "info",
                    "message": "request",
                    "request_id": request.id,
                    "method": request.method,
                    "path": request.path[:200],
                    "status": response.status,
                    "code": response.code,
                    "microseconds": int(seconds * 1e6),
                }
            )


async def _call_app(app: ASGIApp, request: Request) -> Response:
    sent: list[Message] = []
    incoming = [{"type": "http.request", "body": request.body}]

    async def receive() -> Message:
        # A client that leaves cancels the task, so there is never a second message.
        return incoming.pop() if incoming else await asyncio.Future()

    async def send(message: Message) -> None:
        sent.append(message)

    scope: Message = {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "http_version": "1.1",
        "method": "GET" if request.method == "HEAD" else request.method,
        "path": request.path,
        "root_path": "",
        "query_string": request.query,
        "headers": list(request.headers.items()),
    }
    await app(scope, receive, send)
    request.route = getattr(scope.get("route"), "path", "other")
    start, *parts = sent
    headers = [pair for pair in start.get("headers", ()) if pair[0] != b"content-length"]
    return Response(
        start["status"],
        b"".join(part.get("body", b"") for part in parts),
        tuple(headers),
    )


@lru_cache(maxsize=1)
def _http_date(second: int) -> bytes:
    return formatdate(second, usegmt=True).encode()

"""What the middleware knows of one request, and shares through the ASGI scope."""

import asyncio
import re
from contextlib import suppress
from time import perf_counter

from starlette.types import Receive, Scope, Send

from viewfuse_service.inference.budget import Lease
from viewfuse_service.response import Response
from viewfuse_service.telemetry.metrics import (
    EXPLAIN_ROUTE,
    INFER_ROUTE,
    PARSE_ROUTE,
    PREDICT_ROUTE,
)

EXCHANGE = "viewfuse.exchange"
"""The key in the scope."""
LINGER_SECONDS = 1.0
"""How long a refused client may be silent before its connection is closed."""

_LONGEST_LINGER_SECONDS = 10.0
_MODEL_ROUTES = {
    PREDICT_ROUTE: re.compile(r"/v1/models/([^/]+):predict()"),
    INFER_ROUTE: re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer"),
    PARSE_ROUTE: re.compile(r"/v1/models/([^/]+):parse()"),
    EXPLAIN_ROUTE: re.compile(r"/v1/models/([^/]+):explain()"),
}


class Exchange:
    id = b""
    route: str | None = None
    """The template of the route, if it is one that runs a model."""
    model = ""
    version: str | None = None
    body = b""
    code: str | None = None
    """An error's code, for the log."""
    closing = False
    """Whether the answer ends the connection."""
    answer_lease: Lease | None = None
    """The room that a large answer takes until the client has read it."""

    def __init__(self, scope: Scope) -> None:
        self.started = perf_counter()
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.path = path = _own_path(scope) if scope.get("root_path") else scope["path"]
        for route, pattern in _MODEL_ROUTES.items():
            if found := pattern.fullmatch(path):
                self.route, self.model, self.version = route, found[1], found[2] or None
                break

    async def answer(self, response: Response, send: Send) -> None:
        self.code = response.code
        await send(response.start())
        await send({"type": "http.response.body", "body": response.body})

    async def refuse(self, response: Response, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer before the body has been read."""
        self.closing |= (
            b"expect" in self.headers  # The body that the client announced will never come.
            or b"close" in self.headers.get(b"connection", b"").lower()
            or scope["http_version"] == "1.0"
        )
        if not self.closing:
            return await self.answer(response, send)
        # Closing with bytes unread resets the connection, and the client loses the answer.
        self.code = response.code
        await send(response.start())
        await send({"type": "http.response.body", "body": response.body, "more_body": True})
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_LINGER_SECONDS):
                while (await asyncio.wait_for(receive(), LINGER_SECONDS)).get("more_body"):
                    pass
        await send({"type": "http.response.body"})


def _own_path(scope: Scope) -> str:
    """The path without the prefix under which the app is mounted, just as the router sees it."""
    path: str = scope["path"]
    rest = path.removeprefix(scope["root_path"])
    return rest if rest[:1] in ("", "/") else path

"""Requests and responses, and the one place where errors become HTTP."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from viewfuse.errors import InputError, ViewfuseError

JSON = b"content-type: application/json\r\n"


class Response(NamedTuple):
    status: int
    body: bytes
    headers: bytes = JSON
    """Whole header lines. The connection adds the length, the date and the request id."""
    code: str | None = None
    """An error's code, for the log."""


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


class RequestError(ViewfuseError):
    """A request that is refused for a reason other than the content of its rows."""


_STATUS = {
    "bad_http": 400,
    "bad_json": 400,
    "bad_binary": 400,
    "too_deep": 400,
    "unsupported_encoding": 400,
    "unauthorized": 401,
    "not_found": 404,
    "unknown_model": 404,
    "method_not_allowed": 405,
    "timeout": 408,
    "too_large": 413,
    "too_many_rows": 413,
    "headers_too_large": 431,
    "not_ready": 503,
    "overloaded": 503,
}
_HEADERS = {401: b"www-authenticate: Bearer\r\n", 503: b"retry-after: 1\r\n"}


def error_response(error: ViewfuseError) -> Response:
    status = _STATUS.get(error.code, 422 if isinstance(error, InputError) else 500)
    # A name in the message can hold a lone surrogate, which JSON encoders refuse.
    text = str(error).encode(errors="replace").decode()
    body = orjson.dumps({"error": text, "code": error.code})
    return Response(status, body, JSON + _HEADERS.get(status, b""), error.code)


def refusal(code: str, message: str) -> Response:
    return error_response(RequestError(message, code=code))


def quoted(name: str) -> str:
    """A name that a client chose, cut to a length that is safe to send back."""
    return repr(name[:60])

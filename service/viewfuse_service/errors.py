"""The service's errors, and the one place where any error becomes HTTP.

An error names the place, and never repeats a value from the request.
"""

import traceback
from collections.abc import Iterable, Mapping

import numpy as np
from msgspec.json import encode
from pydantic import ValidationError

from viewfuse.batch import Array
from viewfuse.errors import DeviceError, InputError, ViewfuseError
from viewfuse_service.response import JSON, Response

_NAME_LENGTH = 60
"""Enough to recognise a name, and too little to fill an answer with a client's text."""
_JSON_TYPES = {
    bool: "a boolean",
    str: "a string",
    list: "a list",
    dict: "an object",
    type(None): "null",
}


class RequestError(ViewfuseError):
    """A request that is refused for a reason other than the content of its rows."""


_STATUS = {
    "bad_http": 400,
    "bad_json": 400,
    "bad_binary": 400,
    "too_deep": 400,
    "bad_query": 400,
    "unauthorized": 401,
    "cross_site": 403,
    "no_store": 404,
    "no_summary": 404,
    "unknown_row": 404,
    "not_found": 404,
    "unknown_model": 404,
    "method_not_allowed": 405,
    "timeout": 408,
    "too_large": 413,
    "too_many_rows": 413,
    "unsupported_encoding": 415,
    "headers_too_large": 431,
    "not_ready": 503,
    "device_lost": 503,
    "overloaded": 503,
    "out_of_memory": 503,
    "store_unavailable": 503,
}
_HEADERS = {401: ((b"www-authenticate", b"Bearer"),), 503: ((b"retry-after", b"1"),)}


def error_response(error: ViewfuseError) -> Response:
    status = _STATUS.get(error.code, 422 if isinstance(error, InputError) else 500)
    body = encode(described(error))
    headers = JSON + _HEADERS.get(status, ())
    if isinstance(error, InputError) and error.row is not None:
        headers += ((b"x-error-row", b"%d" % error.row),)
    return Response(status, body, headers, error.code)


def described(error: ViewfuseError) -> dict[str, str]:
    """The error as a client gets it. It has then served its purpose, and lets go of the request."""
    release(error)
    # A name in the message can hold a lone surrogate, which JSON encoders refuse.
    return {"error": str(error).encode(errors="replace").decode(), "code": error.code}


def release(error: BaseException | None) -> None:
    """An error's frames often lead back to it, and would keep a body until the next collection."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error.__traceback__, error.__context__, error = None, None, error.__context__


def refusal(code: str, message: str) -> Response:
    return error_response(RequestError(message, code=code))


def wrong_method(allowed: str, found: str) -> Response:
    response = refusal("method_not_allowed", f"expected {allowed} on this route, got {found}")
    headers = (*response.headers, (b"allow", allowed.encode()))
    return Response(response.status, response.body, headers, response.code)


def overloaded(reason: str) -> RequestError:
    return RequestError(f"{reason}: try again", code="overloaded")


def quoted(name: str) -> str:
    """A name that a client chose, cut to a length that is safe to send back."""
    return repr(name[:_NAME_LENGTH])


def from_pydantic(error: ValidationError, place: str) -> InputError:
    """pydantic's first complaint, at its position within `place`, if one is given."""
    first = error.errors(include_url=False)[0]
    path = "".join(f".{str(key)[:_NAME_LENGTH]}" for key in first["loc"])
    text = f"{place}{path}: {first['msg']}" if place else first["msg"]
    if first["type"] in ("json_invalid", "missing"):
        return InputError(text, code="missing_field" if first["type"] == "missing" else "bad_json")
    if first["type"] == "finite_number":
        return InputError(f"{text}, got NaN or infinity", code="non_finite")
    found = _JSON_TYPES.get(type(first["input"]), "a number")
    return InputError(f"{text}, got {found}", code="wrong_type")


def unknown_view(place: str, name: str, views: Iterable[str]) -> InputError:
    return InputError(
        f"{place}unknown view {quoted(name)}: expected any of {', '.join(views)}",
        code="unknown_view",
    )


def too_many_rows(limit: int) -> RequestError:
    return RequestError(
        f"the request has more rows than the limit of {limit:,}: split it", code="too_many_rows"
    )


def no_rows() -> InputError:
    return InputError("expected at least one instance, got none", code="no_instances")


def require_finite(outputs: Mapping[str, Array]) -> None:
    """JSON writers turn NaN into null, and a client might take that for an answer."""
    for name, values in outputs.items():
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise DeviceError(f"the model gave a non-finite {name}", code="non_finite_output")

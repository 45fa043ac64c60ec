"""Errors that both protocols give. They name the place, and never repeat a value."""

from collections.abc import Iterable, Mapping

import numpy as np
from pydantic import ValidationError

from viewfuse.errors import DeviceError, InputError, ViewfuseError
from viewfuse.inputs.batch import Array
from viewfuse_service.messages import RequestError, quoted

_JSON_TYPES = {
    bool: "a boolean",
    str: "a string",
    list: "a list",
    dict: "an object",
    type(None): "null",
}


def from_pydantic(error: ValidationError, place: str, step: str = ".") -> ViewfuseError:
    """pydantic's first complaint, at `place`, which `step` joins to the position within it."""
    first = error.errors(include_url=False)[0]
    if first["type"] == "json_invalid":
        return RequestError(f"{place}: {first['msg']}", code="bad_json")
    place += "".join(f"{step}{str(key)[:60]}" for key in first["loc"])
    if first["type"] == "finite_number":
        return InputError(f"{place}: {first['msg']}, got NaN or infinity", code="non_finite")
    if first["type"] == "missing":
        return InputError(f"{place}: {first['msg']}", code="missing_field")
    found = _JSON_TYPES.get(type(first["input"]), "a number")
    return InputError(f"{place}: {first['msg']}, got {found}", code="wrong_type")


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

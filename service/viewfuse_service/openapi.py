"""Describe in OpenAPI the routes whose bodies FastAPI does not parse itself."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from viewfuse_service.middleware.auth import needs_key
from viewfuse_service.v1.schemas import Error

_REFERENCE = "#/components/schemas/{model}"
_MEANINGS = {
    400: "The body cannot be parsed.",
    401: "The server has an API key, and the request's is missing or wrong.",
    403: "The request came from a page of another site.",
    404: "There is no such model, row or store.",
    405: "The path takes another method.",
    413: "The body or the number of rows is over the limit.",
    415: "The body is compressed.",
    422: "The body was parsed, and does not fit the model.",
    503: "The server is not ready, or is overloaded. Try again after `Retry-After` seconds.",
}


def errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Error, "description": _MEANINGS[status]} for status in statuses}


def body_of(model: type[BaseModel]) -> dict[str, Any]:
    schema = {"$ref": _REFERENCE.format(model=model.__name__)}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def complete(
    document: dict[str, Any], bodies: Sequence[type[BaseModel]], *, keyed: bool
) -> dict[str, Any]:
    """Add the schemas of `bodies` and the key, and drop the errors that only FastAPI would give."""
    _, found = models_json_schema([(b, "validation") for b in bodies], ref_template=_REFERENCE)
    schemas = document["components"]["schemas"]
    schemas.update(found["$defs"])
    for name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(name, None)
    if keyed:
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            if "requestBody" not in operation:
                operation["responses"].pop("422", None)
            if keyed and needs_key(path):
                operation["security"] = [{"key": []}]
    return document

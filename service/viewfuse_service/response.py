"""A whole answer, as the prediction routes and the refusals give it."""

from typing import NamedTuple

Headers = tuple[tuple[bytes, bytes], ...]

JSON: Headers = ((b"content-type", b"application/json"),)


class Response(NamedTuple):
    status: int
    body: bytes
    headers: Headers = JSON
    code: str | None = None
    """An error's code, for the log."""

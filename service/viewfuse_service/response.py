"""A whole answer, as the prediction routes and the refusals give it."""

import msgspec
from starlette.types import Message

Headers = tuple[tuple[bytes, bytes], ...]

JSON: Headers = ((b"content-type", b"application/json"),)


class Response(msgspec.Struct, frozen=True, gc=False):
    status: int
    body: bytes
    headers: Headers = JSON
    code: str | None = None
    """An error's code, for the log."""

    def start(self) -> Message:
        """The ASGI message that comes before the body."""
        headers = [*self.headers, (b"content-length", b"%d" % len(self.body))]
        return {"type": "http.response.start", "status": self.status, "headers": headers}

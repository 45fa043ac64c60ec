"""Refuse requests that lack the API key, before their bodies are read."""

import hashlib
import hmac

from starlette.types import ASGIApp, Receive, Scope, Send

from viewfuse.errors import SettingsError
from viewfuse_service.errors import refusal
from viewfuse_service.middleware.exchange import EXCHANGE
from viewfuse_service.settings import ServerSettings

_GUARDED = ("/v1", "/v2", "/metrics")
_OPEN = ("/v2/health/live", "/v2/health/ready")
_UNAUTHORIZED = refusal("unauthorized", "expected the header 'Authorization: Bearer <API key>'")


class RequireKey:
    def __init__(self, app: ASGIApp, key: bytes) -> None:
        self._app = app
        # Digests have one length, so the comparison does not give away the key's either.
        self._digest = hashlib.sha256(key).digest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = scope.get(EXCHANGE)
        if exchange and needs_key(exchange.path) and not self._accepts(exchange.headers):
            await exchange.refuse(_UNAUTHORIZED, scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _accepts(self, headers: dict[bytes, bytes]) -> bool:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        matches = hmac.compare_digest(hashlib.sha256(token.strip()).digest(), self._digest)
        return matches and scheme.lower() == b"bearer"


def needs_key(path: str) -> bool:
    return path.startswith(_GUARDED) and not path.startswith(_OPEN)


def read_key(settings: ServerSettings) -> bytes | None:
    if settings.api_key is not None and settings.api_key_file:
        raise SettingsError("give VIEWFUSE_API_KEY or --api-key-file, not both")
    if settings.api_key is not None:
        key = settings.api_key.get_secret_value().encode(errors="surrogateescape")
    elif settings.api_key_file:
        try:
            key = settings.api_key_file.read_bytes()
        except OSError as error:
            raise SettingsError(
                f"cannot read the API key from {settings.api_key_file}: {error.strerror}"
            ) from error
    else:
        return None
    if len(key.split()) != 1:
        source = settings.api_key_file or "VIEWFUSE_API_KEY"
        raise SettingsError(f"the API key in {source} is empty or has spaces: expected one word")
    return key.strip()

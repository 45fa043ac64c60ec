"""Keep the pages of other sites, and machines without the key, away from a store's rows."""

import ipaddress
import re
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from viewfuse.errors import SettingsError
from viewfuse_service.errors import refusal
from viewfuse_service.middleware.auth import read_key
from viewfuse_service.middleware.exchange import EXCHANGE, Exchange
from viewfuse_service.settings import ServerSettings

_STORE_PATH = re.compile(r"/v1/models/[^/]+(:feedback|/rows)")
_OF_PROXIES = frozenset({b"forwarded", b"via", b"x-forwarded-for", b"x-real-ip"})
_CROSS_SITE = refusal("cross_site", "a page of another site may not use this route")
_NOT_LOCAL = refusal(
    "cross_site",
    "with no API key, the store answers only this machine, as localhost or 127.0.0.1 and through "
    "no proxy",
)


class SameSite:
    """A browser lets any page post to a server on its machine, if the server asks for no key."""

    def __init__(self, app: ASGIApp, keyed: bool) -> None:
        self._app, self._keyed = app, keyed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange: Exchange | None = scope.get(EXCHANGE)
        if exchange:
            of_store = not exchange.route and _STORE_PATH.match(exchange.path)
            # A prediction adds rows to the store, so without a key it is guarded too.
            if (of_store or (exchange.route and not self._keyed)) and _is_foreign(exchange.headers):
                return await exchange.refuse(_CROSS_SITE, scope, receive, send)
            if of_store and not self._keyed and not _is_local(scope, exchange.headers):
                return await exchange.refuse(_NOT_LOCAL, scope, receive, send)
        await self._app(scope, receive, send)


def may_keep_rows(settings: ServerSettings, address: str) -> bool:
    return is_loopback(address) or read_key(settings) is not None


def check_exposure(settings: ServerSettings, address: str) -> None:
    if settings.store and not may_keep_rows(settings, address):
        raise SettingsError(
            f"a server with --store keeps users' rows, so it listens on {settings.host} only with "
            "an API key: set VIEWFUSE_API_KEY or --api-key-file, or listen on 127.0.0.1"
        )


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _is_foreign(headers: dict[bytes, bytes]) -> bool:
    """Browsers set both headers themselves. Only the first survives a proxy that changes Host."""
    if site := headers.get(b"sec-fetch-site"):
        return site not in (b"same-origin", b"none")
    origin = headers.get(b"origin")
    return origin is not None and origin.partition(b"://")[2] != headers.get(b"host")


def _is_local(scope: Scope, headers: dict[bytes, bytes]) -> bool:
    """A site can point its own name at 127.0.0.1, and then only Host gives it away."""
    if not _OF_PROXIES.isdisjoint(headers):  # A proxy on this machine may speak for anyone.
        return False
    try:
        host = urlsplit("//" + headers.get(b"host", b"").decode("latin-1")).hostname
    except ValueError:
        return False
    # Under another ASGI server, nothing has checked the address that it listens on.
    client = scope.get("client")
    return is_loopback(host or "") and (not client or is_loopback(client[0]))

"""The listening socket and its TLS: how it is opened and closed."""

import errno
import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from viewfuse.errors import SettingsError
from viewfuse_service.settings import ServerSettings


def bind(host: str, port: int) -> socket.socket:
    addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    family, kind, protocol, _, address = min(addresses, key=lambda found: found[0])  # IPv4 first
    listener = socket.socket(family, kind, protocol)
    try:
        if os.name == "posix":  # On Windows this option would let two servers share a port.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError:
        listener.close()
        raise
    return listener


@contextmanager
def explained(host: str, port: int) -> Iterator[None]:
    if not 0 <= port <= 65535:
        raise SettingsError(f"--port: expected a number from 0 to 65535, got {port}")
    try:
        yield
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise SettingsError(
                f"port {port} on {host} is already in use: choose another with --port",
                code="port_in_use",
            ) from error
        cause = getattr(error, "strerror", "that is no host name")
        raise SettingsError(f"cannot listen on {host}, port {port}: {cause}") from error


def url_of(listener: socket.socket, *, secure: bool) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{'https' if secure else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def tls_context(settings: ServerSettings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        if settings.tls_key or settings.tls_client_ca:
            raise SettingsError("--tls-key and --tls-client-ca need --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    files = " and ".join(str(path) for path in (settings.tls_cert, settings.tls_key) if path)
    try:
        # Without a password OpenSSL would wait at the terminal for that of an encrypted key.
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        if settings.tls_client_ca:
            files = str(settings.tls_client_ca)
            context.load_verify_locations(settings.tls_client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except ssl.SSLError as error:
        raise SettingsError(
            f"cannot use {files} for TLS: expected PEM certificates and the unencrypted key "
            f"that matches ({error.reason or 'not PEM'})"
        ) from error
    except OSError as error:
        raise SettingsError(f"cannot read {files} for TLS: {error.strerror}") from error
    return context


def accept_waiting(listener: socket.socket) -> list[socket.socket]:
    """Close the listener, and give the connections that the kernel had completed on it."""
    listener.setblocking(False)
    accepted = []
    with listener, suppress(OSError):
        while True:
            accepted.append(listener.accept()[0])
    return accepted

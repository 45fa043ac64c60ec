"""The listening socket: open it, and let it go without cutting off a client."""

import asyncio
import ctypes
import errno
import os
import selectors
import socket
import ssl
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from viewfuse.errors import SettingsError

_SO_ATTACH_FILTER = 26
# Classic BPF: load the TCP flags, drop the packet if SYN is among them, and otherwise keep it.
_DROP_SYN = ((0x30, 0, 0, 13), (0x45, 0, 1, 0x02), (0x06, 0, 0, 0), (0x06, 0, 0, 0xFFFFFFFF))
_HANDSHAKE_SECONDS = 0.02
_BACKLOG_SECONDS = 5
_ACCEPTS_PER_PASS = 512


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


@contextmanager
def accepting_in_bulk(
    listener: socket.socket, protocol: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None
) -> Iterator[None]:
    """Take all waiting connections in each pass of the event loop.

    uvloop takes one a pass. Under load a pass is long, and a health check that connects behind a
    few hundred clients would wait for seconds.
    """
    if sys.platform == "win32":  # There is no uvloop there.
        yield
        return
    loop = asyncio.get_running_loop()
    opening: set[asyncio.Task[None]] = set()

    async def open_connection(client: socket.socket) -> None:
        with suppress(OSError):  # The client left, or failed its handshake.
            await loop.connect_accepted_socket(protocol, client, ssl=tls)

    def accept() -> None:
        with suppress(OSError):  # None is left, or no file is free, which uvloop deals with.
            for _ in range(_ACCEPTS_PER_PASS):
                task = loop.create_task(open_connection(twin.accept()[0]))
                opening.add(task)
                task.add_done_callback(opening.discard)

    with listener.dup() as twin:  # The loop allows one watcher for each file descriptor.
        twin.setblocking(False)
        loop.add_reader(twin, accept)
        try:
            yield
        finally:
            loop.remove_reader(twin)


async def empty_backlog(listener: socket.socket) -> None:
    """Wait until the event loop has accepted every connection that the kernel has completed.

    Closing resets those, and a proxy that has sent a POST on one will not try another replica.
    """
    _ignore_new_connections(listener)
    with selectors.DefaultSelector() as selector:
        selector.register(listener, selectors.EVENT_READ)
        for _ in range(int(_BACKLOG_SECONDS / _HANDSHAKE_SECONDS)):
            await asyncio.sleep(_HANDSHAKE_SECONDS)
            if not selector.select(0):
                return


def _ignore_new_connections(listener: socket.socket) -> None:
    """On Linux, leave handshakes unanswered. The client's next try is refused, which is safe."""
    if sys.platform == "linux":
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *op) for op in _DROP_SYN))
        program = struct.pack("HP", len(_DROP_SYN), ctypes.addressof(code))
        with suppress(OSError):  # Some sandboxes have no socket filters.
            listener.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)

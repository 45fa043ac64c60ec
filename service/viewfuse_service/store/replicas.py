"""Which other servers write to the store. Their latest answers may not have reached it yet."""

import time

from sqlalchemy import Connection, delete, or_, select

from viewfuse_service.store.database import insert, take_turn
from viewfuse_service.store.schema import servers

_GONE_SECONDS = 120
"""A server announces itself far more often than this."""


def announce(connection: Connection, name: str) -> None:
    withdraw(connection, name)
    connection.execute(insert(connection, servers), {"name": name, "seen_at": time.time()})


def withdraw(connection: Connection, name: str) -> None:
    take_turn(connection)
    gone = servers.c.seen_at < time.time() - _GONE_SECONDS
    connection.execute(delete(servers).where(or_(servers.c.name == name, gone)))


def others(connection: Connection, name: str) -> bool:
    return connection.scalar(select(servers.c.name).where(servers.c.name != name)) is not None

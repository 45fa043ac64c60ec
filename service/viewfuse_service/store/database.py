"""Connections to SQLite or PostgreSQL, with the schema brought up to date."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Table, create_engine, event, inspect, make_url, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from viewfuse.errors import SettingsError, ViewfuseError
from viewfuse_service.store.schema import REVISION, REVISION_TABLE

CONNECTIONS = 4
WAIT_SECONDS = 5
"""How long a connection, a lock or a silent network is waited for."""

_STATEMENT_SECONDS = 60
_ADVISORY_LOCK = int.from_bytes(b"viewfuse")
_EXPECTED = "expected sqlite:///FILE or postgresql://USER@HOST/DATABASE"


class StoreError(ViewfuseError):
    """The store's database cannot be used, for now or until someone mends it."""

    code = "store_unavailable"


class Database:
    """It connects when it is first used, and again whenever a connection has been lost."""

    def __init__(self, url: str, *, create: bool = True) -> None:
        self._url = parsed = _parse(url)
        self._create, self._ready, self._migrating = create, False, threading.Lock()
        self._embedded = parsed.drivername == "sqlite"
        waits = {"connect_timeout": WAIT_SECONDS, "tcp_user_timeout": 1000 * WAIT_SECONDS}
        waits = {name: value for name, value in waits.items() if name not in parsed.query}
        self._engine = create_engine(
            parsed,
            connect_args={"timeout": WAIT_SECONDS}
            if self._embedded
            else waits | {"client_encoding": "utf8"},
            pool_size=CONNECTIONS,
            pool_pre_ping=not self._embedded,
            hide_parameters=True,
        )
        configure = _configure_sqlite if self._embedded else _configure_postgresql
        event.listen(self._engine, "connect", configure)

    def __str__(self) -> str:
        """The place of the store, with no password."""
        url = self._url
        return str(url.database) if self._embedded else f"{url.host or 'PostgreSQL'}/{url.database}"

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """When this ends without an error, the changes are on disk."""
        try:
            if not self._ready or (self._embedded and not Path(str(self)).exists()):
                with self._migrating:
                    self._prepare()
            with self._engine.begin() as connection:
                yield connection
        except (SQLAlchemyError, OSError) as error:
            self._ready = False  # It may have been dropped, and made again with no tables.
            # Further lines can quote a row.
            reason = str(getattr(error, "orig", None) or error).partition("\n")[0]
            raise StoreError(f"the store at {self} cannot be used: {reason}") from error

    def erase_deleted(self) -> None:
        """SQLite's write-ahead log holds a deleted row until it is emptied."""
        if self._embedded:
            with self.transaction() as connection:
                if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                    raise StoreError(f"another process is using {self}, so its log is not emptied")

    def close(self) -> None:
        self._engine.dispose()

    def _prepare(self) -> None:
        absent = StoreError(f"there is no store at {self}: `viewfuse serve --store` makes one")
        if self._embedded and not (file := Path(str(self))).exists():
            if not self._create:
                raise absent
            self._engine.dispose()  # Open connections would write to a file that was deleted.
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch(mode=0o600)  # It will hold users' data.
        with self._engine.begin() as connection:
            revision = None
            if inspect(connection).has_table(REVISION_TABLE):
                revision = connection.scalar(text(f"SELECT version_num FROM {REVISION_TABLE}"))
            if revision is None and not self._create:
                raise absent
            if revision is not None and revision > REVISION:
                raise StoreError(
                    f"the store at {self} has schema {revision}, and this release knows up to "
                    f"{REVISION}: upgrade viewfuse"
                )
            if revision != REVISION:
                self._migrate(connection)
        self._ready = True

    def _migrate(self, connection: Connection) -> None:
        from alembic import command, config

        # Replicas start together. The second waits here, and then finds nothing left to do.
        if not self._embedded:
            connection.exec_driver_sql("SET LOCAL statement_timeout = 0")
        take_turn(connection)
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", "viewfuse_service.store:migrations")
        command.upgrade(settings, REVISION)


def take_turn(connection: Connection) -> None:
    """Every transaction that writes calls this first, so they take turns and cannot deadlock."""
    lock = f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})"
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.dialect.name == "sqlite" else lock)


def insert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that can say what happens on a conflict."""
    return (sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert)(table)


def _parse(url: str) -> URL:
    # No message repeats the URL, which may hold a password.
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        raise SettingsError(f"the store's URL cannot be read: {_EXPECTED}") from None
    if parsed.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        if "@" in (parsed.host or ""):
            raise SettingsError("the store's URL has an @ in its password: write it as %40")
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.drivername != "sqlite":
        raise SettingsError(f"the store's URL starts with {parsed.drivername}: {_EXPECTED}")
    if parsed.host or parsed.database in (None, "", ":memory:"):
        raise SettingsError(f"the store's URL names no file: {_EXPECTED}, with three slashes")
    return parsed.set(database=str(Path(parsed.database or "").expanduser().absolute()))


def _configure_postgresql(connection: Any, _: object) -> None:
    connection.execute(f"SET lock_timeout = '{WAIT_SECONDS}s'")
    connection.execute(f"SET statement_timeout = '{_STATEMENT_SECONDS}s'")
    connection.commit()


def _configure_sqlite(connection: Any, _: object) -> None:
    # With a write-ahead log readers never wait, and FULL makes a commit outlast a power cut.
    # Large pages suit rows of several kilobytes, and deleted rows are overwritten.
    for pragma in (
        "page_size = 32768",
        "journal_mode = WAL",
        "synchronous = FULL",
        "secure_delete = ON",
    ):
        connection.execute(f"PRAGMA {pragma}")

"""Add captured rows to the database, and evict unlabelled ones that are too old or too many."""

import time
from collections import Counter
from collections.abc import Sequence

import numpy as np
from sqlalchemy import Connection, delete, func, select

from viewfuse_service.store.captured import Captured
from viewfuse_service.store.database import Database, insert
from viewfuse_service.store.schema import UNLABELLED, rows, versions

_EVICTED_ROWS = 500
"""Rows are deleted a few at a time, so that a label never waits long for SQLite's one lock."""
_SLACK = 0.05
"""The size is measured again after this share of the bound has been added. Eviction leaves that
much room, so that each replica can add its rows without asking the others."""
_MEASURE_SECONDS = 60


class Writer:
    """It is used by one thread at a time."""

    def __init__(self, database: Database, most_bytes: int, most_seconds: float) -> None:
        self._database, self._most_bytes, self._most_seconds = database, most_bytes, most_seconds
        self._generator = np.random.default_rng()
        self._added, self._measured_at = 0, -np.inf

    def write(self, pieces: Sequence[Captured]) -> Counter[str]:
        """How many rows of each model were new. Of two rows with one id, the first stays."""
        by_version: dict[tuple[str, str], list[Captured]] = {}
        for piece in pieces:
            by_version.setdefault((piece.model, piece.manifest.version), []).append(piece)
        stored: Counter[str] = Counter()
        with self._database.transaction() as connection:
            # Replicas that lock the versions in one order cannot deadlock.
            for key in sorted(by_version):
                stored[key[0]] += self._write_version(connection, by_version[key])
        return stored

    @property
    def eviction_due(self) -> bool:
        waited = time.monotonic() - self._measured_at
        often = min(_MEASURE_SECONDS, self._most_seconds)
        return self._added > _SLACK * self._most_bytes or waited > often

    def evict(self) -> int:
        """Delete the oldest unlabelled rows until both bounds hold. Returns their number."""
        self._added, self._measured_at = 0, time.monotonic()
        with self._database.transaction() as connection:
            size = connection.scalar(select(func.sum(rows.c.size)).where(UNLABELLED)) or 0
        excess = size - (1 - _SLACK) * self._most_bytes
        expiry, evicted = time.time() - self._most_seconds, 0
        oldest = select(rows.c.number, rows.c.size, rows.c.captured_at).where(UNLABELLED)
        oldest = oldest.order_by(rows.c.captured_at).limit(_EVICTED_ROWS)
        while True:
            with self._database.transaction() as connection:
                due = []
                for row in connection.execute(oldest).all():
                    if excess > 0 or row.captured_at < expiry:
                        due.append(row.number)
                        excess -= row.size
                if due:  # A row may have been labelled since it was read.
                    gone = delete(rows).where(rows.c.number.in_(due), UNLABELLED)
                    evicted += connection.execute(gone).rowcount
            if len(due) < _EVICTED_ROWS:
                return evicted

    def _write_version(self, connection: Connection, pieces: list[Captured]) -> int:
        values = [row for piece in pieces for row in piece.columns(self._generator)]
        self._added += sum(row["size"] for row in values)
        adding = insert(connection, rows).on_conflict_do_nothing()
        new = connection.execute(adding.returning(rows.c.flagged, rows.c.draw), values).all()
        drawn = Counter(row.flagged for row in new if row.draw is not None)
        first = pieces[0]
        counts = {"drawn_flagged": drawn[True], "drawn_unflagged": drawn[False]}
        version = {"model": first.model, "version": first.manifest.version}
        counting = insert(connection, versions).on_conflict_do_update(
            index_elements=list(version),
            set_={name: versions.c[name] + count for name, count in counts.items()},
        )
        connection.execute(counting, version | counts | {"description": first.description()})
        return len(new)

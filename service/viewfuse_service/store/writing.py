"""Add captured rows to the database, and evict unlabelled ones that are too old or too many."""

import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from sqlalchemy import Connection, Table, delete, func, select, update

from viewfuse_service.store.capture import Unwritten
from viewfuse_service.store.captured import Passed
from viewfuse_service.store.database import Database, insert, take_turn
from viewfuse_service.store.schema import CURRENT, UNLABELLED, periods, rows, versions

_PERIOD_ROWS = 100
"""So many kept rows are seldom all labelled by the chance of a reviewer's choice."""
_STEP_ROWS = 1000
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
        self._added, self._measured_at = 0, -np.inf

    def write(self, unwritten: Unwritten) -> Counter[str]:
        """How many rows of each model were new. It is safe to repeat after a failure."""
        pieces, passed = unwritten
        values: dict[tuple[str, str], list[dict[str, Any]]] = {key: [] for key in passed}
        for piece in pieces:
            values[piece.model, piece.manifest.version] += piece.columns
        stored: Counter[str] = Counter()
        with self._database.transaction() as connection:
            take_turn(connection)
            for (model, version), own in values.items():
                stored[model] += _add(connection, model, version, own, passed[model, version])
            for (model, _), answered in passed.items():
                _supersede(connection, model, answered.ids)
        self._added += sum(row["size"] for own in values.values() for row in own)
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
                take_turn(connection)
                due = []
                for row in connection.execute(oldest).all():
                    if excess > 0 or row.captured_at < expiry:
                        due.append(row.number)
                        excess -= row.size
                evicted += connection.execute(delete(rows).where(rows.c.number.in_(due))).rowcount
            if len(due) < _EVICTED_ROWS:
                return evicted


def _add(
    connection: Connection, model: str, version: str, values: list[dict[str, Any]], passed: Passed
) -> int:
    key = {"model": model, "version": version}
    latest = select(periods.c.number, periods.c.flagged + periods.c.unflagged).filter_by(**key)
    period, kept = connection.execute(
        latest.order_by(periods.c.number.desc()).limit(1)
    ).first() or (0, 0)
    period += bool(values) and kept >= _PERIOD_ROWS
    adding = insert(connection, rows).values(period=period).on_conflict_do_nothing()
    new = (
        connection.execute(adding.returning(rows.c.flagged, rows.c.draw), values).all()
        if values
        else []
    )
    flagged, drawn = (
        sum(row.flagged for row in new),
        Counter(r.flagged for r in new if r.draw is not None),
    )
    counts = {"flagged": flagged, "unflagged": len(new) - flagged, "passed": passed.rows}
    _count(connection, periods, key | {"number": period}, counts)
    counts = {"drawn_flagged": drawn[True], "drawn_unflagged": drawn[False]}
    _count(connection, versions, key, counts, description=passed.description)
    return len(new)


def _count(
    connection: Connection,
    table: Table,
    key: Mapping[str, Any],
    counts: Mapping[str, int],
    **more: str,
) -> None:
    sums = {name: table.c[name] + count for name, count in counts.items()}
    counting = insert(connection, table).on_conflict_do_update(index_elements=list(key), set_=sums)
    connection.execute(counting, {**key, **counts, **more})


def _supersede(connection: Connection, model: str, answered: Mapping[str, float]) -> None:
    """Most ids are new, so the few earlier rows are looked for before any is changed."""
    ids = list(answered)
    for start in range(0, len(ids), _STEP_ROWS):
        query = select(rows.c.number, rows.c.id, rows.c.captured_at).where(
            rows.c.model == model, rows.c.id.in_(ids[start : start + _STEP_ROWS]), CURRENT
        )
        if earlier := [
            r.number for r in connection.execute(query) if r.captured_at < answered[r.id]
        ]:
            connection.execute(
                update(rows).where(rows.c.number.in_(earlier)).values(superseded=True)
            )

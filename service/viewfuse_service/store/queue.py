"""Pages of stored rows. No page reads more than a fixed number of rows, however many are stored."""

import base64
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import accumulate, islice
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from sqlalchemy import ColumnElement, Connection, func, or_, select, tuple_, update

from viewfuse.batch import Array
from viewfuse.schema.record import Label
from viewfuse_service.errors import RequestError
from viewfuse_service.store import labels, ranking
from viewfuse_service.store.captured import read_instance
from viewfuse_service.store.database import take_turn
from viewfuse_service.store.schema import DRAWN, LABELLED, UNLABELLED, key_of, rows

POOL = 512
"""The rows of highest priority, which are ordered against each other. Then come the next 512."""
RESERVED_SECONDS = 300
"""How long the rows that one reviewer was given are kept from the others."""
_PAGE_BYTES = 8 << 20
MOST_COUNTED = 10_000

_Number = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class _Cursor(msgspec.Struct, array_like=True):
    """Where a listing has got to. Labels given meanwhile make it skip no row, and repeat none."""

    after: float | None = None
    """The sort key of the last row that has been dealt with."""
    number: _Number = 0
    """That row's number. In a pool, the highest number, since later rows are no part of it."""
    floor: float | None = None
    """The lowest priority in the pool that is being handed out."""
    given: Annotated[list[_Number], msgspec.Meta(max_length=POOL)] = []


class Listing(NamedTuple):
    model: str
    classes: Sequence[Label]
    state: str
    order: str
    limit: int
    cursor: str | None
    reviewer: str | None
    id: str | None = None
    label: str | None = None
    """With `id`, these narrow a listing of labelled rows."""


def read_page(connection: Connection, listing: Listing) -> bytes:
    """The JSON of `GET …/rows`."""
    cursor = _decode(listing.cursor)
    choose = _most_useful if (listing.state, listing.order) == ("unlabelled", "useful") else _sorted
    if listing.state == "unlabelled":
        take_turn(connection)
    numbers, following = choose(connection, listing, cursor)
    if listing.state == "unlabelled":
        until = time.time() + RESERVED_SECONDS
        reserved = (
            {"reviewer": listing.reviewer, "reserved_until": until} if listing.reviewer else {}
        )
        queued = listing.order == "useful"
        connection.execute(update(rows).where(_among(numbers)).values(queued=queued, **reserved))
    waiting = select(rows.c.number).where(rows.c.model == listing.model, UNLABELLED)
    remaining = select(func.count()).select_from(waiting.limit(MOST_COUNTED).subquery())
    found = {r.number: r for r in connection.execute(select(rows).where(_among(numbers)))}
    new = [
        labels.typed(name, listing.classes)
        for name in labels.new_classes(connection, listing.model)
    ]
    page = {
        "rows": [_shown(found[number], listing.classes) for number in numbers if number in found],
        "next": following and base64.urlsafe_b64encode(msgspec.msgpack.encode(following)).decode(),
        "new_classes": [name for name in new if name not in listing.classes],
        "remaining": connection.scalar(remaining),
    }
    return msgspec.json.encode(page)


def _most_useful(
    connection: Connection, listing: Listing, cursor: _Cursor
) -> tuple[list[int], _Cursor | None]:
    query = select(
        *rows.c["number", "priority", "size", "usefulness", "flagged", "sketch", "correct"],
        _is_free(listing).label("free"),
    ).where(rows.c.model == listing.model, UNLABELLED)
    if cursor.after is not None:
        query = query.where(rows.c.priority < cursor.after)
    if cursor.floor is not None:
        query = query.where(rows.c.priority >= cursor.floor, rows.c.number <= cursor.number)
    pool = connection.execute(query.order_by(rows.c.priority.desc()).limit(POOL)).all()
    if cursor.floor is None:
        if not pool:
            return [], None
        cursor = _Cursor(cursor.after, max(row.number for row in pool), pool[-1].priority)
    given = set(cursor.given)
    choices = [row for row in pool if row.free and row.number not in given]
    if not choices:
        return _most_useful(connection, listing, _Cursor(cursor.floor))

    # Rows that have a label, or are about to get one, make their neighbours less useful.
    latest = select(rows.c.sketch, rows.c.correct).where(rows.c.model == listing.model, LABELLED)
    known = connection.execute(latest.order_by(rows.c.labelled_at.desc()).limit(POOL)).all()
    known = [*known, *(row for row in pool if not row.free or row.number in given)]
    useful, flagged = (
        np.array([getattr(r, c) for r in choices]) for c in ("usefulness", "flagged")
    )
    mistaken = np.array([row.correct is False for row in known])
    order = ranking.spread(_sketches(choices), useful, flagged, _sketches(known), mistaken)
    numbers = [row.number for row in _fitting([choices[i] for i in islice(order, listing.limit)])]
    if len(numbers) < len(choices):
        still = [row.number for row in pool if row.number in given]
        return numbers, msgspec.structs.replace(cursor, given=[*still, *numbers])
    lower = select(rows.c.number).where(
        rows.c.model == listing.model, UNLABELLED, rows.c.priority < cursor.floor
    )
    return numbers, _Cursor(cursor.floor) if connection.scalar(lower.limit(1)) else None


def _sorted(
    connection: Connection, listing: Listing, cursor: _Cursor
) -> tuple[list[int], _Cursor | None]:
    """Labelled rows from the latest, or the random draw in an order that no row has a say in."""
    latest_first = listing.state == "labelled"
    key = rows.c.labelled_at if latest_first else rows.c.draw
    query = select(rows.c.number, rows.c.size, key.label("key"))
    query = query.where(rows.c.model == listing.model)
    place, last = tuple_(key, rows.c.number), (cursor.after, cursor.number)
    if latest_first:
        query = query.where(LABELLED).order_by(key.desc(), rows.c.number.desc())
        if listing.id:
            query = query.where(rows.c.id == key_of(listing.id))
        if listing.label:
            query = query.where(func.lower(rows.c.label) == func.lower(listing.label))
    else:
        query = query.where(UNLABELLED, DRAWN, _is_free(listing)).order_by(key, rows.c.number)
    if cursor.after is not None:
        query = query.where(place < last if latest_first else place > last)
    found = connection.execute(query.limit(listing.limit + 1)).all()
    page = _fitting(found[: listing.limit])
    following = _Cursor(page[-1].key, page[-1].number) if len(page) < len(found) else None
    return [row.number for row in page], following


def _is_free(listing: Listing) -> ColumnElement[bool]:
    if listing.reviewer is None:
        return UNLABELLED
    return or_(
        rows.c.reviewer.is_(None),
        rows.c.reviewer == listing.reviewer,
        rows.c.reserved_until < time.time(),
    )


def _among(numbers: list[int]) -> ColumnElement[bool]:
    return rows.c.number.in_(numbers)


def _fitting(page: Sequence[Any]) -> Sequence[Any]:
    """As many as a page has room for, and at least one."""
    totals = accumulate(row.size for row in page)
    return page[: max(1, sum(total <= _PAGE_BYTES for total in totals))]


def _sketches(found: Sequence[Any]) -> Array:
    joined = b"".join(row.sketch for row in found)
    return np.frombuffer(joined, "<f4").reshape(len(found), ranking.SKETCH_WIDTH)


def _shown(row: Any, classes: Sequence[Label]) -> dict[str, Any]:
    prediction = msgspec.json.decode(row.prediction)
    return {
        "id": prediction["id"],
        "instance": read_instance(row.instance),
        "prediction": prediction,
        "version": row.version,
        "time": datetime.fromtimestamp(row.captured_at, UTC),
        "chance": row.chance,
        "label": row.label and labels.typed(row.label, classes),
        "row": row.number,
        "earlier_labels": [
            labels.typed(own, classes) for own in msgspec.json.decode(row.earlier or "[]")
        ],
    }


def _decode(text: str | None) -> _Cursor:
    try:
        packed = base64.urlsafe_b64decode(text or "")
        return msgspec.msgpack.decode(packed, type=_Cursor) if text else _Cursor()
    except (ValueError, msgspec.DecodeError):
        raise RequestError("next: expected that of an earlier page", code="bad_query") from None

"""The store's tables. Every change to them needs a new file in migrations/versions."""

import hashlib

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    and_,
    true,
)

REVISION = "0002"
"""The last migration."""
REVISION_TABLE = "viewfuse_schema"
_LONGEST_KEY = 200
"""PostgreSQL cannot index a value of more than about 2,700 bytes."""

metadata = MetaData()

versions = Table(
    "viewfuse_versions",
    metadata,
    Column("model", Text, primary_key=True),
    Column("version", Text, primary_key=True),
    # JSON with the views and classes, so that rows can be exported without the artifact.
    Column("description", Text, nullable=False),
    # How many rows the random draw has ever kept, since eviction forgets the unlabelled ones.
    Column("drawn_flagged", BigInteger, nullable=False),
    Column("drawn_unflagged", BigInteger, nullable=False),
)

# Times are seconds since 1970. The columns that are read most come before the long ones.
rows = Table(
    "viewfuse_rows",
    metadata,
    Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("model", Text, nullable=False),
    Column("id", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("captured_at", Double, nullable=False),
    Column("size", Integer, nullable=False),
    Column("flagged", Boolean, nullable=False),
    Column("chance", Double, nullable=False),
    # The row's random number, if that was under the share that is kept. Flags play no part in it.
    Column("draw", Double),
    Column("usefulness", Double, nullable=False),
    Column("priority", Double, nullable=False),
    Column("reviewer", Text),
    Column("reserved_until", Double),
    Column("label", Text),
    Column("labelled_at", Double),
    Column("new_class", Boolean),
    Column("correct", Boolean),
    Column("covered", Boolean),
    Column("sketch", LargeBinary, nullable=False),
    Column("prediction", Text, nullable=False),
    # MessagePack, which `captured.read_instance` reads.
    Column("instance", LargeBinary, nullable=False),
    # Empty for a row of schema 1.
    Column("period", BigInteger),
    # True once a later row has been answered under its id, whether or not that one was kept.
    Column("superseded", Boolean),
    # True if it was last listed in the order of usefulness, so that its label is a chosen one.
    Column("queued", Boolean),
    # A JSON list of the labels that it had before.
    Column("earlier", Text),
)

# The answers of a version, in stretches of about a hundred kept rows. Eviction leaves these alone.
periods = Table(
    "viewfuse_periods",
    metadata,
    Column("model", Text, primary_key=True),
    Column("version", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("flagged", BigInteger, nullable=False),
    Column("unflagged", BigInteger, nullable=False),
    # The unflagged rows that were answered and not kept.
    Column("passed", BigInteger, nullable=False),
)

servers = Table(
    "viewfuse_servers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("seen_at", Double, nullable=False),
)

UNLABELLED = rows.c.label.is_(None)
LABELLED = rows.c.label.is_not(None)
DRAWN = rows.c.draw.is_not(None)
CURRENT = rows.c.superseded.is_not(True)
NEW_CLASS = rows.c.new_class == true()


def _index(name: str, where: ColumnElement[bool], *columns: str) -> Index:
    keys = (rows.c[column] for column in columns)
    return Index(f"viewfuse_rows_{name}", *keys, sqlite_where=where, postgresql_where=where)


Index("viewfuse_rows_id", rows.c.model, rows.c.id, rows.c.captured_at, unique=True)
_index("queue", UNLABELLED, "model", "priority")
_index("draws", and_(UNLABELLED, DRAWN), "model", "draw")
_index("eviction", UNLABELLED, "captured_at", "size")
_index("labels", LABELLED, "model", "labelled_at")
_index(
    "quality",
    LABELLED,
    "model",
    "version",
    "flagged",
    "draw",
    "period",
    "queued",
    "correct",
    "covered",
    "chance",
)
_index("new_classes", NEW_CLASS, "model", "label")


def key_of(row_id: object) -> str:
    """An id as the column `id` holds it. 7 and "7" are one id, as they are in a URL."""
    text = str(row_id)
    if len(text) <= _LONGEST_KEY and text.isprintable():
        return text
    return "sha256:" + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()

"""The first schema. A released migration is never edited."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_PARTIAL_INDEXES = {
    "queue": ("label IS NULL", ["model", "priority"]),
    "draws": ("label IS NULL AND draw IS NOT NULL", ["model", "draw"]),
    "eviction": ("label IS NULL", ["captured_at", "size"]),
    "labels": ("label IS NOT NULL", ["model", "labelled_at"]),
    "quality": ("label IS NOT NULL", ["model", "version", "flagged", "draw", "correct", "covered"]),
}


def upgrade() -> None:
    op.create_table(
        "viewfuse_versions",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("version", sa.Text, primary_key=True),
        sa.Column("description", sa.Text, nullable=False),
        sa.Column("drawn_flagged", sa.BigInteger, nullable=False),
        sa.Column("drawn_unflagged", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "viewfuse_rows",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("version", sa.Text, nullable=False),
        sa.Column("captured_at", sa.Double, nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("flagged", sa.Boolean, nullable=False),
        sa.Column("chance", sa.Double, nullable=False),
        sa.Column("draw", sa.Double),
        sa.Column("usefulness", sa.Double, nullable=False),
        sa.Column("priority", sa.Double, nullable=False),
        sa.Column("reviewer", sa.Text),
        sa.Column("reserved_until", sa.Double),
        sa.Column("label", sa.Text),
        sa.Column("labelled_at", sa.Double),
        sa.Column("new_class", sa.Boolean),
        sa.Column("correct", sa.Boolean),
        sa.Column("covered", sa.Boolean),
        sa.Column("sketch", sa.LargeBinary, nullable=False),
        sa.Column("prediction", sa.Text, nullable=False),
        sa.Column("instance", sa.LargeBinary, nullable=False),
    )
    op.create_index("viewfuse_rows_id", "viewfuse_rows", ["model", "id"], unique=True)
    for name, (condition, columns) in _PARTIAL_INDEXES.items():
        where = sa.text(condition)
        op.create_index(
            f"viewfuse_rows_{name}",
            "viewfuse_rows",
            columns,
            sqlite_where=where,
            postgresql_where=where,
        )
    op.create_index(
        "viewfuse_rows_new_classes",
        "viewfuse_rows",
        ["model", "label"],
        sqlite_where=sa.text("new_class = 1"),
        postgresql_where=sa.text("new_class"),
    )

"""Rows may share an id, replaced labels are kept, and kept rows are counted by period."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for column in (
        sa.Column("period", sa.BigInteger),
        sa.Column("superseded", sa.Boolean),
        sa.Column("queued", sa.Boolean),
        sa.Column("earlier", sa.Text),
    ):
        op.add_column("viewfuse_rows", column)
    op.drop_index("viewfuse_rows_id", "viewfuse_rows")
    op.create_index(
        "viewfuse_rows_id", "viewfuse_rows", ["model", "id", "captured_at"], unique=True
    )
    op.drop_index("viewfuse_rows_quality", "viewfuse_rows")
    labelled = sa.text("label IS NOT NULL")
    op.create_index(
        "viewfuse_rows_quality",
        "viewfuse_rows",
        ["model", "version", "flagged", "draw", "period", "queued", "correct", "covered", "chance"],
        sqlite_where=labelled,
        postgresql_where=labelled,
    )
    op.create_table(
        "viewfuse_periods",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("version", sa.Text, primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True),
        sa.Column("flagged", sa.BigInteger, nullable=False),
        sa.Column("unflagged", sa.BigInteger, nullable=False),
        sa.Column("passed", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "viewfuse_servers",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("seen_at", sa.Double, nullable=False),
    )

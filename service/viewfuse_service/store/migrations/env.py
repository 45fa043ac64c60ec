"""Alembic runs this file, with the connection that `database.py` has opened and locked."""

from alembic import context

from viewfuse_service.store.schema import REVISION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=REVISION_TABLE)
context.run_migrations()

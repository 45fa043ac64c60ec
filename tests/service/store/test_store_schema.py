"""The migrations make the tables that the code uses, and a store of any release still opens."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import orjson
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from viewfuse import ViewfuseError
from viewfuse_service.store import quality
from viewfuse_service.store.database import Database
from viewfuse_service.store.export import StoredRows
from viewfuse_service.store.queue import Listing, read_page
from viewfuse_service.store.schema import REVISION, REVISION_TABLE, metadata

SAMPLES = Path(__file__).parents[2] / "formats" / "store"


def test_replicas_that_start_together_migrate_once(new_store):
    url = new_store()

    def differences(_):
        with Database(url).transaction() as connection:
            context = MigrationContext.configure(connection, opts={"version_table": REVISION_TABLE})
            return compare_metadata(context, metadata)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(differences, range(3))) == [[]] * 3
    with Database(url).transaction() as connection:
        connection.execute(text(f"UPDATE {REVISION_TABLE} SET version_num = '9999'"))
    with pytest.raises(ViewfuseError, match="upgrade viewfuse"):
        differences(0)


@pytest.mark.parametrize("number", range(1, int(REVISION) + 1))
def test_a_store_of_each_schema_opens_with_its_rows_and_labels(number, tmp_path):
    """Each sample is the dump of a small store. Never write one again."""
    with closing(sqlite3.connect(tmp_path / "rows.db")) as old:
        old.executescript((SAMPLES / f"{number:04}.sql").read_text())
    with Database(f"sqlite:///{tmp_path}/rows.db", create=False).transaction() as connection:
        listing = Listing("toy", ("x", "y", "z"), "unlabelled", "useful", 50, None, None)
        page = orjson.loads(read_page(connection, listing))
        labelled = orjson.loads(read_page(connection, listing._replace(state="labelled")))
        [table] = StoredRows(connection, "toy", 0, lists=True).chunks()
        [version] = quality.lately_labelled(connection, "toy")
        measured = quality.measure(connection, "toy", version)["all"]
    assert [(row["id"], row["instance"]) for row in page["rows"]] == [(3, {"c": [2.0]})]
    assert page["new_classes"] == ["wren"]
    assert table.select(["id", "label", "c"]).to_pylist() == [
        {"id": "plain", "label": "z", "c": [-2.0]},
        {"id": "strange", "label": "wren", "c": None},
    ]
    earlier = [row["earlier_labels"] for row in labelled["rows"] if row["id"] == "plain"]
    assert earlier == [["x"] * (number > 1)]
    assert measured[:3] == (2, 0.5, 0.5)

"""No label is lost, or lands on the wrong row."""

import resource
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.service.store.asking import PLAIN, STRANGE, Asker
from tests.service.wire import assert_error, scrape
from tests.support.server import serving, wait_until
from viewfuse import ViewfuseError
from viewfuse.client import Client


def strange(name, value=9.0):
    return {"id": name, "a": [value] * 4, "b": [-9.0] * 3}


def values_by_label(asker):
    return {row["label"]: row["instance"]["a"][0] for row in asker.rows(state="labelled")}


def test_a_label_reaches_the_row_last_answered_under_its_id(new_store, models_folder):
    options = ("--store", new_store(), "--capture-share", 0)
    with serving(models_folder / "toy", *options) as server, Asker(server, "toy") as asker:
        asker.predict([strange(0, 11), strange(1, 12)])
        asker.label({0: "x"})
        asker.predict([strange(0, 21), strange("0", 22), {"id": 1, **PLAIN}])
        # The latest row 1 was not kept, and its label is not the earlier row's.
        assert asker.label({0: "y", 1: "z"}).json() == {"stored": 1, "unknown": [1]}
        assert values_by_label(asker) == {"x": 11, "y": 22}
        assert sorted(row["instance"]["a"][0] for row in asker.rows()) == [12, 21]
        assert asker.delete(f"{asker.path}/rows/0").json() == {"deleted": 3}


def test_a_label_that_was_not_seen_is_not_replaced(asker):
    asker.predict([strange("r")])
    number = asker.rows()[0]["row"]
    assert asker.label({"r": "x"}, row=number).json()["stored"] == 1
    for late in ("x", "y", None):
        answer = asker.label({"r": late}, row=number).json()
        assert (answer["stored"], answer["conflicts"]) == (0, [{"id": "r", "label": "x"}])
    assert asker.label({"r": "y"}, row=number, replaces="x").json()["stored"] == 1
    [row] = asker.rows(state="labelled", id="r", label="Y")
    assert row["earlier_labels"] == ["x"]
    assert asker.rows(state="labelled", label="x") == []


def test_trials_and_refused_feedback_leave_nothing(storing, asker):
    asker.predict([STRANGE], parameters={"trial": True})
    with Client(storing.url) as client:
        client.predict(asker.model, [])
        assert asker.rows() == []
        names = [answer["id"] for answer in asker.predict([STRANGE] * 1100)]
        with pytest.raises(ViewfuseError, match="1050"):
            client.feedback(asker.model, dict.fromkeys(names, "x") | {names[1050]: "typo"})
    assert asker.labels() == {}


def test_a_full_disk_acknowledges_no_label_and_a_deleted_row_leaves_it(models_folder, tmp_path):
    with (
        serving(models_folder / "toy", "--store", f"sqlite:///{tmp_path}/rows.db") as server,
        Asker(server, "toy") as asker,
    ):
        assert asker.rows() == []
        room = max(file.stat().st_size for file in tmp_path.iterdir())
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (room, -1))
        names = [f"a-private-name-{row}" for row in range(900)]
        asker.predict(list(map(strange, names)))
        assert_error(asker.label(dict.fromkeys(names, "x")), 503, "store_unavailable")
        assert scrape(asker)("store_up") == 0
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
        assert asker.label(dict.fromkeys(names, "x")).json() == {"stored": 900, "unknown": []}

        def on_disk(name):
            return any(name.encode() in file.read_bytes() for file in tmp_path.iterdir())

        assert on_disk(names[-1])
        asker.delete(f"{asker.path}/rows/{names[-1]}").raise_for_status()
        assert not on_disk(names[-1])


def test_postgresql_may_be_locked_or_made_again_in_another_encoding(postgres, models_folder):
    url = postgres.new_database()
    host, name = url.rsplit("/", 1)
    with serving(models_folder / "toy", "--store", url) as server, Asker(server, "toy") as asker:
        assert asker.rows() == []
        with psycopg.connect(url) as lock:
            lock.execute("LOCK TABLE viewfuse_rows")
            asker.predict([strange("r")])
            wait_until(lambda: scrape(asker)("store_up") == 0)
            wait_until(lambda: "timeout" in str(server.log()))
        assert asker.label({"r": "x"}).json()["stored"] == 1

        with psycopg.connect(f"{host}/postgres", autocommit=True) as owner:
            owner.execute(f"DROP DATABASE {name} WITH (FORCE)")
            owner.execute(f"CREATE DATABASE {name} ENCODING 'SQL_ASCII' TEMPLATE template0")
        asker.predict([strange("élève")])
        wait_until(lambda: asker.label({"élève": "y"}).is_success)
        assert asker.labels() == {"élève": "y"}


def test_two_replicas_keep_every_row_and_two_reviewers_every_label(postgres, models_folder):
    arguments = (models_folder / "toy", "--store", postgres.new_database())
    with (
        serving(*arguments) as one,
        serving(*arguments) as two,
        Asker(one, "toy") as first,
        Asker(two, "toy") as second,
        ThreadPoolExecutor(2) as pool,
    ):
        assert first.rows() == second.rows() == []
        rows = [strange(name) for name in range(400)]
        list(pool.map(Asker.predict, (first, second), (rows, rows[::-1])))
        wait_until(lambda: first.page()["remaining"] == 800)
        second.predict([strange(7, 33)])
        assert first.label({7: "z"}).json()["stored"] == 1
        assert values_by_label(second) == {"z": 33}

        page = first.page(limit=30)["rows"]

        def review(asker, label):
            return [asker.label({r["id"]: label}, row=r["row"]).json()["stored"] for r in page]

        xs, ys = pool.map(review, (first, second), "xy")
        stored = {row["row"]: row["label"] for row in first.rows(state="labelled")}
        assert [(stored[r["row"]] == "x", stored[r["row"]] == "y") for r in page] == [
            *zip(xs, ys, strict=True)
        ]

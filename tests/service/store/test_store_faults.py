"""The store's bounds and guards, and what happens when its database or its server fails."""

import sqlite3
import subprocess
import sys
import time

import pytest

from tests.service.store.asking import PLAIN, STRANGE, Asker
from tests.service.wire import assert_error, load, scrape
from tests.support.server import serving, wait_until
from viewfuse import ViewfuseError
from viewfuse.data.apply.records import Instances
from viewfuse_service.inference.batcher import Run, RunPart
from viewfuse_service.middleware.same_site import check_exposure
from viewfuse_service.settings import ServerSettings
from viewfuse_service.store.capture import BACKLOG_BYTES, Capture, CaptureBacklog
from viewfuse_service.store.database import Database


def test_flagged_rows_and_a_share_are_kept_within_bounds(new_store, models_folder):
    options = ("--store", new_store(), "--capture-share", 0.1)
    folder = models_folder / "toy"
    with serving(folder, *options) as server, Asker(server, "toy") as asker:
        answers = asker.predict([PLAIN] * 1000 + [STRANGE] * 50)
        assert sum(a["ood"] or a["conflict"] or a["refer"] for a in answers) == 50
        rows = asker.rows(limit=500)
        chances = [row["chance"] for row in rows]
        assert chances[:50] == [1] * 50
        assert set(chances[50:]) == {0.1}
        assert 55 < len(chances[50:]) < 150  # Five standard deviations.
        labels = {row["id"]: "x" for row in rows[:40]}
        asker.label(labels)
        server.process.kill()
    with (
        serving(folder, *options, "--store-bytes", 30_000) as server,
        Asker(server, "toy") as asker,
    ):
        last = asker.predict([STRANGE])[0]["id"]
        wait_until(lambda: 15 < len(asker.rows()) < 30)
        assert last in [row["id"] for row in asker.rows()]
    with serving(folder, *options, "--store-days", 1e-6) as server, Asker(server, "toy") as asker:
        wait_until(lambda: not asker.rows())
        assert asker.labels() == labels


def test_predictions_outlast_postgresql_and_replicas_share_it(postgres, models_folder):
    arguments = (models_folder / "toy", "--store", postgres.new_database())
    with serving(*arguments) as first, Asker(first, "toy") as asker:

        def metric(name):
            return scrape(asker)(f"store_{name}")

        asker.label({asker.predict([STRANGE])[0]["id"]: "x"}).raise_for_status()
        with load(first, [STRANGE]) as answers:
            postgres.stop()
            wait_until(lambda: metric("up") == 0)
            assert_error(asker.label({"r": "x"}), 503, "store_unavailable")
            with serving(*arguments) as second, Asker(second, "toy") as other:
                other.predict([PLAIN])
                before = metric("captured_total")
                postgres.start()
                wait_until(lambda: metric("captured_total") > before)
                assert list(other.labels().values()) == ["x"]
                name = other.predict([STRANGE])[0]["id"]
                wait_until(lambda: asker.label({name: "y"}).json()["stored"])
    assert {status for _, status, _ in answers} == {200}


def test_a_locked_database_holds_up_no_prediction(models_folder, tmp_path):
    file = tmp_path / "rows.db"
    with (
        serving(models_folder / "toy", "--store", f"sqlite:///{file}") as server,
        Asker(server, "toy") as asker,
    ):
        assert asker.rows() == []
        assert file.stat().st_mode & 0o077 == 0
        lock = sqlite3.connect(file)
        lock.execute("BEGIN IMMEDIATE")
        asker.predict([STRANGE])
        time.sleep(0.5)  # By now the writer waits for the lock.
        asker.predict([STRANGE])
        assert scrape(asker)("store_captured_total") == 0
        lock.close()
        wait_until(lambda: scrape(asker)("store_captured_total") >= 1)


def test_long_ids_count_towards_the_backlog(toy):
    backlog, batch = CaptureBacklog(share=1), toy.decoder.from_instances([STRANGE])
    capture, part = (
        Capture(backlog, "toy", toy.manifest),
        RunPart(Run(toy.run(batch), batch)),
    )
    given = Instances(batch)
    given.ids = ["x" * (BACKLOG_BYTES // 4)]
    for _ in range(10):
        capture.offer(part, given)
    assert backlog.dropped == {"toy": 7}


def test_a_key_guards_every_route_and_is_needed_beyond_loopback(models_folder, tmp_path):
    arguments = (models_folder / "toy", "--store", f"sqlite:///{tmp_path}/rows.db")
    options = {"path": arguments[0], "store": arguments[2]}
    for address in ("0.0.0.0", "::", "192.0.2.1"):
        check_exposure(ServerSettings(**options, api_key="k"), address)
        with pytest.raises(ViewfuseError, match="only with an API key"):
            check_exposure(ServerSettings(**options), address)
    keyed = {"Authorization": "Bearer k", "Host": "behind.a.proxy.test"}
    with (
        serving(*arguments, env={"VIEWFUSE_API_KEY": "k"}) as server,
        Asker(server, "toy") as asker,
        Asker(server, "toy", headers=keyed) as owner,
    ):
        owner.predict([{"id": "r", **STRANGE}])
        assert_error(asker.label({"r": "x"}), 401, "unauthorized")
        assert_error(asker.get(f"{asker.path}/rows"), 401, "unauthorized")
        assert_error(asker.delete(f"{asker.path}/rows/r"), 401, "unauthorized")
        assert len(owner.rows()) == 1


@pytest.mark.parametrize(
    "url",
    [
        "rows.db",
        "sqlite://rows.db",
        "sqlite://",
        "mysql://u:secret@h/d",
        "postgresql://u:a@secret@h",
    ],
)
def test_a_wrong_url_is_refused_and_not_repeated(url):
    with pytest.raises(ViewfuseError, match="the store's URL") as caught:
        Database(url)
    assert "secret" not in str(caught.value)


def test_a_server_without_a_store_says_so_and_loads_no_sqlalchemy(server, models_folder):
    with Asker(server, "toy") as asker:
        assert "id" not in asker.predict([STRANGE])[0]
        assert_error(asker.label({"r": "x"}), 404, "no_store", "--store")
    program = (
        "import sys, viewfuse_service.server; viewfuse_service.create_app(sys.argv[1]).openapi();"
        "print('sqlalchemy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, models_folder]) == b"False\n"

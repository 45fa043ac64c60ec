"""Drift in a file, and in a server's traffic."""

import json
from dataclasses import replace

import numpy as np

from tests.service.store.asking import Asker
from tests.service.toy import write_toy
from tests.service.wire import assert_error, scrape
from tests.support.command import assert_refused, viewfuse
from tests.support.server import serving, wait_until
from tests.support.synthetic import arrays, blobs, dataset_of, save_npz
from viewfuse import Predictor
from viewfuse.artifact.store import SUMMARY, Artifact
from viewfuse.client import Client
from viewfuse.data.source import Source
from viewfuse.progress import Progress
from viewfuse_evaluation.assess import assess
from viewfuse_training.recalibration import recalibrate


def shifted(rows, seed):
    data = blobs(rows, seed=seed)
    views = arrays(data)
    views["sound"][:, 1] += 3
    return dataset_of(views, data.labels)


def named(report):
    return [(own["view"], own["feature"]) for own in report["columns"] if own["drifted"]]


def test_a_file_is_judged_by_drift_and_by_predict(mgp_artifact, tmp_path):
    moved, page = save_npz(tmp_path / "moved.npz", shifted(1000, 5)), tmp_path / "drift.html"
    found = viewfuse("drift", mgp_artifact, moved, "--json", "--strict", "--report", page)
    report = json.loads(found.stdout)
    assert (found.returncode, report["rows"], len(named(report))) == (1, 1000, 1)
    first = report["columns"][0]
    assert list(first) == ["view", "feature", "drifted", "distance", "change"]
    assert first["change"] in page.read_text()
    predicted = viewfuse("predict", mgp_artifact, moved, "--out", tmp_path / "out.csv")
    assert predicted.stderr.endswith(f"drift in sound.{first['feature']}: {first['change']}\n")
    same = viewfuse(
        "drift", mgp_artifact, save_npz(tmp_path / "same.npz", blobs(1000, seed=5)), "--strict"
    )
    assert (same.returncode, same.stdout.splitlines()[0]) == (0, "No drift in 1,000 rows")


def test_evaluate_ends_with_drift_and_calibrate_makes_a_site_the_reference(mgp_artifact):
    def drift(predictor, rows):
        return named(assess(predictor, Source.of(rows), sample_rows=0).drift)

    old = Predictor.load(mgp_artifact)
    new = Predictor(
        *recalibrate(Artifact.open(mgp_artifact), Source.of(shifted(300, 4)), {}, "cpu", Progress())
    )
    assert (len(drift(old, shifted(500, 5))), drift(new, shifted(500, 5))) == (1, [])
    assert drift(new, blobs(500, seed=5)) == drift(old, shifted(500, 5))
    few = recalibrate(Artifact.open(mgp_artifact), Source.of(shifted(60, 4)), {}, "cpu", Progress())
    assert few[1][SUMMARY] == old.files[SUMMARY]
    # Rows that were kept for their flag say nothing of traffic.
    mixed = type(rows := blobs(500, seed=5)).join(
        [rows, replace(shifted(500, 6), sampled=np.zeros(500, bool))]
    )
    assert drift(old, mixed) == []


def test_a_server_names_a_frozen_view_within_200_rows(mgp_artifact, tmp_path):
    (tmp_path / "blobs").symlink_to(mgp_artifact)
    old = write_toy(tmp_path / "toy").path
    with serving(tmp_path) as server, Client(server.url) as client, Asker(server, "toy") as asker:
        assert client.drift("blobs")["rows"] == 0
        client.predict("blobs", arrays(blobs(1500, seed=5)))
        assert (client.drift("blobs")["rows"], client.drift("blobs")["drifted"]) == (1000, False)
        views = arrays(blobs(200, seed=6))
        client.predict("blobs", views | {"sound": views["sound"][[0] * 200]})
        wait_until(lambda: scrape(asker)("drifted_columns", view="sound") == 3)
        report = client.drift("blobs")
        assert [view for view, _ in named(report)] == ["sound"] * 3
        assert "in the last 200 rows" in report["columns"][0]["change"]
        assert_error(asker.get(f"{asker.path}/drift"), 404, "no_summary")
    assert_refused(viewfuse("drift", old, tmp_path / "rows.csv"), "no summary")

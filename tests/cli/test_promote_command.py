"""From a server's store to a checked and promoted model."""

import json
import subprocess
import sys
from itertools import count

import numpy as np
import pytest

from tests.service.store.asking import Asker
from tests.service.toy import ROW, write_toy
from tests.service.wire import load, scrape
from tests.support.command import viewfuse
from tests.support.server import serving, wait_until
from tests.support.synthetic import arrays, blobs, dataset_of
from viewfuse import Predictor
from viewfuse.artifact.store import STATE, Artifact
from viewfuse.artifact.versions import promote, roll_back
from viewfuse.client import Client
from viewfuse.data import open_source
from viewfuse.errors import ArtifactError
from viewfuse.progress import Progress
from viewfuse_cli.labelled import labelled
from viewfuse_evaluation.assess import assess
from viewfuse_training import MGPClassifier
from viewfuse_training.recalibration import recalibrate

SWAPPED = {"gull": "tern", "tern": "gull", "wren": "wren"}


def traffic(rows, seed):
    """A fifth of the rows are noise, which is flagged, always kept, and mostly answered wrongly."""
    data, random = blobs(rows, seed=seed), np.random.default_rng(seed)
    noisy = random.random((rows, 1)) < 0.2
    views = {n: np.where(noisy, random.normal(0, 9, v.shape), v) for n, v in arrays(data).items()}
    return dataset_of(views, data.labels)


def test_outcomes_count_by_their_chance_and_only_a_sound_candidate_goes_live(
    mgp_artifact, etp_artifact, tmp_path
):
    live, bad, store = tmp_path / "blobs", tmp_path / "bad", f"sqlite:///{tmp_path}/rows.db"
    promote(Artifact.open(mgp_artifact), live)
    assert Artifact.open(live).read(STATE) == Artifact.open(mgp_artifact).read(STATE)
    few, rows = blobs(90), traffic(4000, 3)
    MGPClassifier().fit(arrays(few), [SWAPPED[own] for own in few.labels]).save(bad)
    with (
        serving(live, "--store", store, "--capture-share", 0.1, "--reload-seconds", 0.05) as server,
        Client(server.url) as client,
        Asker(server, "blobs") as asker,
    ):
        answers = client.predict("blobs", arrays(rows))
        truth = np.mean(answers.label == rows.labels)
        asker.page()
        unchecked = viewfuse("promote", bad, live, "--check", store)
        assert (unchecked.returncode, "no labelled row" in unchecked.stderr) == (1, True)
        client.feedback("blobs", zip(answers.id, rows.labels, strict=True))
        kept = scrape(asker)("store_captured_total")
        wait_until(lambda: scrape(asker)("feedback_rows", sample="random_draw") == kept)
        gauge = scrape(asker)("feedback_accuracy_ratio", sample="random_draw")
        assert gauge == pytest.approx(truth, abs=0.02)
        assert scrape(asker)("feedback_accuracy_ratio", sample="all") < truth - 0.2

        found = viewfuse("compare", live, bad, store, "--json", "--report", tmp_path / "r.html")
        found, other = json.loads(found.stdout), Predictor.load(bad).predict(arrays(rows))
        assert found["figures"]["accuracy"]["old"] == pytest.approx(gauge, abs=0.002)
        differ = found["disagreement"]
        # The draw has about 300 plain rows, which gives a standard error of 0.025.
        assert differ["share"] == pytest.approx(np.mean(other.label != answers.label), abs=0.1)
        assert {differ["classes"][0]["old"], differ["classes"][0]["new"]} == {"gull", "tern"}
        assert differ["slices"][0]["disagreement"] > differ["share"]
        assert "clearly worse" in (tmp_path / "r.html").read_text()

        refused = viewfuse("promote", bad, live, "--check", store)
        assert (refused.returncode, Artifact.open(live).manifest.version) == (1, found["old"])
        assert (
            viewfuse("promote", mgp_artifact, bad, "--check", store, "--model", "blobs").returncode
            == 0
        )
        assert viewfuse("promote", etp_artifact, live).returncode == 0
        wait_until(
            lambda: client.describe("blobs")["version"] == Predictor.load(etp_artifact).version
        )
    assert roll_back(live).manifest.version == Artifact.open(bad).manifest.version == found["old"]

    labelled(store, "blobs", tmp_path / "rows.parquet")
    model = Predictor.load(live)
    source = open_source(tmp_path / "rows.parquet", purpose="evaluate", views=model.manifest.views)
    accuracy = assess(model, source, sample_rows=0).figures["accuracy"]
    assert accuracy.value == pytest.approx(gauge, abs=0.002)
    assert 0.04 < np.ptp(accuracy.interval) < 0.1
    # Unweighted, 5% of the kept rows would be 1.5% of traffic.
    calibrated = Predictor(*recalibrate(Artifact.open(live), source, {}, "cpu", Progress()))
    assert calibrated.predict(arrays(traffic(4000, 4))).ood.mean() == pytest.approx(0.05, abs=0.02)


KILLED = """
import os, sys
from viewfuse.artifact.store import Artifact
from viewfuse.artifact.versions import promote

candidate, steps = Artifact.open(sys.argv[1]), iter(range(int(sys.argv[3])))
def crash(event, _):
    if event in ("open", "os.rename", "os.remove", "os.link") and next(steps, None) is None:
        os.kill(os.getpid(), 9)
sys.addaudithook(crash)
promote(candidate, sys.argv[2])
"""


@pytest.mark.slow
def test_a_kill_at_each_step_leaves_one_whole_version_and_fails_no_request(tmp_path):
    old, new = write_toy(tmp_path / "toy"), write_toy(tmp_path / "new", seed=1)
    seen = []
    with serving(old.path, "--reload-seconds", 0.02) as server, load(server, [ROW]) as answers:
        for step in count():
            status = subprocess.run(
                [sys.executable, "-c", KILLED, new.path, old.path, str(step)]
            ).returncode
            seen.append(Predictor.load(old.path).version)
            if seen[-1] == new.manifest.version:
                assert roll_back(old.path).manifest == old.manifest
            if not status:
                break
    assert set(seen[:-1]) == {old.manifest.version, new.manifest.version}
    assert {status for _, status, _ in answers} == {200}
    print(f"{step} kills, {len(answers)} requests")


def test_a_version_that_came_during_the_check_is_not_replaced(tmp_path):
    checked = write_toy(tmp_path / "toy").manifest.version
    later = write_toy(tmp_path / "toy", seed=1)
    with pytest.raises(ArtifactError, match="during the check"):
        promote(write_toy(tmp_path / "new", seed=2), later.path, checked)
    assert Artifact.open(later.path).manifest == later.manifest

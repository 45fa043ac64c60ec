"""Damage is named, and a failed write loses nothing."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support.synthetic import arrays, blobs
from viewfuse import Predictor, ViewfuseError
from viewfuse.artifact.folder import MANIFEST, state_folder
from viewfuse.artifact.store import GRAPH, STATE, Artifact, write_artifact
from viewfuse.artifact.versions import keep_versions, unpurged

REPLACE = """
import os, pathlib, resource, signal, sys
from viewfuse.artifact.store import Artifact, write_artifact
new = Artifact.open(sys.argv[1])
files = {role: new.read(role) for role in new.manifest.files}
if sys.argv[3] == "full":
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
else:
    steps = iter(range(int(sys.argv[3]), -1, -1))
    def die_in_time(event, _):
        if event in ("os.rename", "os.remove") and not next(steps):
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(die_in_time)
write_artifact(sys.argv[2], new.manifest, files)
"""


@pytest.fixture
def folder(mgp_artifact, tmp_path):
    return write_artifact(tmp_path / "model", *content(mgp_artifact)).path


def stored(folder, role):
    return folder / Artifact.open(folder).manifest.files[role].name


def content(folder):
    artifact = Artifact.open(folder)
    return artifact.manifest, {role: artifact.read(role) for role in artifact.manifest.files}


def replace(source, folder, fault):
    command = [sys.executable, "-c", REPLACE, source, folder, str(fault)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-1], "cut"),
        (lambda data: b"", "cut"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "damaged"),
    ],
)
@pytest.mark.parametrize("role", [GRAPH, MANIFEST])
def test_a_damaged_file_is_named(folder, role, damage, words):
    path = folder / MANIFEST if role == MANIFEST else stored(folder, role)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ViewfuseError, match=f"{path.name}.* {words}"):
        Predictor.load(folder, device="cpu")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format": 99, "novelty": 1}, "has format 99.*upgrade"),
        ({"classes": ["tern", "gull", "wren"]}, "was edited"),
        ({"views": []}, "damaged at views"),
        ({"files": {GRAPH: {"name": "../x", "sha256": "", "size": 0}}}, "damaged at files"),
    ],
)
def test_a_changed_manifest_is_refused(folder, change, words):
    fields = json.loads((folder / MANIFEST).read_text())
    (folder / MANIFEST).write_text(json.dumps(fields | change))
    with pytest.raises(ViewfuseError, match=words):
        Predictor.load(folder, device="cpu")


def test_a_graph_that_answers_otherwise_fails_the_probes(folder, etp_artifact):
    manifest, files = content(folder)
    write_artifact(folder, manifest, files | {GRAPH: content(etp_artifact)[1][GRAPH]})
    with pytest.raises(ViewfuseError, match="fails its probes"):
        Predictor.load(folder, device="cpu")


def test_predicting_needs_neither_the_state_nor_torch(folder):
    shutil.rmtree(state_folder(folder))
    program = (
        "import sys, viewfuse; print(viewfuse.Predictor.load(sys.argv[1], device='cpu')"
        ".predict({'sound': [[0, 0, 0]]}).probabilities.shape, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, folder]) == b"(1, 3) False\n"


def test_predictions_are_frozen(mgp_artifact):
    answer = Predictor.load(mgp_artifact, device="cpu").predict(arrays(blobs(2)))
    with pytest.raises(ValueError, match="read-only"):
        answer.probabilities[0] = 0
    with pytest.raises(AttributeError):
        answer.label = None


@pytest.mark.parametrize("name", ["thesis.tex", MANIFEST, "versions.json"])
def test_a_folder_with_other_files_is_left_alone(mgp_artifact, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ViewfuseError, match="not empty and is no artifact"):
        write_artifact(tmp_path, *content(mgp_artifact))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("change", [{"format": 99}, {"classes": ["tern", "gull", "wren"]}])
def test_a_version_that_cannot_be_read_is_not_saved_over(folder, etp_artifact, change):
    fields = json.loads((folder / MANIFEST).read_text())
    (folder / MANIFEST).write_text(json.dumps(fields | change))
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(ViewfuseError, match="nothing was saved"):
        write_artifact(folder, *content(etp_artifact))
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_the_state_lies_apart_and_only_its_owner_can_read_it(folder):
    assert {path.name.split("-")[0] for path in folder.glob("*-*.*")} == {"graph", "summary"}
    state = folder.with_name("model.state")
    assert {path.name.split("-")[0] for path in state.iterdir()} == {"state", "learnt"}
    assert not any(path.stat().st_mode & 0o077 for path in (state, *state.iterdir()))


def test_a_purge_spares_and_names_the_state_of_a_model_that_was_moved(folder, etp_artifact):
    state = set(state_folder(folder).iterdir())
    moved = folder.rename(folder.with_name("old"))
    write_artifact(folder, *content(etp_artifact))
    keep_versions(folder, 1)
    assert state <= set(state_folder(folder).iterdir())
    assert "state-" in unpurged(folder)
    assert "none was deleted" in unpurged(moved)
    assert unpurged(etp_artifact) is None


def test_a_variable_moves_the_state(mgp_artifact, tmp_path, monkeypatch):
    manifest, files = content(mgp_artifact)
    monkeypatch.setenv("VIEWFUSE_STATE_DIR", str(tmp_path / "private"))
    saved = write_artifact(tmp_path / "served" / "model", manifest, files)
    assert saved.read(STATE) == files[STATE]
    assert not list((tmp_path / "served").rglob("*state*"))


def test_purging_removes_the_old_files_and_keeps_a_users_own(folder, etp_artifact):
    (folder / "notes.txt").write_text("mine")
    write_artifact(folder, *content(etp_artifact))
    keep_versions(folder, 1)
    expected = {path.name for path in etp_artifact.iterdir()} | {"notes.txt"}
    assert {path.name for path in folder.iterdir()} == expected


@pytest.mark.parametrize(("step", "method"), [(0, "mgp"), (2, "mgp"), (4, "mgp"), (5, "etp")])
def test_a_writer_killed_at_any_step_leaves_a_whole_artifact(folder, etp_artifact, step, method):
    keep_versions(folder, 1)
    assert replace(etp_artifact, folder, step).returncode == -9
    assert content(folder)[0].method == method
    write_artifact(folder, *content(etp_artifact))
    assert {p.name for p in folder.iterdir()} == {p.name for p in etp_artifact.iterdir()}


def test_a_full_disk_keeps_the_old_artifact_and_leaves_no_half_new_one(folder, etp_artifact):
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    for target in (folder, folder.with_name("new")):
        assert (
            f"cannot write an artifact to {target}" in replace(etp_artifact, target, "full").stderr
        )
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
    assert not folder.with_name("new").exists()

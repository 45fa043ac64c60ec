"""train, inspect and update, as a user runs them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.command import VIEWFUSE, assert_refused, viewfuse
from tests.support.server import serving, wait_until
from tests.support.synthetic import blobs, save_npz, save_parts
from viewfuse.artifact.store import STATE, Artifact


@pytest.fixture
def data(tmp_path):
    return save_npz(tmp_path / "rows.npz", blobs())


def test_train_says_what_it_read_and_its_settings_come_back(data, tmp_path):
    config, out = tmp_path / "config.toml", tmp_path / "model"
    config.write_text("seed = 1\r\ncoverage = 0.9\r\n[mgp]\r\ndraws = 32\r\n", encoding="utf-16")
    result = viewfuse("train", data, "--out", out, "--config", config, "--seed", 7, "--no-state")
    assert result.stdout.startswith(f"saved {out}: MGP version ")
    assert "rows: 240\nviews: 3: image (8), caption (5), sound (3)\nclasses: 3: " in result.stderr
    manifest = json.loads(viewfuse("inspect", out, "--json").stdout)
    settings = manifest["settings"]
    assert (settings["seed"], settings["coverage"], settings["mgp"]["draws"]) == (7, 0.9, 32)
    assert STATE not in manifest["files"]
    assert f"version   {manifest['version']} (format 3)" in viewfuse("inspect", out).stdout


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[mgp]\nbasis = 3", "there is no setting 'mgp.basis'"),
        ("coverage = 95", "'coverage': Input should be less than 1, got 95"),
        ("seed = ", "config.toml is not valid TOML"),
    ],
)
def test_a_bad_config_is_named(data, tmp_path, text, words):
    (config := tmp_path / "config.toml").write_text(text)
    assert_refused(viewfuse("train", data, "--out", tmp_path / "m", "--config", config), words)


def test_a_folder_of_other_files_is_refused_before_training(data, tmp_path):
    assert_refused(viewfuse("train", data, "--out", tmp_path), "rows.npz", "no artifact")


def test_a_damaged_part_is_named_and_the_old_artifact_stays(mgp_artifact, tmp_path):
    out, parts = shutil.copytree(mgp_artifact, tmp_path / "m"), tmp_path / "parts"
    part = save_parts(parts, blobs(), 3) / "part-2.parquet"
    part.write_bytes(part.read_bytes()[:-100])
    assert_refused(viewfuse("train", parts, "--out", out), "part-2.parquet")
    assert Artifact.open(out).manifest == Artifact.open(mgp_artifact).manifest


def test_cuda_never_falls_back(data, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = viewfuse("train", data, "--out", tmp_path / "m", "--device", "cuda")
    assert_refused(result, "cannot train on CUDA: ")


@pytest.mark.parametrize(("module", "extra"), [("torch", "train"), ("distributed", "cluster")])
def test_a_missing_extra_is_named(data, tmp_path, module, extra):
    program = f"import sys; sys.modules[{module!r}] = None; import viewfuse_cli.__main__"
    arguments = ["train", data, "--out", tmp_path / "m", "--scheduler", "unused"]
    result = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True
    )
    assert_refused(result, f"needs the '{extra}' extra")


def test_inspect_names_what_is_no_artifact(data, tmp_path):
    assert_refused(viewfuse("inspect", tmp_path), "has no manifest.json")
    assert_refused(viewfuse("inspect", data), "is a file")


def test_a_running_server_picks_up_an_update(mgp_artifact, tmp_path):
    model = shutil.copytree(mgp_artifact, tmp_path / "birds")
    shutil.copytree(f"{mgp_artifact}.state", tmp_path / "birds.state")
    rows = blobs(120, classes=("gull", "tern", "wren", "auk"))
    new = save_npz(tmp_path / "new.npz", rows.take(rows.labels == "auk"))
    with serving(model) as server:
        result = viewfuse("update", model, new, "--out", model)
        assert "new classes: auk" in result.stderr
        wait_until(lambda: "auk" in httpx.get(f"{server.url}/v1/models/birds").json()["classes"])
    assert Artifact.open(model).manifest.parent == Artifact.open(mgp_artifact).manifest.version


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_behind_stdout_is_named(mgp_artifact):
    with Path("/dev/full").open("w") as full:
        command = [*VIEWFUSE, "inspect", mgp_artifact]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert_refused(result, "No space left")

"""A folder keeps its last versions, and any number of writers and readers can share it."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, pairwise
from pathlib import Path

import pytest

from tests.service.toy import write_toy
from viewfuse import Predictor, ViewfuseError
from viewfuse.artifact.folder import MANIFEST
from viewfuse.artifact.store import GRAPH, Artifact, write_artifact
from viewfuse.artifact.versions import keep_versions, list_versions, roll_back

FORMAT_1 = Path(__file__).parents[2] / "formats" / "1" / "mgp"


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return write_toy(tmp_path_factory.mktemp("toy")).manifest


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def save(folder, manifest):
    def save(number, parent=None):
        child = manifest.model_copy(update={"parent": parent and parent.manifest.version})
        return write_artifact(folder, child, {GRAPH: b"graph %d" % number}, parent=parent)

    return save


def graphs(folder):
    return sorted(int(path.read_text().split()[1]) for path in folder.glob("graph-*"))


def current(folder):
    return int(Artifact.open(folder).read(GRAPH).split()[1])


def test_the_last_five_are_kept_with_their_parents(folder, save):
    saved = [save(0)]
    for number in range(1, 7):
        saved.append(save(number, saved[-1]))
    names = [artifact.manifest.version for artifact in saved][::-1]
    listed = list_versions(folder)
    assert [(v.version, v.parent) for v in listed] == list(pairwise(names))[:5]
    assert [v.current for v in listed] == [True, False, False, False, False]
    assert graphs(folder) == [2, 3, 4, 5, 6]
    assert Artifact.open(f"{folder}@{names[3]}").read(GRAPH) == b"graph 3"
    assert Artifact.open(f"{folder}/@{names[0]}").read(GRAPH) == b"graph 6"
    for wrong in (names[5], "", "latest"):
        with pytest.raises(ViewfuseError, match=f"has no version '{wrong}': it keeps {names[0]}"):
            Artifact.open(f"{folder}@{wrong}")


def test_a_rollback_skips_a_version_that_was_rejected(folder, save):
    save(0)
    rejected = save(1).manifest.version
    roll_back(folder)
    save(2)
    roll_back(folder)
    assert current(folder) == 0
    with pytest.raises(ViewfuseError, match=f"no version before .* one of .*{rejected} with --to"):
        roll_back(folder)
    roll_back(folder, rejected)
    assert current(folder) == 1


def test_the_version_out_of_use_for_longest_goes_first(folder, save):
    save(0)
    keep_versions(folder, 2)
    save(1)
    roll_back(folder)
    save(2)
    assert graphs(folder) == [0, 2]


def test_a_damaged_version_can_be_left_and_not_returned_to(folder, save):
    first, second = save(0), save(1)
    save(2)
    (folder / MANIFEST).write_text("{")
    (folder / "versions.json").unlink()
    (folder / first.manifest.files[GRAPH].name).write_text("graph 9")
    with pytest.raises(ViewfuseError, match="is damaged"):
        roll_back(folder, first.manifest.version)
    assert roll_back(folder).manifest == second.manifest == Artifact.open(folder).manifest


def test_a_folder_of_format_1_is_restored_byte_for_byte(folder, save):
    shutil.copytree(FORMAT_1, folder)
    old = Artifact.open(folder)
    save(1, old)
    assert Predictor.load(f"{folder}@{old.manifest.version}", device="cpu").manifest == old.manifest
    roll_back(folder)
    assert all(
        (folder / path.name).read_bytes() == path.read_bytes() for path in FORMAT_1.iterdir()
    )


def test_an_at_sign_can_be_part_of_a_name(tmp_path, folder, save):
    version = save(0).manifest.version
    write_toy(tmp_path / "lab@home")
    assert Artifact.open(tmp_path / "lab@home").path.name == "lab@home"
    with pytest.raises(ViewfuseError, match="a version never changes"):
        write_toy(f"{folder}@{version}")


def test_of_two_children_of_one_parent_the_second_is_refused(tmp_path, folder, save):
    parent = save(0)
    with ThreadPoolExecutor(2) as pool:
        attempts = [pool.submit(save, number, parent) for number in (1, 2)]
    codes = [attempt.exception() and attempt.exception().code for attempt in attempts]
    assert sorted(codes, key=bool) == [None, "stale_parent"]
    assert current(folder) == 1 + codes.index(None)
    # In another folder the child replaces whatever is there, as any model does.
    elsewhere = shutil.copytree(folder, tmp_path / "candidate")
    write_artifact(elsewhere, parent.manifest, {GRAPH: b"graph 3"}, parent=parent)
    assert current(elsewhere) == 3


def test_each_step_is_on_disk_before_the_next(folder, save, monkeypatch):
    """After a power cut, the folder may be as it was when it was last synced."""
    synced = []

    def note(descriptor):
        if os.path.samestat(os.fstat(descriptor), folder.parent.stat()):
            synced.append("the folder's name")
        elif os.path.samestat(os.fstat(descriptor), folder.stat()):
            synced.append(
                (graphs(folder), current(folder) if (folder / MANIFEST).exists() else None)
            )

    monkeypatch.setattr(os, "fsync", note)
    save(0)
    keep_versions(folder, 1)
    save(1)
    steps = ["the folder's name", ([0], None), ([0], 0), ([0, 1], 0), ([0, 1], 1)]
    assert [step for step, _ in groupby(synced)] == steps


def test_a_reader_outlives_the_deletion_of_its_version(folder, save):
    save(0)
    reader = Artifact.open(folder)
    keep_versions(folder, 1)
    save(1)
    assert (graphs(folder), reader.read(GRAPH)) == ([1], b"graph 0")


def test_readers_among_writers_never_fail(folder, save):
    save(0)
    keep_versions(folder, 1)
    with ThreadPoolExecutor(2) as pool:
        writes = [pool.submit(save, number) for number in range(1, 61)]
        seen = set()
        while not all(write.done() for write in writes):
            seen.add(current(folder))
    assert all(write.result() for write in writes)
    assert len(seen) > 2
    assert graphs(folder) == [current(folder)]

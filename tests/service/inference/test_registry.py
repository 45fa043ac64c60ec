"""Artifacts that come, change and go under a running server."""

import asyncio
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from tests.service.toy import ROW, random_rows, write_toy
from tests.service.wire import PREDICT, assert_error, client_of, load, roughly, scrape, solo
from tests.support.server import serving, wait_until
from viewfuse import Predictor
from viewfuse.artifact.manifest import Probe
from viewfuse.artifact.store import GRAPH, write_artifact
from viewfuse.schema.views.vector import VectorView
from viewfuse_service.inference.registry import Registry


@pytest.fixture(scope="module")
def watching(tmp_path_factory):
    root = tmp_path_factory.mktemp("watched")
    with serving(root, "--reload-seconds", 0.05) as server, client_of(server) as client:
        yield root, server, client


@pytest.fixture
def live(watching):
    """The server, with its folder emptied again after the test."""
    root, _, client = watching
    yield watching
    for entry in root.iterdir():
        shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
    wait_until(lambda: not versions(client))


def versions(client):
    return {model["name"]: model["version"] for model in client.get("/v1/models").json()["models"]}


def publish(client, folder, **options):
    version = write_toy(folder, **options).manifest.version
    wait_until(lambda: versions(client).get(folder.name) == version)
    return version


def test_models_come_and_go(live):
    root, _, client = live
    assert_error(client.get("/health/ready"), 503, "not_ready", "no model")
    write_toy(root / ".hidden")
    (root / "notes").mkdir()
    (root / "notes.txt").write_text("no model")
    publish(client, root / "toy")
    publish(client, root / 'größe "2" <b>')
    assert set(versions(client)) == {"toy", 'größe "2" <b>'}
    assert client.post('/v1/models/größe "2" <b>:predict', json={"instances": [ROW]}).is_success
    assert scrape(client)("predictions_total", model='größe "2" <b>') == 1
    shutil.rmtree(root / "toy")
    wait_until(lambda: "toy" not in versions(client))
    assert_error(client.post(PREDICT, json={"instances": [ROW]}), 404, "unknown_model")
    assert client.get("/health/ready").status_code == 200
    assert 'model="toy"' not in client.get("/metrics").text


def test_no_request_fails_or_gets_anothers_answer_across_20_reloads(live):
    root, server, client = live
    instances, expected = random_rows(4), {}

    def swap(seed):
        version = publish(client, root / "toy", seed=seed)
        expected[version] = solo(Predictor.load(root / "toy", device="cpu", threads=1), instances)
        return version

    swap(0)
    before = scrape(client)
    with load(server, instances) as answers:
        for seed in range(1, 21):
            version = swap(seed)
            wait_until(lambda v=version: answers and answers[-1][2]["version"] == v)
    for index, status, body in answers:
        assert status == 200
        assert body["predictions"] == [roughly(expected[body["version"]][index])]
    after = scrape(client)
    assert after("reloads_total", result="loaded") == before("reloads_total", result="loaded") + 20
    assert after("reloads_total", result="failed") == before("reloads_total", result="failed")
    assert after("predictions_total") == len(answers)


def cut_graph(new, folder):
    stored = new.manifest.files[GRAPH].name
    (folder / stored).write_bytes(new.read(GRAPH)[:100])
    shutil.copy(new.path / "manifest.json", folder)


def cut_manifest(new, folder):
    (folder / "manifest.json").write_text((new.path / "manifest.json").read_text()[:100])


def no_manifest(new, folder):
    (folder / "manifest.json").unlink()


def wrong_probes(new, folder):
    probes = (Probe(instance=ROW, probabilities=(0.0, 0.0, 1.0)),)
    write_artifact(
        folder, new.manifest.model_copy(update={"probes": probes}), {GRAPH: new.read(GRAPH)}
    )


def no_graph(new, folder):
    write_artifact(folder, new.manifest, {GRAPH: b"no graph"})


@pytest.mark.parametrize("damage", [cut_graph, cut_manifest, no_manifest, wrong_probes, no_graph])
def test_a_bad_artifact_leaves_the_old_one_serving_until_it_is_whole(live, tmp_path, damage):
    root, server, client = live
    old, new = publish(client, root / "toy"), write_toy(tmp_path / "new", seed=1)
    failed = scrape(client)("reloads_total", result="failed")
    with load(server, [ROW]) as answers:
        damage(new, root / "toy")
        wait_until(lambda: scrape(client)("reloads_total", result="failed") > failed)
        seen = len(answers)
        wait_until(lambda: len(answers) > seen + 10)
        assert client.get("/health/ready").status_code == 200
    assert {(status, body["version"]) for _, status, body in answers} == {(200, old)}
    shutil.copytree(new.path, root / "toy", dirs_exist_ok=True)
    wait_until(lambda: versions(client)["toy"] == new.manifest.version)


def test_a_link_may_be_pointed_at_a_model_with_other_views(live, tmp_path):
    root, _, client = live
    write_toy(tmp_path / "1")
    other = {"views": (VectorView(name="z", width=1),), "example": {"z": [1]}, "classes": (0, 1)}
    write_toy(tmp_path / "2", **other)
    for target, row in (("1", ROW), ("2", {"z": [1]})):
        (root / ".next").symlink_to(tmp_path / target)
        (root / ".next").replace(root / "toy")
        wait_until(lambda row=row: client.post(PREDICT, json={"instances": [row]}).is_success)
    assert scrape(client)("predictions_total") == 2
    assert 'view="a"' not in client.get("/metrics").text


def test_a_single_artifact_reloads_too(tmp_path):
    write_toy(tmp_path / "toy")
    with serving(tmp_path / "toy", "--reload-seconds", 0.05) as server, client_of(server) as client:
        assert publish(client, tmp_path / "toy", seed=1) == versions(client)["toy"]


def test_a_stray_manifest_in_the_served_folder_changes_nothing(tmp_path):
    write_toy(tmp_path / "toy")
    shutil.copy(tmp_path / "toy" / "manifest.json", tmp_path)
    with serving(tmp_path, "--reload-seconds", 0.02) as server, client_of(server) as client:
        assert set(versions(client)) == {"toy"}
        (tmp_path / "manifest.json").write_text("{}")
        for seed in (1, 2, 3):  # Each takes a look at the folder.
            publish(client, tmp_path / "other", seed=seed)
        assert set(versions(client)) == {"toy", "other"}


class Loader:
    """A registry of stand-ins for models, whose loads fail while `faults` lasts."""

    def __init__(self, root):
        self.faults, self.counted = [], []
        self.registry = Registry(root, {}, self.load, self.counted.append)
        self.registry.start()

    def load(self, name, folder):
        if self.faults:
            raise self.faults.pop()
        predictor = Predictor.load(folder, device="cpu", threads=1)
        return SimpleNamespace(name=name, predictor=predictor, metrics=Mock())

    def look(self, times):
        for _ in range(times):
            asyncio.run(self.registry.refresh())
        return self.registry.models["toy"].predictor.version


def test_a_load_that_fails_for_a_while_is_tried_again(tmp_path):
    old = write_toy(tmp_path / "toy").manifest.version
    loader = Loader(tmp_path)
    loader.faults = [MemoryError(), OSError()]
    new = write_toy(tmp_path / "toy", seed=1).manifest.version
    assert [loader.look(1) for _ in range(4)] == [old, old, old, new]
    assert loader.counted == ["failed", "loaded"]


@pytest.mark.parametrize("call", ["iterdir", "stat"])
def test_a_folder_that_cannot_be_read_for_a_while_is_not_removed(tmp_path, monkeypatch, call):
    old = write_toy(tmp_path / "toy").manifest.version
    loader, real = Loader(tmp_path), getattr(Path, call)

    def denied(path, **options):  # Permissions would not stop root.
        if "toy" in path.relative_to(tmp_path).parts:
            raise PermissionError
        return real(path, **options)

    new = write_toy(tmp_path / "toy", seed=1).manifest.version
    with monkeypatch.context() as patch:
        patch.setattr(Path, call, denied)
        assert loader.look(3) == old
    assert loader.look(1) == new
    assert loader.counted == ["loaded"]

"""Starting: options, variables, refusals, and trained models from end to end."""

import inspect
import shutil
import socket

import pytest

from tests.service.toy import write_toy
from tests.service.wire import client_of, roughly, scrape, solo
from tests.support.command import assert_refused, viewfuse
from tests.support.server import serving
from tests.support.synthetic import arrays, blobs
from viewfuse import Predictor, ViewfuseError
from viewfuse.artifact.store import GRAPH
from viewfuse.runtime import driver
from viewfuse_cli.serve import serve
from viewfuse_service.server import check_port, run
from viewfuse_service.settings import ServerSettings
from viewfuse_service.v1.schemas import PredictResponse


def test_trained_models_beside_a_damaged_one(mgp_artifact, etp_artifact, tmp_path):
    shutil.copytree(mgp_artifact, tmp_path / "mgp")
    shutil.copytree(etp_artifact, tmp_path / "etp")
    (write_toy(tmp_path / "damaged").path / "manifest.json").write_text("{")
    views = arrays(blobs(12, seed=1))
    instances = [{name: rows[i].tolist() for name, rows in views.items()} for i in range(12)]
    del instances[0]["image"]
    extremes = [{"sound": [value, -value, value]} for value in (1e30, 3.4e38)]
    variables = {"VIEWFUSE_PATH": str(tmp_path), "VIEWFUSE_DEVICE": "auto"}
    with serving(None, env=variables) as server, client_of(server) as client:
        assert scrape(client)("reloads_total", result="failed") == 1
        for name in ("mgp", "etp"):
            route = f"/v1/models/{name}:predict"
            body = client.post(route, json={"instances": instances}).json()
            PredictResponse.model_validate(body, strict=True)
            expected = solo(Predictor.load(tmp_path / name, device="cpu"), instances)
            assert body["predictions"] == roughly(expected)
            strange = client.post(route, json={"instances": extremes}).json()
            assert all(row.ood for row in PredictResponse.model_validate(strange).predictions)
        on_cpu = client.get("/v1/models/mgp").json()["device"] == "cpu"
        assert sum("using the CPU: " in line["message"] for line in server.log()) == on_cpu


def test_every_option_is_a_setting_and_an_option_beats_its_variable(monkeypatch):
    # A key on the command line would show in every listing of processes.
    assert set(ServerSettings.model_fields) == {*inspect.signature(serve).parameters, "api_key"}
    monkeypatch.setenv("VIEWFUSE_PORT", "9001")
    monkeypatch.setenv("VIEWFUSE_MAX_ROWS", "7")
    settings = ServerSettings.from_options(path="here", port=9002, max_rows=None)
    assert (settings.port, settings.max_rows) == (9002, 7)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({}, r"PATH \(VIEWFUSE_PATH\)"),
        ({"path": ".", "port": 70000}, "--port .* 65535, got 70000"),
        ({"path": ".", "device": "tpu"}, "--device .*'cuda', got 'tpu'"),
        ({"path": ".", "max_batch": 0}, "--max-batch"),
    ],
)
def test_a_bad_option_is_named(options, phrase):
    with pytest.raises(ViewfuseError, match=phrase):
        ServerSettings.from_options(**options)


def test_a_port_in_use(models_folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert_refused(viewfuse("serve", models_folder, "--port", port), f"port {port}", "in use")
        with pytest.raises(ViewfuseError, match="already in use"):
            check_port("127.0.0.1", port)
    check_port("127.0.0.1", 0)


def test_a_path_without_a_working_artifact(tmp_path):
    artifact = write_toy(tmp_path / "toy")
    graph = artifact.path / artifact.manifest.files[GRAPH].name
    graph.write_bytes(graph.read_bytes()[:-1])
    for path, phrase in (
        (tmp_path / "absent", "is not there"),
        (graph, "is a file"),
        (artifact.path, "is cut"),
        (tmp_path, "is cut"),
    ):
        with pytest.raises(ViewfuseError, match=phrase):
            run(ServerSettings(path=path, port=0, device="cpu"))


def test_cuda_never_falls_back(models_folder):
    if driver.fault() is None:
        pytest.skip("this machine has a GPU")
    result = viewfuse("serve", models_folder, "--port", 0, "--device", "cuda")
    assert_refused(result, "CUDA was asked for and does not work")
    assert len(result.stderr.splitlines()) == 1

"""A GPU that fails under a running server, through onnxruntime's real CUDA provider."""

from tests.service.toy import ROW, write_toy
from tests.service.wire import PREDICT, assert_error, client_of
from tests.support.cuda import stub_environment
from tests.support.server import serving

# The stub computes nothing, so no probe could pass.
WITHOUT_PROBES = "import viewfuse\nviewfuse.Predictor._replay_probes = lambda *_: None\n"
OUT_OF_MEMORY, LAUNCH_FAILURE = "2", "719"


def test_a_fatal_error_fails_liveness_and_a_lack_of_memory_does_not(tmp_path, monkeypatch):
    write_toy(tmp_path / "toy")
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_PROBES)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    fault = tmp_path / "fault"
    with (
        serving(tmp_path / "toy", "--device", "cuda", env=stub_environment(fault)) as server,
        client_of(server) as client,
    ):
        cases = (
            (OUT_OF_MEMORY, (503, "out_of_memory"), 200),
            (LAUNCH_FAILURE, (500, "device_fault"), 503),
        )
        for status, error, health in cases:
            fault.write_text(status)
            assert_error(client.post(PREDICT, json={"instances": [ROW]}), *error)
            for path in ("/health/live", "/v2/health/live", "/health/ready"):
                assert client.get(path).status_code == health
        assert_error(client.get("/health/live"), 503, "device_lost", "restart")

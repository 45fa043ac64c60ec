"""How a session picks its device and its threads, tested without a GPU."""

import os
import subprocess
import sys
from importlib import metadata

import numpy as np
import onnxruntime as ort
import pytest

from tests.service.toy import ROW, VECTORS, toy_graph, write_toy
from viewfuse import Predictor
from viewfuse.batch import Batch
from viewfuse.data.apply.decoder import Decoder
from viewfuse.errors import ArtifactError, DeviceError, SettingsError
from viewfuse.runtime import driver
from viewfuse.runtime import providers as runtime
from viewfuse.runtime.cores import usable_cores
from viewfuse.runtime.session import Session

GRAPH = toy_graph()
BATCH = Decoder(VECTORS, {}).from_instances([ROW])


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_a_working_gpu_is_taken_without_tf32_or_fallback(gpu, caplog, device):
    assert Session(GRAPH, BATCH, device).devices == ("cuda",)
    _, preload, (provider, options) = gpu.events
    assert (preload, provider, options["use_tf32"]) == ("preload", runtime.CUDA, "0")
    assert gpu.fallback is False
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("create", "driver version is insufficient"),
        ("silent", "could not start its CUDA provider"),
        ("run", "no kernel image is available"),
    ],
)
def test_a_broken_gpu_is_judged_by_the_session_and_a_run(gpu, caplog, fault, cause):
    gpu.fault = fault
    assert [Session(GRAPH, BATCH, "auto").devices for _ in range(2)] == [("cpu",)] * 2
    (line,) = caplog.messages
    assert line.startswith("using the CPU: ")
    assert cause in line
    with pytest.raises(DeviceError, match=cause):
        Session(GRAPH, BATCH, "cuda")


def test_a_card_with_no_kernels_is_named(gpu):
    gpu.fault, gpu.driver.card = "run", (10, 0)
    with pytest.raises(DeviceError, match=r"compute capability 10\.0, .* 7\.5 to 9\.0, and 12"):
        Session(GRAPH, BATCH, "cuda")


def test_auto_runs_each_batch_where_its_size_is_faster(gpu, tmp_path):
    write_toy(tmp_path / "toy")
    gpu.seconds = {"cpu": lambda rows: 1e-4 * rows, "cuda": lambda rows: 3e-3 + 1e-6 * rows}
    predictor = Predictor.load(tmp_path / "toy")
    assert predictor.device == "cuda"
    assert gpu.runs[-2:] == [("cpu", 1), ("cuda", 1)]  # The probes are replayed on both.
    for rows in (1, 31, 32, 1000):
        predictor.run(Batch.join([BATCH] * rows))
    assert gpu.runs[-4:] == [("cpu", 1), ("cpu", 31), ("cuda", 32), ("cuda", 1000)]


def test_only_auto_leaves_a_gpu_that_is_always_slower(gpu, caplog):
    gpu.seconds = {"cpu": lambda rows: 1e-2 * rows, "cuda": lambda rows: 2e-2 * rows}
    assert Session(GRAPH, BATCH, "auto").devices == ("cpu",)
    assert caplog.messages == ["using the CPU: it is faster than CUDA for this model"]
    assert max(rows for _, rows in gpu.runs) == 32
    assert Session(GRAPH, BATCH, "cuda").devices == ("cuda",)


def test_a_run_that_fails_for_its_own_rows_does_not_lose_the_gpu(gpu):
    opened = Session(GRAPH, BATCH, "cuda")
    with pytest.raises(DeviceError, match="failed on cuda"):
        opened.run(Batch(BATCH.inputs[::-1], BATCH.present))
    assert not opened.cuda.lost


def test_the_cpu_is_taken_without_a_look_at_the_gpu(gpu):
    assert Session(GRAPH, BATCH, "cpu").devices == ("cpu",)
    assert gpu.events == [runtime.CPU]
    assert gpu.options.intra_op_num_threads == usable_cores()


def test_real_onnxruntime_without_a_gpu_is_not_believed(monkeypatch, capfd):
    if driver.fault() is None:
        pytest.skip("this machine has a GPU")
    monkeypatch.setattr(driver, "fault", lambda: None)
    monkeypatch.setattr(driver, "capability", lambda: (9, 0))
    with pytest.raises(DeviceError, match="CUDA"):
        Session(GRAPH, BATCH, "cuda")
    assert capfd.readouterr() == ("", "")


def test_both_wheels_are_named_as_the_cause(monkeypatch):
    monkeypatch.setattr(metadata, "distribution", lambda name: name)
    monkeypatch.setattr(ort, "get_available_providers", lambda: [runtime.CPU])
    with pytest.raises(DeviceError, match="both installed"):
        Session(GRAPH, BATCH, "cuda")
    monkeypatch.delattr(ort, "InferenceSession")
    with pytest.raises(DeviceError, match=r"does not load.*both installed"):
        Session(GRAPH, BATCH, "cpu")


@pytest.mark.parametrize("device", ["auto", "cpu", "cuda"])
@pytest.mark.parametrize("graph", [b"", GRAPH[:200]], ids=["empty", "cut"])
def test_a_damaged_graph_is_the_artifacts_fault(gpu, device, graph):
    with pytest.raises(ArtifactError, match="graph is damaged"):
        Session(graph, BATCH, device)


def test_a_failed_run_is_the_devices_fault(capfd):
    with pytest.raises(DeviceError, match="failed on cpu"):
        Session(GRAPH, BATCH, "cpu").run(Batch(BATCH.inputs[::-1], BATCH.present))
    assert capfd.readouterr() == ("", "")


def test_no_rows_give_empty_outputs_of_the_right_shapes():
    opened = Session(GRAPH, BATCH, "cpu")
    empty = opened.run(BATCH.take(slice(0)))
    for name, values in opened.run(BATCH).items():
        np.testing.assert_array_equal(empty[name], values[:0], strict=True)


@pytest.mark.parametrize("arguments", [("gpu", None), ("cpu", 0)])
def test_bad_arguments(arguments):
    with pytest.raises(SettingsError, match="expected"):
        Session(GRAPH, BATCH, *arguments)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/pod/app", {"pod/app/cpu.max": "max 100000", "pod/cpu.max": "300000 100000"}, 3),
        ("2:cpu,cpuacct:/host", {"cpu/cpu.cfs_quota_us": "400", "cpu/cpu.cfs_period_us": "100"}, 4),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 16),
        ("", {}, 16),
    ],
)
def test_threads_follow_the_cgroup_and_the_affinity(tmp_path, monkeypatch, groups, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == expected


def test_telemetry_is_off_before_onnxruntime_loads():
    script = (
        "import os, sys, viewfuse.runtime.session\n"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    )
    variables = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=variables, text=True)
    assert printed.split() == ["1", "False"]

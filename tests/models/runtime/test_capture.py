"""CUDA graphs with no GPU: on a pretended one, and in the real provider over stub libraries."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.support.cuda import stub_environment
from tests.support.server import wait_until
from viewfuse import Predictor
from viewfuse.errors import DeviceError
from viewfuse_service.telemetry.model_metrics import ModelMetrics

FORMATS = Path(__file__).parents[2] / "formats"
SIZES = [8, 64, 512, 4096]


def load(device="cuda", name="3/mgp", **options):
    return Predictor.load(FORMATS / name, device=device, threads=1, **options)


def rows_of(predictor, count, seed=0):
    probes = predictor.decoder.from_instances([p.instance for p in predictor.manifest.probes])
    batch = probes.take(np.arange(count) % len(probes))
    for spec, values in zip(predictor.manifest.views, batch.inputs, strict=True):
        if spec.is_plain:
            values *= np.random.default_rng(seed).uniform(0.5, 1.5, values.shape)
    return batch


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    np.testing.assert_allclose(found["probabilities"], expected["probabilities"], atol=1e-4)
    np.testing.assert_allclose(found["ood_score"], expected["ood_score"], atol=1e-2)


@pytest.mark.parametrize("name", ["3/mgp", "3/etp", "3/table", "3/recordings"])
def test_a_batch_takes_the_next_size_and_padding_changes_no_answer(gpu, name):
    cpu, cuda = load("cpu", name), load("cuda", name)
    sizes = cuda.session.cuda.sizes
    assert list(cuda.session.cuda.captured) == sizes
    for rows in (sizes[1], sizes[0] + 1, sizes[0], 1):  # Each finds the rows of the one before.
        batch = rows_of(cpu, rows, seed=rows)
        found = cuda.run(batch)
        assert gpu.runs[-1] == ("replay", min(size for size in sizes if size >= rows))
        assert_same(found, cpu.run(batch))


def test_threads_get_their_own_answers_and_one_thread_talks_to_cuda(gpu):
    cpu, cuda = load("cpu"), load()
    batches = [rows_of(cpu, 1 + seed % 8, seed) for seed in range(60)]
    with ThreadPoolExecutor(6) as pool:
        for batch, found in zip(batches, pool.map(cuda.run, batches), strict=True):
            assert_same(found, cpu.run(batch))
    assert len(gpu.threads) == 1


def test_the_next_piece_is_staged_while_one_runs(gpu):
    cpu, cuda = load("cpu"), load()
    batch, staged, overlapped = rows_of(cpu, 16), threading.Semaphore(0), []
    captured = cuda.session.cuda.captured[8]
    stage = captured.stage
    captured.stage = lambda feeds: (stage(feeds), staged.release())[0]
    gpu.skips = lambda _: (
        not overlapped
        and overlapped.append(staged.acquire(timeout=30) and staged.acquire(timeout=30))
    )
    assert_same(cuda.run(batch, max_rows=8), cpu.run(batch))
    assert overlapped == [True]


@pytest.mark.parametrize("good_replays", [0, 2], ids=["always", "in the second order"])
def test_a_size_that_fails_the_probes_is_dropped_for_the_plain_path(gpu, caplog, good_replays):
    gpu.skips = lambda rows: rows == 64 and gpu.runs.count(("replay", 64)) > good_replays
    cpu, cuda = load("cpu"), load()
    (line,) = caplog.messages
    assert line.startswith("the CUDA graph for 64 rows is dropped for the plain path")
    gauges = [m for m in ModelMetrics("m", cuda).collect() if m.name == "viewfuse_cuda_graph"]
    found = {int(s.labels["rows"]): s.value for gauge in gauges for s in gauge.samples}
    assert found == {8: 1, 64: 0, 512: 1, 4096: 1}
    found = cuda.run(batch := rows_of(cpu, 40))
    assert gpu.runs[-1] == ("cuda", 40)
    assert_same(found, cpu.run(batch))


@pytest.mark.parametrize("name", ["1/mgp", "2/mgp"])
def test_an_earlier_format_takes_the_plain_path(gpu, name):
    cuda = load(name=name)
    cuda.run(rows_of(cuda, 3))
    assert {way for way, _ in gpu.runs} == {"cuda"}


def test_memory_is_bounded_and_given_back(gpu):
    cuda = load(gpu_bytes=5000 << 20)
    limits = [int(event[1]["gpu_mem_limit"]) for event in gpu.events if type(event) is tuple]
    assert (len(limits), sum(limits)) == (5, 5000 << 20)
    assert gpu.driver.blocks
    del cuda
    wait_until(lambda: not gpu.driver.blocks)


def test_a_batch_that_does_not_fit_runs_in_halves_and_then_is_refused(gpu):
    cpu, cuda = load("cpu", "2/mgp"), load(name="2/mgp")
    batch, gpu.room = rows_of(cpu, 21), 6
    assert_same(cuda.run(batch), cpu.run(batch))
    gpu.room = 0
    with pytest.raises(DeviceError) as caught:
        cuda.run(batch)
    assert (caught.value.code, cuda.device_lost) == ("out_of_memory", False)


ON_STUB = """
import ctypes, json, logging, sys
from viewfuse import Predictor
from viewfuse.runtime import cuda

dropped = []
cuda.logger.warning = lambda _, rows, reason: dropped.append(reason)
Predictor._replay_probes = lambda *_: None
cuda.CudaGraph._check = lambda *_: None
predictor = Predictor.load(sys.argv[1], device="cuda")
def count(name):
    return ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), name).value
before = count("launches")
predictor.predict([predictor.manifest.probes[0].instance])
sizes = len(predictor.session.cuda.sizes)
print(json.dumps([dropped, count("captures") - sizes, count("launches") - before]))
"""


@pytest.mark.parametrize("name", ["mgp", "table"])
def test_the_real_provider_captures_each_size_once_and_a_request_is_one_launch(name):
    """The stub computes nothing, so the checks at loading are left out. It cannot convolve."""
    command = [sys.executable, "-c", ON_STUB, FORMATS / "3" / name]
    result = subprocess.run(command, capture_output=True, env=os.environ | stub_environment())
    assert result.returncode == 0, result.stderr.decode()
    assert json.loads(result.stdout) == [[], 0, 1]

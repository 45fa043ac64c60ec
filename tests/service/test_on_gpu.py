"""Trained graphs on a real GPU, in a process without torch, which would hide missing libraries."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from viewfuse.runtime import driver

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(driver.fault() is not None, reason="there is no NVIDIA GPU"),
]

COMPARE = """
import json, sys
import numpy as np
from viewfuse import Predictor
from viewfuse.batch import Batch

cpu, other = (Predictor.load(sys.argv[1], device=device) for device in ("cpu", sys.argv[2]))
probes = cpu.decoder.from_instances([probe.instance for probe in cpu.manifest.probes])
draws, worst = np.random.default_rng(0), 0.0
for rows in (5000, 1, 300, 7, 65):
    plain = probes.take(draws.integers(len(probes), size=rows))
    views = zip(cpu.manifest.views, plain.inputs)
    noisy = tuple(spec.add_noise(own, 0.1, draws).astype(spec.dtype) for spec, own in views)
    batch = Batch(noisy, plain.present)
    first, second = (own.run(batch)["probabilities"] for own in (cpu, other))
    worst = np.maximum(worst, np.abs(first - second).max())
cuda = other.session.cuda
dropped = sorted(set(cuda.sizes) - set(cuda.captured)) if cuda else []
found = {"device": other.device, "dropped": dropped, "torch": "torch" in sys.modules}
print(json.dumps([float(worst), found]))
"""
SAMPLES = ["1/mgp", "2/etp", "3/mgp", "3/etp", "3/table", "3/recordings"]
"""Between them they have every kind of view."""


def compare(name, device):
    command = [sys.executable, "-c", COMPARE, Path(__file__).parents[1] / "formats" / name, device]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("name", SAMPLES)
def test_cuda_agrees_with_the_cpu_and_keeps_every_captured_size(name):
    worst, found = compare(name, "cuda")
    assert found == {"device": "cuda", "dropped": [], "torch": False}
    assert worst <= 1e-4


def test_auto_agrees_with_the_cpu_on_whichever_device_it_takes():
    assert compare("3/mgp", "auto")[0] <= 1e-4

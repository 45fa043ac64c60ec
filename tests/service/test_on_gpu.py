"""Trained graphs on a real GPU, in a process without torch, which would hide missing libraries."""

import json
import subprocess
import sys

import pytest

from viewfuse.runtime import providers as runtime

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(runtime.driver_fault() is not None, reason="there is no NVIDIA GPU"),
]

COMPARE = """
import json, sys
import numpy as np
from viewfuse.artifact.store import GRAPH, Artifact
from viewfuse.batch import Batch
from viewfuse.runtime.session import Session

artifact = Artifact.open(sys.argv[1])
views, graph, draws = artifact.manifest.views, artifact.read(GRAPH), np.random.default_rng(0)
cpu, other = Session(graph, "cpu"), Session(graph, sys.argv[2], cpu_nodes=sys.argv[3] == "True")
worst = 0.0
for rows in (1, 7, 4096):
    present = draws.random((rows, len(views))) < 0.7
    present[:, 0] = True
    inputs = [draws.normal(size=(rows, v.width)) * present[:, [i]] for i, v in enumerate(views)]
    first, second = (s.run(Batch(tuple(inputs), present))["probabilities"] for s in (cpu, other))
    worst = np.maximum(worst, np.abs(first - second).max())
print(json.dumps({"device": other.device, "worst": float(worst), "torch": "torch" in sys.modules}))
"""


def compare(artifact, device, cpu_nodes):
    command = [sys.executable, "-c", COMPARE, artifact, device, str(cpu_nodes)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(params=["mgp_artifact", "etp_artifact"])
def artifact(request):
    return request.getfixturevalue(request.param)


def test_cuda_agrees_with_the_cpu(artifact):
    found = compare(artifact, "cuda", cpu_nodes=True)
    assert (found["device"], found["torch"]) == ("cuda", False)
    assert found["worst"] <= 1e-4


def test_auto_agrees_with_the_cpu_on_whichever_device_it_takes(artifact):
    assert compare(artifact, "auto", cpu_nodes=True)["worst"] <= 1e-4


def test_no_node_is_left_to_the_cpu(artifact):
    assert compare(artifact, "cuda", cpu_nodes=False)["device"] == "cuda"

"""The peers, their environments, and the settings that each gets to choose from."""

import json
import subprocess
import sys
from pathlib import Path

import httpx

from benchmarks.servers.process import Process, free_port
from viewfuse.runtime.cores import usable_cores

HERE = Path(__file__).parent
CORES = usable_cores()

SETTINGS = {
    "Triton": [
        {"answer": answer, "wait": wait, "threads": threads}
        for answer in ("tensors", "text")
        for wait, threads in ((0, 1), (0.002, 1), (0, CORES))
    ],
    "FastAPI": [
        {"async": on_loop, "threads": threads}
        for on_loop in (True, False)
        for threads in (1, CORES)
    ],
    "LitServe": [
        {"wait": 0, "fast_queue": False, "threads": 1},
        {"wait": 0, "fast_queue": True, "threads": 1},
        {"wait": 0.005, "fast_queue": True, "threads": 1},
    ],
    "MLServer": [
        {"batch": 0, "wait": 0, "threads": CORES},
        {"batch": 32, "wait": 0.005, "threads": 1},
        {"batch": 32, "wait": 0.005, "threads": CORES},
    ],
    "BentoML": [
        {"batch": False, "threads": CORES},
        {"batch": True, "threads": 1},
        {"batch": True, "threads": CORES},
    ],
}


def python_of(peer, environments):
    """The peer's interpreter. Its environment is built on first use."""
    folder, wanted = environments / peer.lower(), HERE / "requirements" / f"{peer.lower()}.txt"
    python, stamp = folder / "bin" / "python", folder / "requirements.txt"
    if not stamp.exists() or stamp.read_text() != wanted.read_text():
        print(f"installing {peer} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        pip = [sys.executable, "-m", "pip", "--python", python]
        subprocess.run([*pip, "install", "-q", "-r", wanted], check=True, stdout=sys.stderr)
        stamp.write_text(wanted.read_text())
    return python


def version_of(peer, environments, process):
    if peer == "Triton":  # The server's version is not that of its wheel.
        with process.awake():
            return httpx.get(f"http://127.0.0.1:{process.port}/v2", trust_env=False).json()[
                "version"
            ]
    script = f"from importlib.metadata import version; print(version({peer!r}))"
    return subprocess.check_output([python_of(peer, environments), "-c", script], text=True).strip()


def peer_process(peer, settings, workload, environments):
    port = free_port()
    env = {
        "PEER": json.dumps(settings | {"port": port, "artifact": str(workload.artifact)}),
        "PYTHONPATH": str(HERE / "peers"),
    }
    if peer in ("MLServer", "Triton"):
        requests = workload.tensors("/v2/models/model/infer")
    else:
        requests = workload.rows("/predict")
    command = [python_of(peer, environments), HERE / "peers" / f"with_{peer.lower()}.py"]
    return Process(command, port, requests, env)


def record_in(body, like):
    """The first row's fields, from any contender's answer. `like` is a record of the same model."""
    answer = json.loads(body)
    if isinstance(answer, list):
        return answer[0]
    if "outputs" not in answer:
        return answer["predictions"][0]
    outputs = {output["name"]: output["data"] for output in answer["outputs"]}
    if "predictions" in outputs:
        return json.loads(outputs["predictions"][0])
    record = {name: values for name, values in outputs.items() if name in like}
    return record | {"views": like["views"]}

"""The checks that deploy/check-image runs inside a container, as the image's own user."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import httpx
import pyarrow
import pyarrow.parquet
from scipy.io import savemat

from viewfuse.runtime import driver
from viewfuse.runtime.providers import preload_libraries

HERE = Path(__file__).parent
CONFIG = json.loads((HERE / "config.json").read_text())
DEFAULT_COMMAND = [*CONFIG["Entrypoint"], *CONFIG["Cmd"]]
MODELS = Path("/models")
STOP_SECONDS = 45
"""What Compose gives the server to stop."""


def require(holds, fault):
    if not holds:
        sys.exit(f"check failed: {fault}")


def artifacts():
    return sorted(manifest.parent for manifest in MODELS.glob("*/manifest.json"))


def check_libraries():
    require(not find_spec("torch"), "a serving image holds torch")
    pins = {pin for file in HERE.glob("constraints*.txt") for pin in file.read_text().split()}
    found = {f"{d.name}=={d.version}" for d in metadata.distributions() if d.name != "viewfuse"}
    require(found <= pins, f"no constraints file pins {', '.join(sorted(found - pins))}")


def check_cuda():
    require(not preload_libraries(), preload_libraries())
    if driver.fault():
        result = subprocess.run(DEFAULT_COMMAND, capture_output=True, text=True, timeout=120)
        require(result.returncode == 2 and "CUDA" in result.stderr, "it started with no GPU")
        print("with no GPU it refuses to start, so the other checks use the CPU")
        os.environ["VIEWFUSE_DEVICE"] = "cpu"


def check_server():
    def is_healthy():
        command = CONFIG["Healthcheck"]["Test"][1:]
        return subprocess.run(command, capture_output=True).returncode == 0

    require(not is_healthy(), "the health check passes with no server")
    server = subprocess.Popen(DEFAULT_COMMAND)
    try:
        deadline = time.monotonic() + 120
        while not is_healthy():
            require(server.poll() is None, "the server stopped")
            require(time.monotonic() < deadline, "the health check never passed")
            time.sleep(0.5)
        check_answers(f"http://127.0.0.1:{os.environ['VIEWFUSE_PORT']}")
        server.terminate()
        require(server.wait(STOP_SECONDS) == 0, f"SIGTERM gave status {server.returncode}")
    finally:
        server.kill()


def check_answers(url):
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
        for path in ("/", "/page/try.js", "/docs", "/metrics"):
            http.get(path).raise_for_status()
        for name in (artifact.name for artifact in artifacts()):
            example = http.get(f"/v1/models/{name}").raise_for_status().json()["example"]
            answer = http.post(f"/v1/models/{name}:predict", json=example).raise_for_status()
            print(f"{name} answers its example with {answer.json()['predictions'][0]['label']}")


def check_commands(artifact):
    """Run the other commands on files whose readers need the libraries that were pruned."""
    manifest = json.loads(subprocess.check_output(["viewfuse", "inspect", artifact, "--json"]))
    views = [view for view in manifest["views"] if view["low"] and not view["categories"]]
    arrays = {view["name"]: [view["low"], view["high"]] * 10 for view in views[:1]}
    if not arrays:
        return
    savemat("/tmp/rows.mat", arrays)
    table = pyarrow.table(arrays | {"label": manifest["classes"][:2] * 10})
    pyarrow.parquet.write_table(table, "/tmp/rows.parquet")
    for command in (
        ["predict", artifact, "/tmp/rows.mat", "--out", "/tmp/answers.parquet"],
        ["predict", artifact, "/tmp/rows.parquet", "--out", "/tmp/answers.csv"],
        ["evaluate", artifact, "/tmp/rows.parquet"],
    ):
        subprocess.run(["viewfuse", *command], check=True, stdout=subprocess.DEVNULL)


def megabytes(folder):
    files = (path for path in Path(folder).rglob("*") if not path.is_symlink())
    return sum(path.stat().st_size for path in files) / 1e6


def main(target):
    require(os.getuid() != 0, "the image runs as root")
    # Under buildah the container shares the host's network.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
    os.environ.update(VIEWFUSE_HOST="127.0.0.1", VIEWFUSE_PORT=port)
    if target == "train":
        subprocess.run(DEFAULT_COMMAND, check=True)
    else:
        shutil.copytree(HERE / "models", MODELS, dirs_exist_ok=True)
        check_libraries()
    require(artifacts(), "there is no artifact")
    if target == "gpu":
        check_cuda()
    if target != "train":
        check_server()
    for artifact in artifacts():
        check_commands(artifact)
    size = megabytes("/opt/venv")
    print(f"{target} runs as user {os.getuid()}, and adds {size:,.0f} MB to its base")


main(sys.argv[1])

"""A server in a process group of its own, which can be measured, paused and ended."""

import http.client
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_QUIET = {
    "ORT_DISABLE_TELEMETRY": "1",
    "BENTOML_DO_NOT_TRACK": "True",
    "DO_NOT_TRACK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def ask(port, requests, index=0):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request("POST", requests.path, requests.bodies[index], requests.headers)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


class Process:
    """Entering starts it, and waits for its first good answer to `requests`."""

    def __init__(self, command, port, requests, env=None):
        self.command, self.port, self.requests, self._env = command, port, requests, env or {}

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        env = os.environ | _QUIET | {"BENTOML_HOME": self._folder.name} | self._env
        started = time.perf_counter()
        with self._log.open("wb") as log:
            self._child = subprocess.Popen(
                list(map(str, self.command)),
                env=env,
                cwd=self._folder.name,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            while not self._answers():
                if self._child.poll() is not None or time.perf_counter() > started + 180:
                    raise RuntimeError(
                        f"{self.command} did not start:\n{self._log.read_text()[-20_000:]}"
                    )
                time.sleep(0.02)
        except BaseException:
            self.__exit__()
            raise
        self.start_seconds = time.perf_counter() - started
        return self

    def __exit__(self, *_):
        if self._child.poll() is None:
            for member in self._family():
                with suppress(psutil.NoSuchProcess):
                    mapped = [region.path for region in member.memory_maps()]
                    member.kill()
                    # A killed Triton would leave its shared memory behind.
                    for path in filter(lambda path: path.startswith("/dev/shm/triton"), mapped):
                        Path(path).unlink(missing_ok=True)
        self._child.wait()
        self._folder.cleanup()

    def stop_gracefully(self):
        self._child.terminate()
        return self._child.wait(60)

    def pause(self):
        """Some peers poll while idle, which would take cores from the server being measured."""
        for member in self._family():
            member.send_signal(signal.SIGSTOP)

    @contextmanager
    def awake(self):
        for member in self._family():
            member.send_signal(signal.SIGCONT)
        ask(self.port, self.requests)  # Whatever was queued when it paused is now done.
        yield
        self.pause()

    def megabytes(self):
        return sum(member.memory_info().rss for member in self._family()) / 1e6

    def own_megabytes(self):
        return psutil.Process(self._child.pid).memory_info().rss / 1e6

    def cpu_seconds(self):
        return sum(sum(member.cpu_times()[:2]) for member in self._family())

    def _family(self):
        parent = psutil.Process(self._child.pid)
        return [parent, *parent.children(recursive=True)]

    def _answers(self):
        with suppress(OSError, http.client.HTTPException):
            return ask(self.port, self.requests)[0] == 200


def viewfuse(workload, *options, port=None, path=None, device="cpu"):
    """`viewfuse serve` with its defaults, access log and metrics included, but for `options`."""
    port = port or free_port()
    command = [sys.executable, "-m", "viewfuse_cli", "serve", path or workload.artifact]
    return Process([*command, "--port", port, "--device", device, *options], port, workload.rows())

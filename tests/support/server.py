"""Start `viewfuse serve` as a real process, on loopback and a free port."""

import json
import os
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.command import VIEWFUSE


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    log_file: Path

    @property
    def address(self):
        host, port = self.url.split("//")[1].split(":")
        return host, int(port)

    def log(self):
        """The whole lines of stderr so far, parsed."""
        return [json.loads(line) for line in self.log_file.read_text().split("\n")[:-1]]


@contextmanager
def serving(path, *options, env=None):
    """A listening server. `options` are further arguments, and `env` further variables."""
    defaults = {"PORT": "0", "DEVICE": "cpu", "THREADS": "1", "DRAIN_SECONDS": "0"}
    variables = os.environ | {f"VIEWFUSE_{name}": value for name, value in defaults.items()}
    command = [*VIEWFUSE, "serve", *map(str, [path, *options] if path else options)]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("wb") as log:
        process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=log, env=variables | (env or {})
        )
        try:
            yield Server(_wait_for_url(process, Path(log.name)), process, Path(log.name))
        finally:
            process.terminate()
            try:
                process.wait(timeout=40)
            finally:
                process.kill()


def wait_until(condition, seconds=60):
    """The first true value of `condition()`. The limit is wide, for busy machines."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def _wait_for_url(process, log_file):
    def url():
        text = log_file.read_text()
        assert process.poll() is None, f"the server exited:\n{log_file.read_text()}"
        lines = [line for line in text.split("\n")[:-1] if '"listening"' in line]
        return lines and json.loads(lines[0])["url"]

    return wait_until(url, 120)

"""Put a server under load with wrk."""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Result:
    requests: int
    seconds: float
    median_ms: float
    p99_ms: float
    refused: int
    """Answers with a status of 400 or more."""
    broken: int
    """Connections that failed or timed out."""
    statuses: dict[str, int]

    @property
    def rate(self):
        """Good answers a second."""
        return (self.requests - self.refused) / self.seconds


def wrk(port, requests, connections, seconds, *, tally=False, pause_ms=0):
    """Each connection waits `pause_ms` on average between an answer and its next request."""
    with tempfile.TemporaryDirectory() as folder:
        for index, body in enumerate(requests.bodies, start=1):
            Path(folder, str(index)).write_bytes(body)
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s"]
        command += [f"-H{name}: {value}" for name, value in requests.headers.items()]
        command += ["-s", Path(__file__).with_name("load.lua")]
        command += [f"http://127.0.0.1:{port}{requests.path}"]
        command += ["--", folder, str(len(requests.bodies)), str(tally), str(pause_ms)]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return Result(**json.loads(printed.splitlines()[-1]))

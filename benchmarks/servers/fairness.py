"""A light client of one model, beside each kind of heavy client, and the memory that they cost."""

import base64
import http.client
import io
import json
import socket
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from benchmarks.markdown import table
from benchmarks.servers.process import viewfuse
from benchmarks.servers.wrk import wrk

SECONDS = 5
MEDIA, WIDE = "/v1/models/media:predict", "/v1/models/wide:predict"
WORDS = ("sea", "cliff", "fish", "hedge", "seed", "song", "night", "mouse", "barn")
LIVENESS = b"GET /health/live HTTP/1.1\r\nHost: a\r\n\r\n"


def fairness(workload, options):
    with tempfile.TemporaryDirectory() as root:
        train_neighbours(Path(root))
        Path(root, workload.artifact.name).symlink_to(workload.artifact)
        return measure(workload, root)


def train_neighbours(root):
    """`media` has an image and a text, and `wide` has 1,000 classes. Their rows are generated."""
    from viewfuse_training import MGPClassifier

    random, labels = np.random.default_rng(0), np.arange(60) % 3
    photos = random.integers(0, 80, (60, 32, 32, 3), dtype=np.uint8)
    photos[np.arange(60), :, :, labels] += 150
    notes = [" ".join(random.choice(WORDS[3 * label : 3 * label + 3], 100)) for label in labels]
    model = MGPClassifier(device="cpu", settings={"encoders": {"epochs": 1}})
    model.fit({"photo": photos, "note": notes}, labels).save(root / "media")
    labels = np.arange(2000) % 1000
    points = random.normal(size=(1000, 8))[labels] + 0.1 * random.normal(size=(2000, 8))
    model = MGPClassifier(device="cpu", settings={"mgp": {"draws": 16, "basis_points": 64}})
    model.fit({"point": points}, labels).save(root / "wide")


def measure(workload, root):
    rows = []
    for name, heavy in _heavy_clients(workload).items():
        with viewfuse(workload, path=root) as server:
            clients = Clients(server.port)
            threads = [threading.Thread(target=clients.repeat, args=(ask,)) for ask in heavy]
            for thread in threads:
                thread.start()
            light = wrk(server.port, workload.rows(), 1, SECONDS, pause_ms=10)
            clients.stop.set()
            for thread in threads:
                thread.join()
            peak = _peak_megabytes(server.port)
        counts = ", ".join(f"{key}: {n:,}" for key, n in sorted(Counter(clients.outcomes).items()))
        answered = f"{light.requests - light.refused:,} of {light.requests + light.broken:,}"
        rows.append([name, answered, f"{light.p99_ms:.0f}", f"{peak:.0f}", counts])
    header = ["Heavy clients", "Light requests answered", "Their p99, ms", "Peak memory, MB"]
    return table([*header, "What the heavy clients got"], rows)


class Clients:
    """Each method is one visit of a heavy client, and gives its outcome."""

    def __init__(self, port):
        self.address, self.stop, self.outcomes = ("127.0.0.1", port), threading.Event(), []

    def repeat(self, visit):
        while not self.stop.is_set():
            try:
                self.outcomes.append(str(visit(self)))
            except (OSError, http.client.HTTPException):
                self.outcomes.append("cut off")
            self.stop.wait(0.05)

    def post(self, path, body, *, send_rate=None, read_rate=None):
        """The rates are in bytes a second."""
        with socket.create_connection(self.address, timeout=120) as connection:
            connection.sendall(_head(path, len(body)))
            step = send_rate // 10 if send_rate else len(body)
            for start in range(0, len(body), step):
                connection.sendall(body[start : start + step])
                time.sleep(0.1 if send_rate else 0)
            response = http.client.HTTPResponse(connection)
            response.begin()
            while response.read(read_rate // 10 if read_rate else 1 << 20):
                time.sleep(0.1 if read_rate else 0)
            return "cut off" if response.length else response.status

    def hold(self, request, connections, seconds):
        """Send on many connections, read nothing, and leave."""
        with ExitStack() as stack:
            for _ in range(connections):
                connection = stack.enter_context(socket.create_connection(self.address))
                with suppress(ConnectionError):
                    connection.sendall(request)
            self.stop.wait(seconds)
        return "left"


def _heavy_clients(workload):
    texts = _body([{"note": "sea cliff fish"}] * 4096)
    file = io.BytesIO()
    Image.new("RGBA", (5000, 5000), (9, 99, 199, 128)).save(file, "PNG")
    png = _body([{"photo": {"b64": base64.b64encode(file.getvalue()).decode()}}])
    own = workload.rows()
    upload = own.bodies[0].ljust(8_000_000)
    point = {"point": [0.5] * 8}
    download, most, too_many = (_body([point] * rows) for rows in (400, 1200, 4096))
    part_sent = _head(own.path, 65_000) + bytes(64_000)
    pipeline = LIVENESS * (236_000 // len(LIVENESS))
    return {
        "None": [],
        "2 × 4,096 short texts": [lambda c: c.post(MEDIA, texts)] * 2,
        "2 × a PNG of 5,000 × 5,000, leaving at once": [
            lambda c: c.hold(_head(MEDIA, len(png)) + png, 1, 0.2)
        ]
        * 2,
        "20 steady uploads of 8 MB": [lambda c: c.post(own.path, upload, send_rate=4_000_000)] * 20,
        "5 steady downloads of 19 MB": [lambda c: c.post(WIDE, download, read_rate=8_000_000)] * 5,
        "1,000 classes, with 1,200 and 4,096 rows": [
            lambda c: c.post(WIDE, most),
            lambda c: c.post(WIDE, too_many),
        ],
        "1,500 part-sent requests of 64 kB": [lambda c: c.hold(part_sent, 1500, SECONDS)],
        "40 × 236 kB of pipelined requests": [lambda c: c.hold(pipeline, 40, SECONDS)],
    }


def _body(instances):
    return json.dumps({"instances": instances}).encode()


def _head(path, length):
    return f"POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n".encode()


def _peak_megabytes(port):
    """The high-water mark that Linux keeps for the child process that listens on `port`."""
    children = psutil.Process().children()
    server = next(c for c in children if any(n.laddr.port == port for n in c.net_connections()))
    status = Path(f"/proc/{server.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

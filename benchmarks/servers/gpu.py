"""A GPU beside the same machine's CPU. With no GPU, this rehearses with the CPU in its place."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from timeit import repeat

import numpy as np

from benchmarks.markdown import table
from benchmarks.scale.rows import write_parts
from benchmarks.servers.process import viewfuse
from benchmarks.servers.wrk import wrk
from viewfuse import Predictor
from viewfuse.runtime import driver

ROWS = 4096


def gpu(workload, options):
    devices = "cpu", "cpu" if driver.fault() else "cuda"
    columns = [_serving(workload, device, options) for device in devices]
    for column, more in zip(columns, _training(devices, options.training_rows), strict=True):
        column |= more
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    return table(["", *devices], rows)


def _serving(workload, device, options):
    predictor = Predictor.load(workload.artifact, device=device)
    views = {name: np.resize(own, (ROWS, own.shape[1])) for name, own in workload.batch.items()}
    row = predictor.decoder.from_instances(workload.instances[:1])
    # An artifact that is marked as one of an earlier format takes the plain path.
    earlier = predictor.manifest.model_copy(update={"graph_takes_gaps": False})
    plain = Predictor(earlier, predictor.files, device=device).session
    expected = workload.predictor.predict(views).probabilities
    found = {
        "Largest difference from the CPU's probabilities": (
            f"{np.abs(predictor.predict(views).probabilities - expected).max():.0e}"
        ),
        "One row, ms": f"{1000 * _seconds(lambda: predictor.session.run(row), 300):.3f}",
        "The same in a plain `session.run`": f"{1000 * _seconds(lambda: plain.run(row), 300):.3f}",
        f"`Predictor` on {ROWS:,} rows, rows/s": (
            f"{ROWS / _seconds(lambda: predictor.predict(views), 10):,.0f}"
        ),
    }
    with viewfuse(workload, device=device) as server:
        alone = wrk(server.port, server.requests, 1, options.seconds).median_ms
        busy = wrk(server.port, server.requests, 32, options.seconds).rate
        bulk = 1024 * wrk(server.port, workload.binary(1024), 6, options.seconds).rate
    return found | {
        "A lone request, ms": f"{alone:.2f}",
        "One-row requests/s at 32 connections": f"{busy:,.0f}",
        "Binary `/v2` in batches of 1,024, rows/s": f"{bulk:,.0f}",
    }


def _training(devices, rows):
    with tempfile.TemporaryDirectory() as folder:
        write_parts(Path(folder, "parts"), rows)
        for device in devices:
            found = {}
            for method in ("mgp", "etp"):
                command = [sys.executable, "-m", "viewfuse_cli", "train", "parts"]
                command += ["--out", method, "--method", method, "--device", device]
                started = time.perf_counter()
                subprocess.run(command, cwd=folder, check=True, stdout=sys.stderr)
                name = f"Training {method.upper()} on {rows:,} rows"
                found[f"{name}, s"] = f"{time.perf_counter() - started:.0f}"
                figures = Predictor.load(Path(folder, method), device="cpu").manifest.figures
                found[f"{method.upper()}'s held-out NLL"] = figures["held_out_nll"]
            yield found


def _seconds(call, times):
    return median(repeat(call, number=1, repeat=times))

"""On real servers: the accuracy gauge when every outcome is sent, and what the check costs."""

import tempfile
import threading
import time
from contextlib import ExitStack
from operator import itemgetter
from pathlib import Path

import httpx
import numpy as np
import pandas as pd

from benchmarks.markdown import table
from benchmarks.servers.process import viewfuse as server_process
from benchmarks.servers.workload import Workload
from benchmarks.servers.wrk import wrk
from tests.support.command import viewfuse
from tests.support.server import serving
from viewfuse.client import Client

RUNS, ROWS, SHARES = 20, 1000, (0.01, 0.1)
ROUNDS, SECONDS = 9, 3
FIGURES = itemgetter("labelled_rows", "measured", "interval")


def gauge_sets(folder):
    later = [pd.read_csv(folder / f"hotel_{part}.csv") for part in ("train", "later")]
    yield "hotel, later rows", *(rows.drop(columns="booking_id") for rows in later)
    for name in ("bank", "hotel_segment", "telescope"):
        rows = pd.read_parquet(folder / "tables" / f"{name}.parquet").sample(frac=1, random_state=0)
        yield name, rows[:2000], rows[2000:]


def gauge(options):
    lines = []
    for name, training, traffic in gauge_sets(options.data):
        with tempfile.TemporaryDirectory() as scratch:
            training.to_parquet(file := Path(scratch, "training.parquet"), index=False)
            viewfuse("train", file, "--out", f"{scratch}/models/0", check=True)
            for run in range(1, RUNS):
                Path(scratch, "models", str(run)).symlink_to("0")
            for share in SHARES:
                store = "--store", f"sqlite:///{scratch}/{share}.db", "--capture-share", share
                with serving(f"{scratch}/models", *store) as server:
                    truth, found = gauge_runs(server.url, traffic)
                rows, measured, ends = map(np.array, zip(*found, strict=True))
                within = (ends[:, 0] <= truth) & (truth <= ends[:, 1])
                error = 100 * np.abs(measured - truth).mean()
                lines.append(
                    [name, share, f"{rows.mean():.0f}", f"{error:.1f}", f"{within.sum()} of {RUNS}"]
                )
    header = [
        "Data",
        "Capture share",
        "Rows that count",
        "Mean error, points",
        "Truth within the interval",
    ]
    return table(header, lines)


def gauge_runs(url, traffic):
    truth = []
    with Client(url) as client:
        for run in range(RUNS):
            rows = traffic.sample(ROWS, random_state=run)
            answers = client.predict(str(run), rows.drop(columns="label"))
            client.feedback(str(run), zip(answers.id, rows["label"].tolist(), strict=True))
            truth.append(np.mean(answers.label.astype(str) == rows["label"].astype(str)))
    time.sleep(4)  # The gauges follow the labels.
    asked = (httpx.get(f"{url}/v1/models/{run}/drift?details=true") for run in range(RUNS))
    return truth, [FIGURES(response.json()["accuracy"]) for response in asked]


def cost(options):
    data, settings = options.data / "handwritten_6views.mat", {"Off": 0, "On": 1000}
    with ExitStack() as stack:
        if (model := options.artifact) is None:
            model = Path(stack.enter_context(tempfile.TemporaryDirectory()), "handwritten")
            viewfuse("train", data, "--out", model, check=True)
        workload, rates = Workload(model, data), {name: [] for name in settings}
        servers = {
            name: stack.enter_context(server_process(workload, "--drift-rows", rows))
            for name, rows in settings.items()
        }
        for _ in range(ROUNDS):
            for name, server in servers.items():
                address = f"http://127.0.0.1:{server.port}/metrics"
                scrape = threading.Timer(SECONDS / 2, httpx.get, [address], {"verify": False})
                scrape.start()
                rates[name].append(wrk(server.port, workload.rows(), 32, SECONDS).rate)
                scrape.join()
    ratios = {name: np.median(np.divide(own, rates["Off"])) for name, own in rates.items()}
    lines = [[name, f"{np.median(own):,.0f}", f"{ratios[name]:.2f}"] for name, own in rates.items()]
    return table(["Check", "Requests a second", "Ratio"], lines)

"""python -m benchmarks.scale [--rows N …] [--methods …]"""

import argparse
import json
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
from safetensors.numpy import load

from benchmarks.cost import VIEWFUSE, cost_of
from benchmarks.markdown import table
from benchmarks.scale.rows import held_out, quality, write_parts
from tests.support.cluster import kill_a_worker_at, local_cluster
from viewfuse import Predictor
from viewfuse.artifact.store import STATE, Artifact

TITLES = {
    "mgp": "viewfuse MGP",
    "etp": "viewfuse ETP",
    "boosting": "`HistGradientBoostingClassifier`",
    "svgp": "GPyTorch SVGP",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--methods", nargs="*", choices=TITLES, default=["mgp", "boosting", "svgp"])
    parser.add_argument("--cluster", action="store_true", help="also train on two Dask workers")
    options = parser.parse_args()
    lines = []
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as name:
            parts = Path(name, "parts")
            write_parts(parts, rows)
            for method in options.methods:
                seconds, cost, accuracy, nll = measure(method, parts, Path(name, method))
                cells = f"{seconds:.0f}", f"{cost.cpu_seconds:.0f}", f"{cost.peak_gb:.2f}"
                lines.append((TITLES[method], f"{rows:,}", *cells, f"{accuracy:.2f}", f"{nll:.4f}"))
                print(*lines[-1], file=sys.stderr)
            if options.cluster:
                compare_cluster(parts, Path(name, "mgp"), Path(name, "cluster"))
    print(table(("", "Rows", "Seconds", "CPU seconds", "Peak GB", "Accuracy %", "NLL"), lines))


def measure(method, parts, out):
    if method in ("mgp", "etp"):
        cost = train(parts, out, "--method", method)
        return cost.seconds, cost, *quality(answers(out), held_out()[1])
    cost = cost_of(sys.executable, "-m", "benchmarks.scale.rivals", method, parts)
    seconds, accuracy, nll = json.loads(cost.output)
    return seconds, cost, accuracy, nll


def compare_cluster(parts, alone, out):
    if not alone.exists():
        train(parts, alone)
    expected = answers(alone)
    for title, kill in (("two workers", False), ("two workers, one killed", True)):
        with local_cluster() as cluster:
            killed = kill_a_worker_at(cluster, "sum_part") if kill else threading.Event()
            cost = train(parts, out, "--scheduler", cluster.scheduler_address)
        if kill and not killed.is_set():
            raise RuntimeError("training ended before a worker could be killed")
        gap = np.abs(answers(out) - expected).max()
        print(f"{title}: {cost.seconds:.0f} s, and probabilities differ by at most {gap:.1e}")
    state = load(Artifact.open(out).read(STATE))
    sent = sum(array.nbytes for name, array in state.items() if name.startswith(("gram", "moment")))
    print(f"the sums of one part are {sent:,} bytes\n")


def train(parts, out, *options):
    return cost_of(*VIEWFUSE, "train", parts, "--out", out, "--device", "cpu", *options)


def answers(artifact):
    return Predictor.load(artifact, device="cpu").predict(held_out()[0]).probabilities


if __name__ == "__main__":
    main()

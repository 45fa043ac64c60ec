"""One row per JSON request on every server, and binary batches against no HTTP at all."""

import sys
import time
from contextlib import ExitStack
from statistics import median

from benchmarks.markdown import table
from benchmarks.servers.contenders import SETTINGS, peer_process, record_in, version_of
from benchmarks.servers.process import ask, viewfuse
from benchmarks.servers.workload import BATCH, same_answer
from benchmarks.servers.wrk import wrk
from viewfuse import Predictor

CONNECTIONS = 32


def one_row(workload, options):
    with ExitStack() as stack:
        ours = _try_out(stack, "viewfuse", viewfuse(workload, "--device", options.device), workload)
        entries = {"viewfuse": ("defaults", ours, ours)}
        for peer in options.peers:
            name = f"{peer} {version_of(peer, options.environments)}"
            entries[name] = _best_of(stack, peer, workload, options)
        rounds = {name: [] for name in entries}
        for _ in range(options.rounds):
            for name, (_, busy, alone) in entries.items():
                rounds[name].append(_round(busy.process, alone.process, options.seconds))
        figures = {
            n: [median(column) for column in zip(*r, strict=True)] for n, r in rounds.items()
        }
        rows = []
        for name, (settings, busy, _) in entries.items():
            rate, p99, cpu, latency = figures[name]
            rates = [found[0] for found in rounds[name]]
            spread = f"{rate:,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"
            costs = f"{busy.process.start_seconds:.1f}", f"{busy.process.megabytes():.0f}"
            rows.append(
                [name, spread, f"{p99:.0f}", f"{cpu:.2f}", f"{latency:.2f}", *costs, settings]
            )
    header = [
        "Server",
        "Requests/s at 32 connections (range)",
        "p99 there, ms",
        "CPU a request, ms",
    ]
    header += ["Median at 1 connection, ms", "Start, s", "Memory, MB", "Best settings"]
    return "\n\n".join([table(header, rows), _ratios(figures)])


def binary(workload, options):
    predictor = Predictor.load(workload.artifact, device=options.device)
    direct, served = [], {1: [], 4: []}
    with viewfuse(workload, "--device", options.device) as server:
        for _ in range(options.rounds):
            calls, started = 0, time.perf_counter()
            while time.perf_counter() < started + options.seconds:
                predictor.predict(workload.batch)
                calls += 1
            direct.append(BATCH * calls / (time.perf_counter() - started))
            for connections, rates in served.items():
                result = wrk(server.port, workload.binary(), connections, options.seconds)
                rates.append(BATCH * result.rate)
    rows = [["`Predictor`, no HTTP", f"{median(direct):,.0f}", ""]]
    for connections, rates in served.items():
        share = median(rates) / median(direct)
        rows.append([f"/v2, connections: {connections}", f"{median(rates):,.0f}", f"{share:.0%}"])
    return table([f"Binary batches of {BATCH}", "Rows/s", "Share (target: 80% or more)"], rows)


class _Trial:
    """A short run, which warms a server and ranks its settings."""

    def __init__(self, process):
        self.process = process
        wrk(process.port, process.requests, CONNECTIONS, 1)
        self.rate = wrk(process.port, process.requests, CONNECTIONS, 2).rate
        self.latency = wrk(process.port, process.requests, 1, 1).median_ms or float("inf")
        process.pause()


def _try_out(stack, name, process, workload):
    stack.enter_context(process)
    for index, expected in enumerate(workload.expected()[:4]):
        if not same_answer(record_in(ask(process.port, process.requests, index)[1]), expected):
            raise RuntimeError(f"{name} does not give the Predictor's answer")
    trial = _Trial(process)
    print(f"{name}: {trial.rate:,.0f} requests/s, {trial.latency:.2f} ms", file=sys.stderr)
    return trial


def _best_of(stack, peer, workload, options):
    """The peer's best settings for throughput and, apart from those, for latency."""
    trials = {}
    for settings in SETTINGS[peer][: options.trials]:
        label = ", ".join(f"{key} {value}" for key, value in settings.items())
        process = peer_process(peer, settings, workload, options.environments)
        if label not in trials:
            trials[label] = _try_out(stack, f"{peer} ({label})", process, workload)
    busy = max(trials, key=lambda label: trials[label].rate)
    alone = min(trials, key=lambda label: trials[label].latency)
    return busy if busy == alone else f"{busy}; alone: {alone}", trials[busy], trials[alone]


def _round(busy, alone, seconds):
    with busy.awake():
        before = busy.cpu_seconds()
        loaded = wrk(busy.port, busy.requests, CONNECTIONS, seconds)
        cpu = (busy.cpu_seconds() - before) / max(loaded.requests, 1)
    with alone.awake():
        single = wrk(alone.port, alone.requests, 1, max(1, seconds - 1))
    if loaded.refused or loaded.broken or single.refused or single.broken:
        print(f"failed requests, which do not count: {busy.command}: {loaded}", file=sys.stderr)
    return loaded.rate, loaded.p99_ms, 1000 * cpu, single.median_ms


def _ratios(figures):
    rate, *_, latency = figures.pop("viewfuse")
    fastapi = next((figures.pop(name) for name in list(figures) if "FastAPI" in name), None)
    rows = []
    if fastapi:
        rows.append(["Requests/s, against FastAPI", f"{rate / fastapi[0]:.1f}×", "3× or more"])
        rows.append(["Latency, against FastAPI", f"{latency / fastapi[-1]:.2f}×", "0.67× or less"])
    if figures:
        best = max(figures, key=lambda name: figures[name][0])
        ratio = f"{rate / figures[best][0]:.1f}×"
        rows.append([f"Requests/s, against the best model server ({best})", ratio, "4× or more"])
    return table(["viewfuse", "Measured", "Target"], rows)

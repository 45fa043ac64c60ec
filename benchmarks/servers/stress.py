"""Start-up and memory, and the answers under overload and over many requests."""

import http.client
import time
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from statistics import median

from benchmarks.markdown import table
from benchmarks.servers.process import viewfuse
from benchmarks.servers.wrk import wrk

OVERLOAD_CONNECTIONS = 320
"""Ten times the 32 batches that fill the default queue."""
PACE = 16
"""The load asked for, against capacity. Connections that wait for answers send less than that."""
STARTS = 5


def footprint(workload, options):
    seconds, cpu, megabytes = [], [], []
    for _ in range(STARTS):
        with viewfuse(workload) as server:
            seconds.append(server.start_seconds)
            cpu.append(server.cpu_seconds())
            megabytes.append(server.megabytes())
    with viewfuse(workload) as server:
        wrk(server.port, server.requests, 32, 1)
        wrk(server.port, workload.binary(), 4, 1)
        worked = server.megabytes()
    rows = [
        ["From launch to the first answer", f"{median(seconds):.2f} s"],
        ["CPU time in that", f"{median(cpu):.2f} s"],
        ["Memory then", f"{median(megabytes):.0f} MB"],
        ["Memory after one-row requests and binary batches", f"{worked:.0f} MB"],
    ]
    return table(["", "Measured"], rows)


def overload(workload, options):
    requests, rows = workload.binary(), []
    with viewfuse(workload) as server, ThreadPoolExecutor(1) as pool:
        capacity = wrk(server.port, requests, 4, options.seconds).rate
        load = partial(wrk, server.port, requests, OVERLOAD_CONNECTIONS, 2 * options.seconds)
        pauses = [1000 * OVERLOAD_CONNECTIONS / (PACE * capacity)] * options.rounds + [0]
        for stage, pause in enumerate(pauses, start=1):
            run = pool.submit(load, tally=True, pause_ms=pause)
            memory, probes = [], []
            while not wait([run], timeout=0.1).done:
                memory.append(server.megabytes())
                probes += [_probe(server.port, path) for path in ("/health/ready", "/metrics")]
            result = run.result()
            good, refused = result.statuses.get("200", 0), result.statuses.get("503", 0)
            offered = result.requests / result.seconds / capacity
            other = result.requests - good - refused + result.broken
            figures = [f"{offered:.0f}×", f"{good:,}", f"{refused:,}", other, f"{max(memory):.0f}"]
            name = stage if pause else f"{stage}, unpaced"
            rows.append([name, *figures, f"{1000 * max(probes):.0f}"])
    header = ["Stage", "Load against capacity", "200", "503", "Other or none"]
    return table([*header, "Peak memory, MB", "Slowest health or metrics, ms"], rows)


def memory(workload, options):
    with viewfuse(workload) as server:
        rows, done, failed = [[1, 0, f"{server.megabytes():.1f}"]], 0, 0
        for quarter in range(1, 5):
            while done < options.requests * quarter / 4:
                result = wrk(server.port, server.requests, 32, 1)
                done, failed = done + result.requests, failed + result.refused + result.broken
            rows.append([f"{done:,}", failed, f"{server.megabytes():.1f}"])
        time.sleep(1)
        before = server.cpu_seconds()
        time.sleep(5)
        idle = server.cpu_seconds() - before
    text = table(["One-row requests", "Failed", "Memory, MB"], rows)
    return f"{text}\n\nIdle afterwards, it used {idle:.2f} s of CPU in 5 s."


def _probe(port, path):
    started = time.perf_counter()
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET", path)
    response = connection.getresponse()
    response.read()
    connection.close()
    if response.status != 200:
        raise RuntimeError(f"{path} gave {response.status} under load")
    return time.perf_counter() - started

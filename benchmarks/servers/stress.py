"""Memory and answers under overload, and over many requests."""

import http.client
import time
from concurrent.futures import ThreadPoolExecutor, wait

from benchmarks.markdown import table
from benchmarks.servers.process import viewfuse
from benchmarks.servers.wrk import wrk

OVERLOAD_CONNECTIONS = 320
"""Ten times the 32 batches that fill the default queue."""


def overload(workload, options):
    requests, rows = workload.binary(), []
    with viewfuse(workload, "--device", options.device) as server, ThreadPoolExecutor(1) as pool:
        capacity = wrk(server.port, requests, 4, options.seconds).rate
        for stage in range(1, options.rounds + 1):
            seconds = 2 * options.seconds
            run = pool.submit(wrk, server.port, requests, OVERLOAD_CONNECTIONS, seconds, tally=True)
            memory, probes = [], []
            while not wait([run], timeout=0.1).done:
                memory.append(server.megabytes())
                probes += [_probe(server.port, path) for path in ("/health/ready", "/metrics")]
            result = run.result()
            good, refused = result.statuses.get("200", 0), result.statuses.get("503", 0)
            offered = result.requests / result.seconds / capacity
            other = result.requests - good - refused + result.broken
            figures = [f"{offered:.0f}×", f"{good:,}", f"{refused:,}", other, f"{max(memory):.0f}"]
            rows.append([stage, *figures, f"{1000 * max(probes):.0f}"])
    header = ["Overload stage", "Load against capacity", "200", "503", "Other or none"]
    return table([*header, "Peak memory, MB", "Slowest health or metrics, ms"], rows)


def memory(workload, options):
    with viewfuse(workload, "--device", options.device) as server:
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

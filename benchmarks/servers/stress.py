"""Start-up and memory, and the answers under overload and over many requests."""

import http.client
import time
from concurrent.futures import ThreadPoolExecutor, wait
from statistics import median

from benchmarks.markdown import table
from benchmarks.servers.process import ask, viewfuse
from benchmarks.servers.wrk import wrk

OVERLOAD_CONNECTIONS = 300
REFUSALS = 1000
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
    """Each connection sends again as soon as it is answered or refused."""
    rows = []
    with viewfuse(workload) as server, ThreadPoolExecutor(1) as pool:
        for name, requests in workload.sizes().items():
            capacity = wrk(server.port, requests, 4, 2 * options.seconds).rate
            seconds = 10 * options.seconds
            run = pool.submit(wrk, server.port, requests, OVERLOAD_CONNECTIONS, seconds, tally=True)
            memory, probes = [], []
            while not wait([run], timeout=0.2).done:
                memory.append(server.megabytes())
                probes.append(_probe(server.port, "/health/ready"))
            result = run.result()
            good, refused = result.statuses.get("200", 0), result.statuses.get("503", 0)
            other = result.requests - good - refused + result.broken
            rates = f"{capacity:,.0f}", f"{result.rate:,.0f}", f"{result.rate / capacity:.2f}"
            size, worst = f"{len(requests.bodies[0]) / 1e3:,.0f}", f"{1000 * max(probes):.0f}"
            rows.append([name, size, *rates, f"{refused:,}", other, f"{max(memory):.0f}", worst])
            while ask(server.port, requests)[0] != 200:
                pass  # What wrk left behind is now done.
    header = ["Request", "kB", "Answers/s at 4 connections", f"At {OVERLOAD_CONNECTIONS}", "Ratio"]
    return table([*header, "503", "Other", "Peak memory, MB", "Slowest health check, ms"], rows)


def refusals(workload, options):
    rows = []
    with viewfuse(workload) as server:
        for name, requests in workload.faulty().items():
            statuses, sizes, started = set(), [], time.perf_counter()
            for _ in range(REFUSALS):
                statuses.add(ask(server.port, requests)[0])
                sizes.append(server.own_megabytes())
            each = 1000 * (time.perf_counter() - started) / REFUSALS
            first, last = (f"{max(sizes[part]):.0f}" for part in (slice(100), slice(-100, None)))
            rows.append([name, ", ".join(map(str, statuses)), f"{each:.0f}", first, last])
    header = ["1 MB of", "Status", "ms each", "Peak MB in the first 100"]
    return table([*header, f"In the last 100 of {REFUSALS:,}"], rows)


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

"""Predictions beside a flood of requests to explain."""

import json
from concurrent.futures import ThreadPoolExecutor

from benchmarks.markdown import table
from benchmarks.servers.process import viewfuse
from benchmarks.servers.workload import Requests
from benchmarks.servers.wrk import wrk
from viewfuse_service.inference.explanations import REQUEST_COST

SECONDS, BUSY_CONNECTIONS = 3, 32


def explaining(workload, options):
    own = workload.rows()
    path = own.path.replace(":predict", ":explain")
    most = REQUEST_COST // workload.predictor.explainer.cost
    full = Requests(path, [json.dumps({"instances": workload.instances[:most]}).encode()])
    floods = {
        "None": None,
        "32 × 1 row": (Requests(path, own.bodies), 32),
        f"8 × {most} rows, which fills the queue": (full, 8),
        f"32 × {most} rows, most of them refused": (full, 32),
    }
    rows = []
    with viewfuse(workload) as server, ThreadPoolExecutor(1) as thread:
        wrk(server.port, own, BUSY_CONNECTIONS, 1)  # Warms the server up.
        for name, flood in floods.items():
            running = flood and thread.submit(wrk, server.port, *flood, 2 * SECONDS + 1)
            light = wrk(server.port, own, 1, SECONDS, pause_ms=10)
            busy = wrk(server.port, own, BUSY_CONNECTIONS, SECONDS)
            failed = sum(result.refused + result.broken for result in (light, busy))
            figures = f"{light.p99_ms:.1f}", f"{busy.rate:,.0f}", f"{busy.p99_ms:.1f}", str(failed)
            rows.append([name, *figures, f"{running.result().refused:,}" if running else "0"])
    header = ["Clients of `:explain`", "One client's p99, ms", "32 clients' predictions a second"]
    return table([*header, "Their p99, ms", "Failed predictions", "Refused explanations"], rows)

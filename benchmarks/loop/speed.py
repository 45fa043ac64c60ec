"""What the store costs a prediction, and what a page of the queue costs in a large store."""

import json
import time
from contextlib import ExitStack, suppress
from functools import partial

import numpy as np
import psutil
from sqlalchemy import text

from benchmarks.servers.process import viewfuse
from benchmarks.servers.workload import Requests
from benchmarks.servers.wrk import wrk
from tests.service.store.asking import Asker
from tests.service.toy import random_rows, write_toy
from tests.service.wire import scrape
from tests.support.server import serving, wait_until
from viewfuse_service.store.database import Database
from viewfuse_service.store.schema import rows

CONNECTIONS, ROUNDS, SECONDS = 32, 3, 3
SIZES, SEED_ROWS, PAGES = (100_000, 1_000_000), 1000, 21
UNBOUNDED = ("--store-bytes", 1 << 40)


def throughput(workload, stores, postgres):
    """The servers take turns, and those that wait are paused. `stores` has a URL by title."""
    # All the rows are used, since the share that is flagged decides the cost.
    batch = {name: values.astype(float).tolist() for name, values in workload.batch.items()}
    instances = [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
    bodies = [json.dumps({"instances": [i]}, separators=(",", ":")).encode() for i in instances]
    requests = Requests(workload.rows().path, bodies)
    options = {"None": (), **{title: ("--store", url) for title, url in stores.items()}}
    rounds, lines = {title: [] for title in options}, []
    with ExitStack() as stack:
        servers = {t: stack.enter_context(viewfuse(workload, *own)) for t, own in options.items()}
        time.sleep(2)  # The stores make their tables.
        for server in servers.values():
            server.pause()
        for _ in range(ROUNDS):
            for title, server in servers.items():
                with server.awake():
                    before = server.cpu_seconds(), _cpu_seconds(postgres.process)
                    result = wrk(server.port, requests, CONNECTIONS, SECONDS)
                    time.sleep(0.5)  # The backlog is written.
                    spent = np.subtract(
                        (server.cpu_seconds(), _cpu_seconds(postgres.process)), before
                    )
                    rounds[title].append([result.rate, *(1e6 * spent / result.requests)])
        plain = np.median(rounds["None"], axis=0)
        for title, server in servers.items():
            server.url = f"http://127.0.0.1:{server.port}"
            with server.awake(), Asker(server, "") as asker:
                metric = scrape(asker)
            rate, own, database = np.median(rounds[title], axis=0)
            kept, dropped = (
                metric(f"store_{name}_total") if options[title] else 0
                for name in ("captured", "dropped")
            )
            line = {
                "Store": title,
                "Requests a second": f"{rate:,.0f}",
                "% of those with none": f"{100 * rate / plain[0]:.0f}",
                "Server's CPU µs a request": f"{own:.0f}",
                "Requests a CPU second, % of those with none": f"{100 * plain[1] / own:.0f}",
                "PostgreSQL's CPU µs a request": f"{database:.0f}",
                "Rows kept %": f"{100 * kept / metric('predictions_total'):.1f}",
                "Rows dropped": f"{dropped:,.0f}",
            }
            lines.append(line)
    return lines


def fill(model, url, size):
    """Let the server store some rows, and copy them in SQL, each with a priority of its own."""
    write_toy(model)
    with serving(model, "--store", url, "--capture-share", 1) as s, Asker(s, model.name) as asker:
        asker.predict(random_rows(SEED_ROWS))
        asker.page()
    same = ", ".join(c.name for c in rows.c if c.name not in ("number", "id", "priority"))
    copying = text(
        f"WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < :n) "
        f"INSERT INTO {rows.name} (id, priority, {same}) "
        f"SELECT n || '-' || id, priority + (n * 7919 + number * 104729) % 1000003 / 1e5, {same} "
        f"FROM copies CROSS JOIN {rows.name} WHERE number <= {SEED_ROWS}"
    )
    with Database(url).transaction() as connection:
        connection.execute(copying, {"n": size // SEED_ROWS - 1})
        assert connection.scalar(text(f"SELECT count(*) FROM {rows.name}")) == size
        if connection.dialect.name == "postgresql":  # Autovacuum would have done so by now.
            connection.execute(text("ANALYZE"))


def page_times(model, urls, postgres):
    """The cost of a page of 50 from a store of each of `SIZES`, asked in turns."""
    with ExitStack() as stack:
        servers = [stack.enter_context(serving(model, "--store", u, *UNBOUNDED)) for u in urls]
        askers = [stack.enter_context(Asker(server, model.name)) for server in servers]
        for asker in askers:  # Each server first measures its store.
            wait_until(partial(_is_measured, asker))
        times = [[] for _ in urls]
        for _ in range(PAGES):
            for server, asker, own in zip(servers, askers, times, strict=True):
                before = time.perf_counter(), _cpu_seconds(server.process, postgres.process)
                page = asker.page(limit=50)
                after = time.perf_counter(), _cpu_seconds(server.process, postgres.process)
                own.append(1000 * np.subtract(after, before))
                assert len(page["rows"]) == 50
                asker.label({row["id"]: "x" for row in page["rows"][:10]}).raise_for_status()
    # CPU time comes in ticks of 10 ms, so only its mean says much.
    wall, cpu = np.median(times, axis=1)[:, 0], np.mean(times, axis=1)[:, 1]
    line = {}
    for unit, (small, large) in {"ms": wall, "CPU ms": cpu}.items():
        line |= {
            f"{SIZES[0]:,} rows, {unit}": f"{small:.0f}",
            f"{SIZES[1]:,} rows, {unit}": f"{large:.0f}",
        }
        line[f"Ratio of {unit}"] = f"{large / small:.2f}"
    return line


def _is_measured(asker):
    return "viewfuse_feedback_rows{" in asker.get("/metrics").text


def _cpu_seconds(*processes):
    """With that of their children, living or ended."""
    total = 0
    for parent in (psutil.Process(process.pid) for process in processes):
        for member in (parent, *parent.children()):
            with suppress(psutil.NoSuchProcess):
                total += sum(member.cpu_times()[:4])
    return total

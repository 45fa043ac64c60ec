"""Measure the loop from a flagged row to a better model, and print the tables."""

import argparse
import json
import os
import re
import sys
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from benchmarks import page
from benchmarks.loop import faults, speed, teaching
from benchmarks.markdown import table
from benchmarks.servers.workload import Workload
from tests.service.toy import write_toy
from tests.support.command import viewfuse
from tests.support.postgres import running_postgres

PAGE = Path(__file__).parents[2] / "docs" / "benchmarks" / "loop.md"
WALL_CLOCK = re.compile(r"a second$|^% of those|(?<!CPU) ms$")
KILLS, PAIRS = 20, 150


def teach(options, folder):
    runs = []
    for seed in options.seeds:
        runs.append(teaching.run(options.data, folder / str(seed), seed))
        print(seed, json.dumps(runs[-1]), file=sys.stderr)
    return teaching.report(runs)


def throughput(options, folder):
    data, model = options.data / "handwritten_6views.mat", options.keep / "handwritten"
    if not model.exists():
        viewfuse("train", data, "--out", model, "--device", "cpu", check=True)
    if options.prepare:
        return None
    with running_postgres() as postgres:
        stores = {"SQLite": f"sqlite:///{folder}/rows.db", "PostgreSQL": postgres.new_database()}
        return timings(speed.throughput(Workload(model, data), stores, postgres), options)


def pages(options, _):
    kept, lines = options.keep, []
    filled = (kept / "filled").exists()
    with running_postgres(kept / "postgres") as postgres:
        stores = {
            "SQLite": [f"sqlite:///{kept}/{size}.db" for size in speed.SIZES],
            "PostgreSQL": [postgres.new_database(exists=filled) for _ in speed.SIZES],
        }
        for urls in () if filled else stores.values():
            for url, size in zip(urls, speed.SIZES, strict=True):
                speed.fill(kept / "toy", url, size)
        (kept / "filled").touch()
        for title, urls in () if options.prepare else stores.items():
            lines.append({"Store": title, **speed.page_times(kept / "toy", urls, postgres)})
    return lines and timings(lines, options)


def timings(lines, options):
    """On a busy machine only CPU time means anything."""
    header = [name for name in lines[0] if not (options.busy and WALL_CLOCK.search(name))]
    return table(header, [[line[name] for name in header] for line in lines])


def survive(_, folder):
    model = write_toy(folder / "toy").path
    with running_postgres() as postgres:
        stopped, replicas = faults.outage(model, postgres)
        found = {
            "SIGKILL, with SQLite": faults.kills(model, f"sqlite:///{folder}/rows.db", KILLS),
            "SIGKILL, with PostgreSQL": faults.kills(model, postgres.new_database(), KILLS),
            "PostgreSQL stops under load": stopped,
            "The queues of two replicas": replicas,
            "Two writers at once": faults.writers(folder / "writers", PAIRS),
            "A rollback under load": faults.rollback(folder / "rollback"),
        }
    return table(["Trial", "Result"], found.items())


PARTS = {"teaching": teach, "throughput": throughput, "pages": pages, "faults": survive}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loop", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="the folder with dsads.parquet and handwritten_6views.mat")
    add("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="default: all")
    add("--seeds", nargs="+", type=int, default=range(teaching.SEEDS))
    add("--keep", type=Path, help="keep the model and the large stores (3 GB) here for later runs")
    add("--prepare", action="store_true", help="make what --keep holds, and time nothing")
    add("--busy", action="store_true", help="other work is running: give CPU times only")
    add("--write-docs", action="store_true", help="put the tables into docs/")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o711)  # PostgreSQL may run as another user.
        options.keep = (options.keep or Path(scratch)).absolute()
        for name in options.parts:
            if text := PARTS[name](options, Path(scratch, name)):
                print(f"{name}\n\n{text}\n", flush=True)
                if options.write_docs:
                    page.rewrite(PAGE, {name: text})


if __name__ == "__main__":
    main()

"""Run the serving benchmarks, and print their tables: python -m benchmarks.servers DATA."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.servers.changes import changes
from benchmarks.servers.contenders import SETTINGS
from benchmarks.servers.explaining import explaining
from benchmarks.servers.fairness import fairness
from benchmarks.servers.gpu import gpu
from benchmarks.servers.graphs import binary, operators
from benchmarks.servers.race import one_row, python_servers
from benchmarks.servers.stress import footprint, memory, overload, refusals
from benchmarks.servers.workload import Workload

ON_THE_PAGE = (
    one_row,
    python_servers,
    operators,
    binary,
    footprint,
    memory,
    overload,
    refusals,
    fairness,
    changes,
)
PARTS = {part.__name__: part for part in (*ON_THE_PAGE, gpu, explaining)}
PAGE = Path(__file__).parents[2] / "docs" / "benchmarks" / "serving.md"


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.servers", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="labelled vectors, or the folder of handwritten_6views.mat")
    add("--artifact", type=Path, help="a model of that data; by default one is trained")
    add("--parts", nargs="+", choices=PARTS, default=[part.__name__ for part in ON_THE_PAGE])
    add("--peers", nargs="*", choices=SETTINGS, default=list(SETTINGS))
    add(
        "--environments",
        type=Path,
        default=Path.home() / ".cache" / "viewfuse" / "peers",
        help="where the peers' environments are kept",
    )
    add("--rounds", type=int, default=5)
    add("--seconds", type=int, default=2, help="the length of one measurement")
    add("--trials", type=int, help="try only this many of each peer's settings")
    add("--requests", type=int, default=200_000, help="how many the memory part sends")
    add("--training-rows", type=int, default=1_000_000, help="for the gpu part")
    add("--write", action="store_true", help="also put the tables into docs/benchmarks/serving.md")
    return parser.parse_args()


def write(name, text):
    start, end = f"<!-- {name} -->\n", f"<!-- /{name} -->"
    page, found = re.subn(
        f"{start}.*{end}", lambda _: f"{start}{text}\n{end}", PAGE.read_text(), flags=re.DOTALL
    )
    if not found:
        sys.exit(f"error: {PAGE} has no place marked {start.strip()}")
    PAGE.write_text(page)


def main():
    options = parse()
    options.environments = options.environments.resolve()
    handwritten = options.data / "handwritten_6views.mat"
    data_file = (handwritten if handwritten.exists() else options.data).resolve()
    for program in ["wrk", *["nginx"] * ("changes" in options.parts)]:
        if not shutil.which(program):
            sys.exit(f"error: {program} is not installed")
    if not data_file.exists():
        sys.exit(f"error: {data_file} is not there")
    with tempfile.TemporaryDirectory() as scratch:
        artifact = (options.artifact or Path(scratch, "model")).resolve()
        if options.artifact is None:
            train = [sys.executable, "-m", "viewfuse_cli", "train", data_file, "--out", artifact]
            subprocess.run(train, check=True, stdout=sys.stderr)
        workload = Workload(artifact, data_file)
        for name in options.parts:
            text = PARTS[name](workload, options)
            print(text, end="\n\n", flush=True)
            if options.write:
                write(name, text)


main()

"""Measure the drift check and the accuracy gauge, and print the tables."""

import argparse
import os
from pathlib import Path

os.environ |= {
    "ORT_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "EVIDENTLY_DISABLE_TELEMETRY": "1",
}

from benchmarks.drift import columns, served
from benchmarks.page import rewrite

PAGE = Path(__file__).parents[2] / "docs" / "benchmarks" / "drift.md"
PARTS = {"columns": columns.run, "gauge": served.gauge, "cost": served.cost}

parser = argparse.ArgumentParser(prog="python -m benchmarks.drift", description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="default: all")
parser.add_argument("--evidently", action="store_true", help="on fewer windows, as it is slow")
parser.add_argument("--artifact", type=Path, help="a model of Handwritten, to spare its training")
parser.add_argument("--write-docs", action="store_true")
options = parser.parse_args()
for name in options.parts:
    print(text := PARTS[name](options), flush=True)
    if options.write_docs:
        rewrite(PAGE, {name: text})

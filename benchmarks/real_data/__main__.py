"""Train both methods with their defaults on each case, and print the tables."""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from benchmarks import page
from benchmarks.real_data import error_bars, paper_mean, rare_class, sensors, tables, word_counts
from benchmarks.real_data.models import DEFAULTS
from benchmarks.stored import kept, trial_path
from viewfuse.errors import ViewfuseError

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "benchmarks" / "real-data.md"


class Case(NamedTuple):
    run: Callable
    methods: dict[str, str]
    runs: int
    """How many seeds, or rotations of the subjects."""


CASES = {
    "error-bars": Case(error_bars.run, error_bars.METHODS, error_bars.RUNS),
    "new-subjects": Case(sensors.new_subjects, DEFAULTS, sensors.ROTATIONS),
    "known-subjects": Case(sensors.known_subjects, DEFAULTS, 1),
    "rare-class": Case(rare_class.run, rare_class.METHODS, rare_class.RUNS),
    "word-counts": Case(word_counts.run, DEFAULTS, word_counts.RUNS),
    "paper-mean": Case(paper_mean.run, paper_mean.METHODS, paper_mean.RUNS),
}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real_data", description=__doc__)
    methods = list(dict.fromkeys(method for case in CASES.values() for method in case.methods))
    add = parser.add_argument
    add("data", type=Path, help="the folder with dsads.parquet, adult.csv and CUB's .mat file")
    add("--fortunes", type=Path, default=Path("/usr/share/games/fortunes"))
    add("--cases", nargs="+", choices=CASES, default=list(CASES), help="default: all")
    add("--methods", nargs="+", choices=methods, default=methods, help="default: all")
    add("--runs", nargs="+", type=int, help="the seeds or rotations, from 0; default: all")
    add("--resume", action="store_true", help="take a finished run from --results")
    add("--results", type=Path, default=ROOT / "benchmarks" / "results" / "real_data")
    add("--write-docs", action="store_true", help="put the chosen cases' tables into docs/")
    options = parser.parse_args()
    if options.write_docs and (options.runs or options.methods != methods):
        parser.error("--write-docs needs every method and every run of a case")
    return options


def run_once(name, method, number, options):
    def compute():
        started = time.process_time()
        found = json.loads(json.dumps(CASES[name].run(options, method, number), default=float))
        seconds = time.process_time() - started
        print(f"{name}, {method}, run {number}: {seconds:.0f} CPU s", file=sys.stderr)
        return {"tables": found}

    path = trial_path(options.results, method, name, number)
    return kept(path, {}, compute, fresh=not options.resume)["tables"]


def main():
    options = parse_arguments()
    for name in options.cases:
        sections = tables.sections(
            run_once(name, method, number, options)
            for method in CASES[name].methods
            if method in options.methods
            for number in range(CASES[name].runs)
            if options.runs is None or number in options.runs
        )
        for title, text in sections.items():
            print(f"{title}\n\n{text}\n", flush=True)
        if options.write_docs:
            page.rewrite(PAGE, sections)


if __name__ == "__main__":
    try:
        main()
    except (ViewfuseError, FileNotFoundError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)

"""Train on each split, set each wish, and print the tables. Finished work is not repeated."""

import argparse
import os
import sys
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
from sklearn.model_selection import train_test_split

from benchmarks import page
from benchmarks.accuracy import sets
from benchmarks.decisions import trials
from benchmarks.markdown import table
from benchmarks.stored import kept, read_trials, trial_path
from viewfuse.data import read_dataset
from viewfuse.errors import ViewfuseError

ROOT = Path(__file__).parents[2]
SETS = {name: about.title for name, about in sets.SETS.items()} | {"adult": "Adult"}
METHODS = {"mgp": "MGP", "etp": "ETP", "mapie": "MAPIE"}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.decisions", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="the folder with the four .mat files and adult.csv")
    add("--methods", nargs="*", choices=METHODS, default=list(METHODS), help="default: all")
    add("--sets", nargs="+", choices=SETS, default=list(SETS), help="default: all")
    add("--seeds", nargs="+", type=int, default=range(5), help="default: 0 to 4")
    add("--fresh", action="store_true", help="repeat the chosen work, even if it is finished")
    add("--results", type=Path, default=ROOT / "benchmarks" / "results" / "accuracy")
    add("--write-docs", action="store_true", help="put the tables into docs/")
    return parser.parse_args()


def split(folder, name, seed):
    if name != "adult":
        return [part.dataset() for part in sets.load(folder, name).split(seed)]
    rows = read_dataset(folder / "adult.csv")
    index = np.arange(len(rows))
    parts = train_test_split(index, test_size=0.2, random_state=seed, stratify=rows.labels)
    return map(rows.take, parts)


def run(folder, method, name, seed):
    from viewfuse_training import pipeline
    from viewfuse_training.settings import Settings

    training, test = split(folder, name, seed)
    if method == "mapie":
        return trials.try_mapie(training, test, seed)
    fitted = pipeline.fit_model(training, Settings(method=method, seed=seed), device="cpu")
    return trials.try_ours(fitted, test)


def error_rows(title, runs):
    """The splits' test rows are pooled, also for the threshold that is chosen in hindsight."""
    confidence, right = (np.concatenate([r[key] for r in runs]) for key in ("confidence", "right"))
    answered, errors = (np.sum([r[key] for r in runs], axis=0) for key in ("answered", "errors"))
    cells = []
    for rate, count, wrong in zip(trials.MAX_ERRORS, answered, errors, strict=True):
        best = trials.most_answered(confidence, right, rate) / len(right)
        error = f"{100 * wrong / count:.2f}" if count else "–"
        cells += [error, f"{100 * count / len(right):.1f} of {100 * best:.1f}"]
    return [*title, len(runs), *cells]


def sections(folder):
    errors, recalls = [], []
    for name, title in SETS.items():
        for method, own in METHODS.items():
            if runs := read_trials(folder, method, name):
                errors.append(error_rows((title, own), runs))
            if counts := [run["recall"] for run in runs if "recall" in run]:
                hits, rare, chosen = (sum(c[key] for c in counts) for key in counts[0])
                lowest = min(c["hits"] / c["rare"] for c in counts)
                shares = (hits / rare, lowest, hits / max(chosen, 1))
                recalls.append([own, len(counts), *(f"{100 * share:.1f}" for share in shares)])
    columns = [f"{r:.0%}: {what} %" for r in trials.MAX_ERRORS for what in ("error", "answered")]
    header = ["Method", "Splits", "Recall %", "Lowest recall of a split %", "Precision %"]
    return {
        "max_error": table(["Set", "Method", "Splits", *columns], errors),
        "min_recall": table(header, recalls),
    }


def main():
    options = parse_arguments()
    folder = options.results / "decisions"
    for method in options.methods:
        for name in options.sets:
            for seed in options.seeds:
                compute = partial(run, options.data, method, name, seed)
                kept(trial_path(folder, method, name, seed), {}, compute, options.fresh)
                print(f"{method} on {name}, seed {seed}", file=sys.stderr)
    found = sections(folder)
    print(*found.values(), sep="\n\n")
    if options.write_docs:
        page.rewrite(ROOT / "docs" / "benchmarks" / "decisions.md", found)


if __name__ == "__main__":
    try:
        main()
    except ViewfuseError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)

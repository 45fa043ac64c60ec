"""Empty cells, unknown categories and dates, on generated tables and on hotel bookings.

python -m benchmarks.gaps [DATA_FOLDER] [--methods mgp etp paper] [--seeds 2]
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.markdown import table
from tests.support.gaps import CASES, answers, emptiness_error, trained_on
from viewfuse.data import read_dataset

COLUMNS = ("Accuracy, whole", "Accuracy", "Confidence", "`ood`", "Referred", "Wrong, not referred")


def figures(found, labels):
    right = found.label == labels
    confidence = found.probabilities.max(axis=1)
    return [np.mean(v) for v in (right, confidence, found.ood, found.refer, ~right & ~found.refer)]


def run(case, method, seed):
    training, whole, changed = CASES[case](seed)
    model = trained_on(training, method)
    before, after = (figures(answers(model, rows), rows.labels) for rows in (whole, changed))
    return [before[0], *after]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--methods", nargs="+", default=["mgp", "etp", "paper"])
    parser.add_argument("--cases", nargs="*", default=CASES)
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    for method in options.methods:
        lines = []
        for case in options.cases:
            means = np.mean([run(case, method, seed) for seed in range(options.seeds)], axis=0)
            lines.append([case, *(f"{mean:.1%}" for mean in means)])
        if options.data:
            training, later = (
                read_dataset(options.data / f"hotel_{n}.csv") for n in ("train", "later")
            )
            runs = [
                figures(answers(trained_on(training, method, seed=seed), later), later.labels)
                for seed in range(options.seeds)
            ]
            lines.append(["hotel, later rows", "", *(f"{m:.1%}" for m in np.mean(runs, axis=0))])
        print(table([method, *COLUMNS], lines), end="\n\n", flush=True)
        for rates in ((0.55, 0.35), (0.85, 0.2)):
            fit = partial(trained_on, method=method)
            errors = [emptiness_error(fit, seed, rates) for seed in range(options.seeds)]
            print(f"emptiness at {rates}: off by", *(f"{100 * e:+.1f}" for e in errors), end="\n\n")


if __name__ == "__main__":
    main()

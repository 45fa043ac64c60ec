"""python -m benchmarks.updates DATA: `update` on Handwritten, with more rows and a new digit."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.accuracy.sets import load
from benchmarks.markdown import table
from viewfuse_training.pipeline import train, update
from viewfuse_training.settings import Settings

NEW_ROWS = 30


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with handwritten.mat")
    rows = load(parser.parse_args().data, "handwritten")
    runs = [more_rows(rows, seed) | new_digit(rows, seed, 2 * seed + 1) for seed in range(5)]
    lines = [
        (name, f"{np.mean(values):.2f}", f"{min(values):.2f} to {max(values):.2f}")
        for name in runs[0]
        for values in [[run[name] for run in runs]]
    ]
    print(table(("", "Mean", "Range"), lines))


def more_rows(rows, seed):
    training, test = rows.split(seed)
    first, second = np.array_split(np.random.default_rng(seed).permutation(len(training.labels)), 2)
    whole = fitted(training, seed)
    half = fitted(training.take(first), seed)
    both = updated(half, training.take(second))
    return {
        "Accuracy %, trained on half": right(half, test),
        "Accuracy %, updated with the other half": right(both, test),
        "Accuracy %, trained on all": right(whole, test),
        "Seconds to fit, the update": both.fit_seconds,
        "Seconds to fit, training on all": whole.fit_seconds,
        "Ratio of the two": both.fit_seconds / whole.fit_seconds,
    }


def new_digit(rows, seed, digit):
    training, test = rows.split(seed)
    before = fitted(training.take(training.labels != digit), seed)
    after = updated(before, training.take(np.flatnonzero(training.labels == digit)[:NEW_ROWS]))
    new, others = test.take(test.labels == digit), test.take(test.labels != digit)
    return {
        "The unseen digit flagged %, before": 100
        * before.predictor().predict(new.views).ood.mean(),
        f"Accuracy % on it, updated with {NEW_ROWS} rows": right(after, new),
        "Accuracy % on the other digits, before": right(before, others),
        "Accuracy % on the other digits, after": right(after, others),
        "All ten digits flagged %, after": 100 * after.predictor().predict(test.views).ood.mean(),
    }


def fitted(rows, seed):
    return train(rows.dataset(), Settings(seed=seed), device="cpu")


def updated(parent, rows):
    with tempfile.TemporaryDirectory() as folder:
        return update(parent.save(folder), rows.dataset(), device="cpu")


def right(trained, rows):
    return 100 * (trained.predictor().predict(rows.views).label == rows.labels).mean()


if __name__ == "__main__":
    main()

"""MGP beside tuned gradient boosting, on UCI Adult.

python -m benchmarks.plain_tables DATA_FOLDER [--rows N] [--splits 5]
"""

import argparse
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, train_test_split

from benchmarks.markdown import table
from benchmarks.real_data import models
from benchmarks.stored import kept
from viewfuse.data import read_dataset
from viewfuse_evaluation.metrics import measure

RESULTS = Path("benchmarks/results/plain_tables")
DEPTHS, LEAF_ROWS, MOST_TREES = (2, 3, 5), (5, 20), 400
COLUMNS = {"Accuracy": "accuracy", "NLL": "nll", "ECE": "ece", "CPU s": "seconds"}


def with_mgp(training, test, seed):
    return models.predict(models.fit(training, seed), test).probabilities


def with_boosting(training, test, seed):
    """The depth, the leaves' size and the number of trees have the least NLL in three folds."""
    known, asked = (np.hstack([v.values for v in rows.views.values()]) for rows in (training, test))
    category = [
        c in v.categories for v in training.views.values() for c in range(v.values.shape[1])
    ]
    labels, losses = training.labels, {}

    def boosting(depth, leaf, trees):
        return HistGradientBoostingClassifier(
            max_depth=depth,
            min_samples_leaf=leaf,
            max_iter=trees,
            categorical_features=category,
            random_state=seed,
        )

    folds = StratifiedKFold(3, shuffle=True, random_state=seed).split(known, labels)
    for (learn, held), depth, leaf in product(folds, DEPTHS, LEAF_ROWS):
        model = boosting(depth, leaf, 2 * MOST_TREES // depth).fit(known[learn], labels[learn])
        for trees, found in enumerate(model.staged_predict_proba(known[held]), 1):
            if trees % 10 == 0:
                key = depth, leaf, trees
                losses[key] = losses.get(key, 0) + log_loss(labels[held], found)
    return boosting(*min(losses, key=losses.get)).fit(known, labels).predict_proba(asked)


METHODS = {"MGP": with_mgp, "Boosting": with_boosting}


def run(method, rows, most, seed):
    index = np.arange(len(rows))
    training, test = train_test_split(index, test_size=0.2, random_state=seed, stratify=rows.labels)
    start = time.process_time()
    probabilities = METHODS[method](rows.take(training[:most]), rows.take(test), seed)
    seconds = time.process_time() - start
    truth = np.unique(rows.labels, return_inverse=True)[1][test]
    found = measure({"probabilities": probabilities}, truth)
    return {"accuracy": found.accuracy, "nll": found.nll, "ece": found.ece, "seconds": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=4800, help="the most training rows")
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--fresh", action="store_true", help="ignore stored results")
    options = parser.parse_args()
    rows, lines = read_dataset(options.data / "adult.csv"), []
    for method in METHODS:
        results = [
            kept(
                RESULTS / f"{method}-{options.rows}-seed{seed}.json",
                {"rows": len(rows)},
                partial(run, method, rows, options.rows, seed),
                options.fresh,
            )
            for seed in range(options.splits)
        ]
        means = [np.mean([result[key] for result in results]) for key in COLUMNS.values()]
        cells = map(format, means, (".1%", ".3f", ".3f", ".0f"))
        lines.append([method, *cells, ", ".join(f"{result['nll']:.3f}" for result in results)])
    print(table(["Method", *COLUMNS, "NLL by split"], lines))


if __name__ == "__main__":
    main()

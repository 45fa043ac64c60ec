"""MGP's defaults on ordinary tables, beside CatBoost, a random forest and logistic regression.

python -m benchmarks.plain_tables DATA_FOLDER [--seeds 3] [--cost] [--write-docs]
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path
from timeit import timeit

import numpy as np
from scipy.stats import binom, gmean
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.markdown import table
from benchmarks.page import rewrite
from benchmarks.real_data import models
from benchmarks.stored import kept
from viewfuse.data import read_dataset

RESULTS, PAGE = Path("benchmarks/results/plain_tables"), Path("docs/benchmarks/plain-tables.md")
MOST_ROWS, COVERAGE, JUDGED_ROWS = 2500, 0.95, 100


def with_mgp(training, test, seed):
    found = models.predict(models.fit(training, seed), test)
    return found.probabilities, set_figures(found, test.labels)


def set_figures(found, labels):
    """The exact sets know the test rows: each class's threshold covers just 95% of them."""
    truth = np.asarray(found.classes) == labels[:, None]
    ratios = found.probabilities / found.probabilities.max(1, keepdims=True)
    floors = [
        np.quantile(own[its], 1 - COVERAGE, method="higher")
        for own, its in zip(ratios.T, truth.T, strict=True)
    ]
    return {
        "several": 100 * np.mean(found.prediction_set.sum(1) > 1),
        "exact": 100 * np.mean((ratios >= floors).sum(1) > 1),
        "rows": truth.sum(0).tolist(),
        "covered": (truth & found.prediction_set).sum(0).tolist(),
    }


def as_arrays(training, test):
    """Both sets of rows, and which of their columns hold the codes of categories."""
    known, asked = (np.hstack([v.values for v in rows.views.values()]) for rows in (training, test))
    views = training.views.values()
    return (
        known,
        asked,
        np.array([c in v.categories for v in views for c in range(v.values.shape[1])]),
    )


def with_catboost(training, test, seed):
    import pandas as pd
    from catboost import CatBoostClassifier

    known, asked, category = as_arrays(training, test)
    words = dict.fromkeys(np.flatnonzero(category).tolist(), str)
    known, asked = (pd.DataFrame(x).fillna(dict.fromkeys(words, -1)) for x in (known, asked))
    model = CatBoostClassifier(
        random_seed=seed, thread_count=1, verbose=False, allow_writing_files=False
    )
    model.fit(known.astype(words), training.labels, cat_features=list(words))
    return model.predict_proba(asked.astype(words)), {}


def with_sklearn(model, training, test, seed):
    known, asked, category = as_arrays(training, test)
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    words = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer((numbers, ~category), (words, category))
    pipeline = make_pipeline(columns, model(random_state=seed))
    return pipeline.fit(known, training.labels).predict_proba(asked), {}


RIVALS = {
    "CatBoost": with_catboost,
    "Forest": partial(with_sklearn, partial(RandomForestClassifier, 300)),
    "Logistic": partial(with_sklearn, partial(LogisticRegression, max_iter=2000)),
}
METHODS = {"MGP": with_mgp, **RIVALS}


def split(rows, seed):
    index = np.arange(len(rows))
    training, test = train_test_split(index, test_size=0.3, random_state=seed, stratify=rows.labels)
    return rows.take(training[:MOST_ROWS]), rows.take(test)


def run(method, training, test, seed):
    start = time.process_time()
    probabilities, more = METHODS[method](training, test, seed)
    seconds, classes = time.process_time() - start, np.unique(training.labels)
    return more | {
        "seconds": seconds,
        "accuracy": 100 * np.mean(classes[probabilities.argmax(1)] == test.labels),
        "nll": log_loss(test.labels, probabilities, labels=classes),
    }


def mean(runs, key):
    return np.mean([own[key] for own in runs])


def nll_table(found):
    lines, ratios = [], []
    for name, own in found.items():
        nll = {method: mean(runs, "nll") for method, runs in own.items()}
        ratios.append(nll["MGP"] / min(nll[rival] for rival in RIVALS))
        pairs = [(key, own[m]) for key in ("accuracy", "seconds") for m in ("MGP", "CatBoost")]
        lines.append([name, *(f"{value:.3f}" for value in (*nll.values(), ratios[-1]))])
        lines[-1] += [f"{mean(runs, key):.1f}" for key, runs in pairs]
    lines.append(["Geometric mean", *"––––", f"{gmean(ratios):.3f}", *"––––"])
    others = ["Accuracy %: MGP", "CatBoost", "CPU s: MGP", "CatBoost"]
    return table(["Table", "NLL: MGP", *RIVALS, "MGP over the best", *others], lines)


def set_table(found):
    lines, excesses = [], []
    for name, own in found.items():
        runs = own["MGP"]
        rows, covered = (np.concatenate([run[key] for run in runs]) for key in ("rows", "covered"))
        rows, covered = rows[rows >= JUDGED_ROWS], covered[rows >= JUDGED_ROWS]
        below = covered < binom.interval(0.95, rows, COVERAGE)[0]
        several, exact = mean(runs, "several"), mean(runs, "exact")
        excesses.append(several - exact)
        values = several, exact, excesses[-1], 100 * np.mean(covered / rows)
        lines.append([name, *(f"{v:.1f}" for v in values), f"{below.sum()} of {len(below)}"])
    lines.append(["Mean", "–", "–", f"{np.mean(excesses):.1f}", "–", "–"])
    header = ["Table", "Several classes %", "Exact sets", "Excess", "Coverage of a class %"]
    return table([*header, "Classes below their interval"], lines)


def cost_line(name, rows):
    """With trees over without them. The two models answer in turn."""
    (training, test), seconds, predictors = split(rows, 0), [], []
    for trees in (True, False):
        start = time.process_time()
        predictors.append(models.fit(training, 0, mgp={"trees": trees}))
        seconds.append(time.process_time() - start)
    batch, pairs = models.decode(predictors[0], test), [seconds]
    for size, repeats in ((1, 500), (256, 10)):
        some = batch.take(slice(size))
        asks = [partial(own.predict_batch, some) for own in predictors]
        times = [[timeit(ask, number=1) for ask in asks] for _ in range(repeats)]
        pairs.append(1000 * np.median(times, axis=0))
    return [name, *(f"{own:.2f} ({own / plain:.2f})" for own, plain in pairs)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--fresh", nargs="+", choices=METHODS, default=(), help="ignore these stored results"
    )
    parser.add_argument("--cost", action="store_true", help="also time models without trees")
    parser.add_argument("--write-docs", action="store_true", help="put the tables into the page")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    found, costs = {}, []
    for path in [options.data / "adult.csv", *sorted(options.data.glob("tables/*.parquet"))]:
        rows = read_dataset(path)
        costs += [cost_line(path.stem, rows)] if options.cost else []
        found[path.stem] = {
            method: [
                kept(
                    RESULTS / f"{path.stem}-{method}-seed{seed}.json",
                    {"rows": len(rows)},
                    partial(run, method, *split(rows, seed), seed),
                    method in options.fresh,
                )
                for seed in range(options.seeds)
            ]
            for method in METHODS
        }
    tables = {"nll": nll_table(found), "sets": set_table(found)}
    if costs:
        tables["cost"] = table(["Table", "Training, CPU s", "One row, ms", "256 rows, ms"], costs)
    print(*tables.values(), sep="\n\n")
    if options.write_docs:
        rewrite(PAGE, tables)


if __name__ == "__main__":
    main()

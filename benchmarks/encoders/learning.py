"""Show that every encoder learns, on a subset of Fashion-MNIST and on fortunes.

python -m benchmarks.encoders.learning FASHION_FOLDER FORTUNES_FOLDER [--only NAME ...]
"""

import argparse
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit, train_test_split
from sklearn.pipeline import Pipeline

from benchmarks.encoders.fortunes import read_fortunes
from benchmarks.fashion.images import read_fashion
from benchmarks.markdown import table
from benchmarks.stored import kept
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse_evaluation.metrics import measure
from viewfuse_training.pipeline import train
from viewfuse_training.settings import parse_settings

RESULTS = Path("benchmarks/results/encoders")
TEXTS_PER_CATEGORY = 400
COLUMNS = {
    "Accuracy": ("accuracy", ".1%"),
    "ECE": ("ece", ".3f"),
    "NLL": ("nll", ".3f"),
    "Flagged": ("ood_rate", ".1%"),
    "Coverage": ("set_coverage", ".1%"),
    "CPU s": ("seconds", ".1f"),
}


class Trial(NamedTuple):
    kind: str
    encoder: str
    tables: dict | None = None
    """Settings that differ from the defaults, to save time."""
    most_rows: int | None = None


TRIALS = {
    "mlp": Trial("vector", "mlp"),
    "residual": Trial("vector", "residual"),
    "lenet5": Trial("image", "lenet5"),
    "resnet18": Trial("image", "resnet18", {"encoders": {"epochs": 3}, "etp": {"epochs": 3}}),
    "dinov2": Trial("image", "facebook/dinov2-small", {"encoders": {"image_size": 56}}, 1500),
    "tfidf": Trial("text", "tfidf"),
    "lstm": Trial("text", "lstm"),
    "minilm": Trial("text", "sentence-transformers/all-MiniLM-L6-v2"),
}
RUNS = {f"{name}-{method}": trial for name, trial in TRIALS.items() for method in ("mgp", "etp")}
BASELINES = {
    "pixels-logistic": Trial("vector", "none"),
    "majority": Trial("text", "none"),
    "tfidf-logistic": Trial("text", "none"),
}


def read_split(trial, options):
    """Training values, test values, training labels and test labels."""
    if trial.kind == "text":
        texts, names = read_fortunes(options.fortunes, TEXTS_PER_CATEGORY)
        labels = np.unique(names, return_inverse=True)[1]
        return train_test_split(
            texts, labels, test_size=0.2, random_state=options.split, stratify=labels
        )
    (images, labels), (tests, truth) = (read_fashion(options.fashion, p) for p in ("train", "t10k"))
    images, tests = images[: options.images][: trial.most_rows], tests[: options.test_images]
    if trial.kind == "vector":
        images, tests = (part.reshape(len(part), -1) / 255 for part in (images, tests))
    return images, tests, labels[: len(images)], truth[: len(tests)]


def with_encoder(name, values, tests, labels):
    kind, encoder, tables, _ = RUNS[name]
    fields = {"method": name.rpartition("-")[2], "encoders": {}, **(tables or {})}
    fields["encoders"] = fields["encoders"] | {"views": {"view": encoder}}
    settings = parse_settings(fields)
    trained = train(Dataset({"view": ViewData(values, kind)}, labels), settings, device="cpu")
    predictor = trained.predictor(threads=1)
    return lambda: predictor.run(predictor.decoder.from_views({"view": tests}))


def with_baseline(name, values, tests, labels):
    if name == "majority":
        return lambda: {
            "probabilities": np.tile(np.bincount(labels) / len(labels), (len(tests), 1))
        }
    model, grid = LogisticRegression(max_iter=500), {"C": [0.01, 0.03, 0.1, 0.3]}
    inner = StratifiedShuffleSplit(1, test_size=0.2, random_state=0)
    if name == "tfidf-logistic":
        model = Pipeline([("terms", TfidfVectorizer(sublinear_tf=True)), ("model", model)])
        grid, inner = {"terms__ngram_range": [(1, 1), (1, 2)], "model__C": [10, 30, 100, 300]}, 3
    search = GridSearchCV(model, grid, cv=inner, scoring="neg_log_loss")
    search.fit(values, labels)
    return lambda: {"probabilities": search.predict_proba(tests)}


def run(name, values, tests, labels, truth):
    start = time.process_time()
    predict = (with_encoder if name in RUNS else with_baseline)(name, values, tests, labels)
    seconds = time.process_time() - start
    return asdict(measure(predict(), truth)) | {"seconds": seconds}


def main():
    trials = BASELINES | RUNS
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("fashion", type=Path)
    parser.add_argument("fortunes", type=Path)
    parser.add_argument("--images", type=int, default=6000)
    parser.add_argument("--test-images", type=int, default=2000)
    parser.add_argument("--split", type=int, default=0, help="the seed that splits the fortunes")
    parser.add_argument("--only", nargs="+", choices=trials, default=list(trials))
    parser.add_argument("--fresh", action="store_true", help="ignore stored results")
    options = parser.parse_args()
    lines = []
    for name in options.only:
        split = read_split(trials[name], options)
        rows = [len(part) for part in split[:2]]
        inputs = {"rows": rows, "run": list(trials[name]), "split": options.split}
        result = kept(RESULTS / f"{name}.json", inputs, partial(run, name, *split), options.fresh)
        figures = (
            "" if result.get(key) is None else format(result[key], style)
            for key, style in COLUMNS.values()
        )
        lines.append([name, f"{rows[0]:,}", *figures])
    print(table(["Run", "Training rows", *COLUMNS], lines))


if __name__ == "__main__":
    main()

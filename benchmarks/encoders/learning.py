"""Show that every encoder learns, on a subset of Fashion-MNIST and on fortunes.

python -m benchmarks.encoders.learning FASHION_FOLDER FORTUNES_FOLDER [--only NAME ...]
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit, train_test_split

from benchmarks.accuracy.results import kept
from benchmarks.encoders.fortunes import read_fortunes
from benchmarks.fashion.images import read_fashion
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse_training.evaluation.metrics import measure
from viewfuse_training.pipeline import train
from viewfuse_training.settings import parse_settings

RESULTS = Path("benchmarks/results/encoders")
TEXTS_PER_CATEGORY = 400

RUNS = {
    # The kind of view, its encoder, the method, and other keys of [encoders].
    "mlp-mgp": ("vector", "mlp", "mgp", {}),
    "residual-mgp": ("vector", "residual", "mgp", {}),
    "lenet5-mgp": ("image", "lenet5", "mgp", {}),
    "resnet18-mgp": ("image", "resnet18", "mgp", {"epochs": 3}),
    "lstm-mgp": ("text", "lstm", "mgp", {}),
    "lstm-etp": ("text", "lstm", "etp", {}),
    "minilm-mgp": ("text", "sentence-transformers/all-MiniLM-L6-v2", "mgp", {}),
}
BASELINES = {"pixels-logistic": "vector", "majority": "text", "tfidf-logistic": "text"}


def read_split(kind, options):
    """Training values, test values, training labels and test labels."""
    if kind == "text":
        texts, names = read_fortunes(options.fortunes, TEXTS_PER_CATEGORY)
        labels = np.unique(names, return_inverse=True)[1]
        return train_test_split(texts, labels, test_size=0.2, random_state=0, stratify=labels)
    (images, labels), (tests, truth) = (read_fashion(options.fashion, p) for p in ("train", "t10k"))
    images, tests = images[: options.images], tests[: options.test_images]
    if kind == "vector":
        images, tests = (part.reshape(len(part), -1) / 255 for part in (images, tests))
    return images, tests, labels[: len(images)], truth[: len(tests)]


def with_encoder(name, values, tests, labels):
    kind, encoder, method, keys = RUNS[name]
    settings = parse_settings({"method": method, "encoders": {"views": {"view": encoder}, **keys}})
    trained = train(Dataset({"view": ViewData(values, kind)}, labels), settings, device="cpu")
    predictor = trained.predictor(threads=1)
    return lambda: predictor.predict({"view": tests}).probabilities


def with_baseline(name, values, tests, labels):
    if name == "majority":
        return lambda: np.tile(np.bincount(labels) / len(labels), (len(tests), 1))
    grid = [0.01, 0.03, 0.1, 0.3]
    if name == "tfidf-logistic":
        words, grid = TfidfVectorizer(sublinear_tf=True), [1, 10, 100, 1000]
        values, tests = words.fit_transform(values), words.transform(tests)
    inner = StratifiedShuffleSplit(1, test_size=0.2, random_state=0)
    search = GridSearchCV(LogisticRegression(max_iter=500), {"C": grid}, cv=inner)
    return partial(search.fit(values, labels).predict_proba, tests)


def run(name, values, tests, labels, truth):
    start = time.process_time()
    predict = (with_encoder if name in RUNS else with_baseline)(name, values, tests, labels)
    seconds = time.process_time() - start
    found = measure({"probabilities": predict()}, truth)
    return {"accuracy": found.accuracy, "ece": found.ece, "nll": found.nll, "seconds": seconds}


def main():
    kinds = BASELINES | {name: run[0] for name, run in RUNS.items()}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("fashion", type=Path)
    parser.add_argument("fortunes", type=Path)
    parser.add_argument("--images", type=int, default=6000)
    parser.add_argument("--test-images", type=int, default=2000)
    parser.add_argument("--only", nargs="+", choices=kinds, default=list(kinds))
    parser.add_argument("--fresh", action="store_true", help="ignore stored results")
    options = parser.parse_args()
    print("| Run | Training rows | Test rows | Accuracy % | ECE | NLL | Training CPU s |")
    print("|---" * 7 + "|")
    for name in options.only:
        split = read_split(kinds[name], options)
        rows = [len(part) for part in split[:2]]
        inputs = {"rows": rows, "run": list(RUNS.get(name, ()))}
        result = kept(RESULTS / f"{name}.json", inputs, partial(run, name, *split), options.fresh)
        print(
            f"| {name} | {rows[0]:,} | {rows[1]:,} | {100 * result['accuracy']:.1f} "
            f"| {result['ece']:.3f} | {result['nll']:.2f} | {result['seconds']:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()

"""Tune and fit a baseline on training rows.

    choice = tune("tmc", views, labels)
    model = fit("tmc", views, labels, choice, seed=0)
    model(batch)  # probabilities, ood_score and uncertainty

`views` is a list of rows × features arrays, and `labels` count from 0.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.model_selection import ParameterGrid, StratifiedKFold

from benchmarks.accuracy import classical, networks
from viewfuse.batch import Batch

FOLDS = 4


@dataclass(frozen=True)
class Baseline:
    fit: Callable
    grid: dict[str, list]
    validation_rows: int = 240
    """Folds are added until they hold this many rows, or all four are used."""
    shortcut: dict = field(default_factory=dict)
    """Arguments that make the search cheaper. The temperature is fitted without them."""


_NETWORK_GRID = {"rate": [1e-3, 1e-2], "decay": [1e-4, 3e-3]}
BASELINES = {
    "mc-dropout": Baseline(networks.fit_mc_dropout, _NETWORK_GRID),
    "de-ef": Baseline(networks.fit_early_ensemble, _NETWORK_GRID, shortcut={"members": 1}),
    "de-lf": Baseline(networks.fit_late_ensemble, _NETWORK_GRID),
    "sngp": Baseline(networks.fit_sngp, {"rate": [3e-3, 2e-2], "lengthscale": [0.25, 1.0]}),
    "tmc": Baseline(networks.fit_tmc, {"rate": [1e-3, 1e-2], "kl": [0.01, 1.0]}),
    "logistic": Baseline(classical.fit_logistic, {"c": [0.01, 0.1, 1.0, 10.0]}, 500),
    "svm": Baseline(classical.fit_svm, {"c": [1.0, 10.0], "gamma": [0.1, 0.4, 1.6]}, 500),
    "extra-trees": Baseline(classical.fit_extra_trees, {"features": ["sqrt", 0.15]}, 400),
}


def tune(name, views, labels):
    """The grid's `settings` with the lowest held-out NLL, each at its own best `temperature`."""
    baseline = BASELINES[name]
    folds = list(StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(labels, labels))
    folds = folds[: int(np.ceil(baseline.validation_rows * FOLDS / len(labels)))]
    truth = np.concatenate([labels[held] for _, held in folds])

    def validate(settings):
        found = []
        for kept, held in folds:
            choice = {"settings": settings, "temperature": 1.0}
            model = fit(name, [view[kept] for view in views], labels[kept], choice, seed=0)
            present = np.ones((len(held), len(views)), dtype=bool)
            found.append(model(Batch(tuple(view[held] for view in views), present)))
        return _best_temperature(np.concatenate([f["probabilities"] for f in found]), truth)

    tried = [
        {"settings": settings, **validate(settings | baseline.shortcut)}
        for settings in ParameterGrid(baseline.grid)
    ]
    best = min(tried, key=lambda trial: trial["nll"])
    return best | (validate(best["settings"]) if baseline.shortcut else {}) | {"tried": tried}


def fit(name, views, labels, choice, seed):
    """A function from a `Batch` to outputs. A missing view stands at its training mean."""
    means = [view.mean(axis=0) for view in views]
    gains = [1 / np.where(np.ptp(view, axis=0) > 0, view.std(axis=0), 1) for view in views]

    def standardise(views):
        triples = zip(views, means, gains, strict=True)
        return [((view - mean) * gain).astype(np.float32) for view, mean, gain in triples]

    labels = labels.astype(np.int64)
    predict = BASELINES[name].fit(
        standardise(views), labels, int(labels.max()) + 1, seed, **choice["settings"]
    )

    def model(batch):
        scaled = standardise(batch.inputs)
        for view, present in zip(scaled, batch.present.T, strict=True):
            view[~present] = 0
        probabilities, score = predict(scaled, batch.present)
        return {
            "probabilities": np.exp(_tempered(probabilities, choice["temperature"])),
            "ood_score": score,
            "uncertainty": score,
        }

    return model


def _tempered(probabilities, temperature):
    return log_softmax(np.log(probabilities.astype(float) + 1e-40) / temperature, axis=1)


def _best_temperature(probabilities, labels):
    def nll(log_temperature):
        logs = _tempered(probabilities, np.exp(log_temperature))
        return -logs[np.arange(len(labels)), labels].mean()

    best = minimize_scalar(nll, bounds=(-4, 3), method="bounded")
    return {
        "temperature": float(np.exp(best.x)),
        "nll": float(best.fun),
        "accuracy": float((probabilities.argmax(axis=1) == labels).mean()),
    }

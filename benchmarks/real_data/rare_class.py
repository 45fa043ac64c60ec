"""Do the sets cover a rare class? UCI Adult, with few of its high earners left in training."""

import math

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.real_data import models
from viewfuse.data import read_dataset

METHODS = models.DEFAULTS | {"logistic": "Logistic regression"}
RUNS = 3

CLASSES, RARE_SHARE = ("<=50K", ">50K"), 0.08
COVERAGE, TEST_SHARE = 0.95, 0.3


def split(rare, seed):
    """Training and test rows. The high earners that are thinned out join the test rows."""
    index = np.arange(len(rare))
    training, _ = train_test_split(index, test_size=TEST_SHARE, random_state=seed, stratify=rare)
    kept = round((~rare[training]).sum() * RARE_SHARE / (1 - RARE_SHARE))
    training = training[~rare[training] | (rare[training].cumsum() <= kept)]
    return training, np.setdiff1d(index, training)


def logistic_sets(training, test):
    """Class-conditional conformal sets, with each threshold from five-fold held-out answers.

    They come as they are, and with the likeliest class added, as viewfuse's sets have it.
    """
    known, asked = (np.hstack([v.values for v in rows.views.values()]) for rows in (training, test))
    category = np.array(
        [c in v.categories for v in training.views.values() for c in range(v.values.shape[1])]
    )
    model = make_pipeline(
        make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), category),
            (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), ~category),
        ),
        LogisticRegression(max_iter=1000),
    )
    held_out = cross_val_predict(model, known, training.labels, cv=5, method="predict_proba")
    thresholds = []
    for column, label in enumerate(CLASSES):
        own = np.sort(held_out[training.labels == label, column])
        thresholds.append(own[math.floor((1 - COVERAGE) * (len(own) + 1)) - 1])
    chances = model.fit(known, training.labels).predict_proba(asked)
    sets, likeliest = chances >= thresholds, chances == chances.max(axis=1, keepdims=True)
    return {METHODS["logistic"]: sets, "The same, with its likeliest class": sets | likeliest}


def run(options, method, seed):
    rows = read_dataset(options.data / "adult.csv")
    training, test = map(rows.take, split(rows.labels == CLASSES[1], seed))
    rare, flags = test.labels == CLASSES[1], {}
    if method == "logistic":
        by_title = logistic_sets(training, test)
    else:
        found = models.predict(models.fit(training, seed, method=method), test)
        columns = [found.classes.index(label) for label in CLASSES]
        by_title = {METHODS[method]: found.prediction_set[:, columns]}
        for flag in ("ood", "conflict"):
            flags[f"`{flag}`, common %"] = getattr(found, flag)[~rare].mean()
            flags[f"`{flag}`, rare %"] = getattr(found, flag)[rare].mean()
    return {"rare_class": {title: _figures(sets, rare) | flags for title, sets in by_title.items()}}


def _figures(sets, rare):
    size = sets.sum(axis=1)
    return {
        "Coverage, common %": sets[~rare, 0].mean(),
        "Coverage, rare %": sets[rare, 1].mean(),
        "Set size": (1 - RARE_SHARE) * size[~rare].mean() + RARE_SHARE * size[rare].mean(),
    }

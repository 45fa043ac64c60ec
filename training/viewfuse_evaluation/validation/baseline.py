"""Logistic regression on the joined views: the plain model that a user would otherwise try."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from viewfuse.batch import Array
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse_training.prepare.dates import STEPS

WORD_BUCKETS, ITERATIONS = 2**15, 300


def logistic_probabilities(
    rows: Dataset, truth: Array, held: Sequence[Array], learnt: Sequence[Array] | None = None
) -> Array | None:
    """Out-of-fold probabilities, with scikit-learn's default penalty. Only vectors and texts count.

    Each fold is `held` out from all other rows, unless `learnt` has its training rows.
    """
    views = [view for view in rows.views.values() if view.kind in ("vector", "text")]
    if not views:
        return None
    probabilities = np.zeros((len(rows), truth.max() + 1))
    learnt = learnt or [np.setdiff1d(np.arange(len(rows)), test) for test in held]
    for training, test in zip(learnt, held, strict=True):
        blocks = [block for view in views for block in _encoded(view, training)]
        joined = (
            sparse.hstack(blocks, "csr") if any(map(sparse.issparse, blocks)) else np.hstack(blocks)
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = LogisticRegression(max_iter=ITERATIONS).fit(joined[training], truth[training])
        probabilities[np.ix_(test, model.classes_)] = model.predict_proba(joined[test])
    return probabilities


def _waves(view: ViewData) -> list[Array]:
    """The sine and cosine of each date's season, weekday and hour."""
    times = view.values[:, list(view.dates)]
    turns = [times // step * step / cycle % 1 for cycle, step in STEPS.items()]
    return [wave(2 * np.pi * turn) for turn in turns for wave in (np.sin, np.cos)]


def _encoded(view: ViewData, training: Array) -> list[Array]:
    """All rows of a view, by encoders that have seen only the `training` rows."""
    if view.kind == "text":
        words = HashingVectorizer(n_features=WORD_BUCKETS, alternate_sign=False, norm=None)
        steps = [
            (
                make_pipeline(words, TfidfTransformer()),
                np.array([t or "" for t in view.values], object),
            )
        ]
    else:
        category = np.isin(np.arange(view.values.shape[1]), list(view.categories))
        values = view.values[:, ~category].astype(np.float64)
        imputer = SimpleImputer(keep_empty_features=True, add_indicator=True)
        steps = [
            (make_pipeline(imputer, StandardScaler()), np.hstack([values, *_waves(view)])),
            (OneHotEncoder(handle_unknown="ignore"), view.values[:, category]),
        ]
    return [step.fit(values[training]).transform(values) for step, values in steps if values.size]

"""Logistic regression on the joined views: the plain model that a user would otherwise try."""

import warnings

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

WORD_BUCKETS, ITERATIONS = 2**15, 300


def logistic_probabilities(rows: Dataset, truth: Array, held: list[Array]) -> Array | None:
    """Out-of-fold probabilities, with scikit-learn's default penalty. Images are left out."""
    views = [view for view in rows.views.values() if view.kind != "image"]
    if not views:
        return None
    probabilities = np.zeros((len(rows), truth.max() + 1))
    for test in held:
        training = np.setdiff1d(np.arange(len(rows)), test)
        blocks = [block for view in views for block in _encoded(view, training)]
        joined = (
            sparse.hstack(blocks, "csr") if any(map(sparse.issparse, blocks)) else np.hstack(blocks)
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = LogisticRegression(max_iter=ITERATIONS).fit(joined[training], truth[training])
        probabilities[np.ix_(test, model.classes_)] = model.predict_proba(joined[test])
    return probabilities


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
        numbers = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
        steps = [
            (numbers, view.values[:, ~category].astype(np.float64)),
            (OneHotEncoder(handle_unknown="ignore"), view.values[:, category]),
        ]
    return [step.fit(values[training]).transform(values) for step, values in steps if values.size]

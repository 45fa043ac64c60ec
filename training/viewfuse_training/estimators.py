"""MGP and ETP as scikit-learn classifiers."""

import os
import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_random_state, column_or_1d

from viewfuse import Predictions, Predictor
from viewfuse.artifact.store import write_artifact
from viewfuse.batch import Array
from viewfuse.data.apply.datasets import align
from viewfuse.data.labels import class_positions, normalise_labels
from viewfuse.data.sources.python import dataset_from_python
from viewfuse.errors import DataError, SettingsError
from viewfuse_training.pipeline import train
from viewfuse_training.settings import parse_settings
from viewfuse_training.views import Views

_ONE_VIEW = (
    "X is one array, so all its columns form one view. To keep views apart, pass a dict of views "
    "or a DataFrame with columns named view.feature; in a Pipeline, call "
    "set_output(transform='pandas')"
)


class _Classifier(ClassifierMixin, BaseEstimator):
    """`X` is a dict or list of views, a `Views`, or a DataFrame with columns `view.feature`.

    `settings` takes the keys of `--config` that have no argument of their own. `signal` names the
    views that are signals where they could be images or vectors; "*" stands for all.
    """

    _method: ClassVar[str]

    def __init__(
        self,
        *,
        ood_rate: float = 0.05,
        conflict_rate: float = 0.05,
        coverage: float = 0.95,
        random_state: int | None = 0,
        device: str = "auto",
        settings: Mapping[str, Any] | None = None,
        signal: str | Sequence[str] = (),
    ) -> None:
        self.ood_rate = ood_rate
        self.conflict_rate = conflict_rate
        self.coverage = coverage
        self.random_state = random_state
        self.device = device
        self.settings = settings
        self.signal = signal

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """`groups` says which rows belong together, as a subject's do, or names a column of X."""
        given, y = y, column_or_1d(y, warn=True)
        labels = normalise_labels(y)
        check_classification_targets(y)
        # pandas labels go as they came, so that their index is checked and their name is kept.
        own = (
            given.squeeze(axis=1) if hasattr(given, "columns") and hasattr(given, "iloc") else given
        )
        X = _checked(X)
        dataset = dataset_from_python(
            X, own if hasattr(own, "iloc") else labels, groups=groups, signal=self.signal
        )
        if _is_matrix(X) and X.shape[1] > 1 and not self.signal:
            warnings.warn(_ONE_VIEW, stacklevel=2)
        named = {name: getattr(self, name) for name in ("ood_rate", "conflict_rate", "coverage")}
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        named |= {"seed": int(seed), "method": self._method}
        if twice := sorted(named.keys() & (self.settings or {})):
            raise SettingsError(f"settings: '{twice[0]}' is set by the classifier's own arguments")
        settings = parse_settings({**(self.settings or {}), **named})
        trained = train(dataset, settings, device=self.device)
        # scikit-learn expects the caller's own labels, in sorted order.
        self.classes_, first = np.unique(y, return_index=True)
        self._columns = class_positions(labels[first], trained.manifest.classes)
        if len(set(self._columns)) < len(self.classes_):
            raise DataError("two labels differ only in their spelling: make them equal or distinct")
        self.manifest_, self._files = trained.manifest, trained.files
        self._predictors: dict[str, Predictor] = {}
        self._note_features(X)
        return self

    def predict(self, X: Any) -> Array:
        """The likeliest class, unless `min_recall` or `costs` ask for another."""
        answer = self.predict_full(X)
        chosen = answer.label[:, None] == np.asarray(answer.classes)[self._columns]
        return self.classes_[chosen.argmax(axis=1)]

    def predict_proba(self, X: Any) -> Array:
        """Rows × classes, in the order of `classes_`."""
        probabilities = self.predict_full(X).probabilities[:, self._columns].astype(np.float64)
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def predict_full(self, X: Any) -> Predictions:
        """Everything that `Predictor` gives: variance, view weights, flags and sets."""
        check_is_fitted(self)
        X = _checked(X)
        lone = len(self.manifest_.views) == 1 and self.manifest_.views[0].has_columns
        if _is_matrix(X) and lone and X.shape[1] != self.n_features_in_:
            raise DataError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input",
                code="wrong_width",
            )
        if len(getattr(X, "shape", ())) == 1 and self.n_features_in_ > 1 and X.dtype.kind in "fiu":
            raise DataError(
                f"expected rows of {self.n_features_in_} features, got an array of one dimension. "
                "Reshape your data with X.reshape(1, -1) if it is one row",
                code="wrong_width",
            )
        # By device, since `set_params` may change that after a prediction.
        if (predictor := self._predictors.get(self.device)) is None:
            predictor = Predictor(self.manifest_, self._files, device=self.device)
            self._predictors[self.device] = predictor
        dataset = dataset_from_python(X, views=self.manifest_.views, columns=self.manifest_.columns)
        batch, repairs = align(dataset, predictor.decoder)
        for note in (*dataset.notes, *(f"{count:,} {repair}" for repair, count in repairs.items())):
            warnings.warn(note, stacklevel=2)
        return predictor.predict_batch(batch)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an artifact that `Predictor.load` and `viewfuse serve` open."""
        check_is_fitted(self)
        write_artifact(path, self.manifest_, self._files)

    def __getstate__(self) -> dict[str, Any]:
        # joblib copies estimators between processes, and a session cannot travel.
        state = dict(super().__getstate__())
        return {**state, "_predictors": {}} if "manifest_" in state else state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def _note_features(self, X: Any) -> None:
        """A frame's columns count as its features. Otherwise a text or an image counts as one."""
        views, names = (
            self.manifest_.views,
            list(getattr(X, "column_names", getattr(X, "columns", ()))),
        )
        self.n_features_in_ = len(names) or sum(len(view.column_names) for view in views)
        if names and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_


class MGPClassifier(_Classifier):
    """A Multi-view Gaussian Process."""

    _method = "mgp"


class ETPClassifier(_Classifier):
    """An Evidential Turing Process."""

    _method = "etp"


def _checked(X: Any) -> Any:
    """The views in `X`. What only converts to an array is converted, as scikit-learn does."""
    if isinstance(X, Views):
        return X.views
    if hasattr(X, "tocsr"):  # One sparse format is a dict, and would pass for a dict of views.
        X = X.tocsr()
    elif hasattr(X, "__array__") and not hasattr(X, "shape"):
        X = np.asarray(X)
    if getattr(getattr(X, "dtype", None), "kind", "") == "c":
        raise DataError("Complex data not supported: give the real and imaginary parts as features")
    if _is_matrix(X) and not X.shape[1]:
        raise DataError(f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required.")
    return X


def _is_matrix(X: Any) -> bool:
    return len(getattr(X, "shape", ())) == 2 and not hasattr(X, "columns")

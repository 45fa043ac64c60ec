"""MGP and ETP as scikit-learn classifiers."""

import os
import warnings
from collections.abc import Mapping
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_random_state, column_or_1d

from viewfuse import Predictions, Predictor
from viewfuse.artifact.store import write_artifact
from viewfuse.data.align import align
from viewfuse.data.labels import class_positions, normalise_labels
from viewfuse.data.layouts.python import dataset_from_python
from viewfuse.errors import DataError, SettingsError
from viewfuse.inputs.batch import Array
from viewfuse.inputs.cells import filled_names
from viewfuse_training.pipeline import train
from viewfuse_training.settings import parse_settings
from viewfuse_training.views import Views


class _Classifier(ClassifierMixin, BaseEstimator):
    """`X` is a dict or list of views, a `Views`, or a DataFrame with columns `view.feature`.

    `settings` takes the keys of `--config` that have no argument of their own.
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
    ) -> None:
        self.ood_rate = ood_rate
        self.conflict_rate = conflict_rate
        self.coverage = coverage
        self.random_state = random_state
        self.device = device
        self.settings = settings

    def fit(self, X: Any, y: Any) -> Self:
        y = column_or_1d(y, warn=True)
        labels = normalise_labels(y)
        check_classification_targets(y)
        named = {name: getattr(self, name) for name in ("ood_rate", "conflict_rate", "coverage")}
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        named |= {"seed": int(seed), "method": self._method}
        if twice := sorted(named.keys() & (self.settings or {})):
            raise SettingsError(f"settings: '{twice[0]}' is set by the classifier's own arguments")
        settings = parse_settings({**(self.settings or {}), **named})
        trained = train(dataset_from_python(_unwrapped(X), labels), settings, device=self.device)
        # scikit-learn expects the caller's own labels, in sorted order.
        self.classes_, first = np.unique(y, return_index=True)
        self._columns = class_positions(labels[first], trained.manifest.classes)
        if len(set(self._columns)) < len(self.classes_):
            raise DataError("two labels differ only in their spelling: make them equal or distinct")
        self.manifest_, self._files = trained.manifest, trained.files
        self._predictor: Predictor | None = None
        return self

    def predict(self, X: Any) -> Array:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> Array:
        """Rows × classes, in the order of `classes_`."""
        probabilities = self.predict_full(X).probabilities[:, self._columns].astype(np.float64)
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def predict_full(self, X: Any) -> Predictions:
        """Everything that `Predictor` gives: variance, view weights, flags and sets."""
        check_is_fitted(self)
        if self._predictor is None:
            self._predictor = Predictor(self.manifest_, self._files, device=self.device)
        dataset = dataset_from_python(_unwrapped(X), views=self.manifest_.views)
        batch, repairs, masks = align(dataset, self._predictor.decoder)
        for note in (*dataset.notes, *(f"{count:,} {repair}" for repair, count in repairs.items())):
            warnings.warn(note, stacklevel=2)
        return self._predictor.predict_batch(
            batch, filled=filled_names(self.manifest_.views, masks, len(batch))
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an artifact that `Predictor.load` and `viewfuse serve` open."""
        check_is_fitted(self)
        write_artifact(path, self.manifest_, self._files)

    def __getstate__(self) -> dict[str, Any]:
        # joblib copies estimators between processes, and a session cannot travel.
        state = dict(super().__getstate__())
        return {**state, "_predictor": None} if "_predictor" in state else state


class MGPClassifier(_Classifier):
    """A Multi-view Gaussian Process."""

    _method = "mgp"


class ETPClassifier(_Classifier):
    """An Evidential Turing Process."""

    _method = "etp"


def _unwrapped(X: Any) -> Any:
    return X.views if isinstance(X, Views) else X

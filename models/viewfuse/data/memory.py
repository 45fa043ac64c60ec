"""Python objects as a dataset."""

from collections.abc import Mapping, Sequence
from typing import Any

from viewfuse.data.dataset import Dataset
from viewfuse.data.labels import normalise_labels
from viewfuse.data.limits import Allowance
from viewfuse.data.matrices import dense, view_from_array
from viewfuse.manifest import ViewSpec


def dataset_from_python(
    X: Any, y: Any = None, *, views: Sequence[ViewSpec] | None = None
) -> Dataset:
    if not isinstance(X, Mapping):
        X = {f"view{i + 1}": v for i, v in enumerate(X if isinstance(X, list | tuple) else [X])}
    found = {n: view_from_array(dense(v, Allowance(2), n), n) for n, v in X.items()}
    return Dataset(found, None if y is None else normalise_labels(y))

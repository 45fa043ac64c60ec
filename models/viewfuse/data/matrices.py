"""One array as one view."""

from typing import Any

import numpy as np

from viewfuse.batch import Array
from viewfuse.data.dataset import ViewData
from viewfuse.data.limits import Allowance


def dense(values: Any, allowance: Allowance, place: str) -> Array:
    if not hasattr(values, "toarray"):
        return np.asarray(values)
    allowance.spend(8.0 * values.shape[0] * values.shape[1], f"{place}, a sparse matrix,")
    return values.toarray()


def view_from_array(values: Array, place: str) -> ViewData:
    if values.dtype.kind in "US" and values.ndim == 1:
        return ViewData(values.astype(str).astype(object), "text")
    if values.ndim > 2:
        return ViewData(values, "image")
    return ViewData(values.reshape(len(values), -1))

"""Check vector views, and turn their text categories into codes."""

from collections.abc import Sequence
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from viewfuse.artifact.manifest import ViewSpec
from viewfuse.batch import Array
from viewfuse.errors import InputError
from viewfuse.schema.spelling import Spellings

LARGEST = float(np.finfo(np.float32).max)

_spellings_of = lru_cache(maxsize=1024)(Spellings)


def decode_vectors(spec: ViewSpec, values: Any) -> tuple[Array, Array]:
    """Rows × width float64, and which rows are present. A row of None or all NaN is missing."""
    numeric = getattr(values, "dtype", None) is not None and values.dtype.kind in "fiub"
    if numeric and not spec.categories:
        matrix = np.asarray(values, dtype=np.float64)
        if matrix.ndim == 1 and spec.width == 1:
            matrix = matrix[:, None]
        if matrix.ndim != 2 or matrix.shape[1] != spec.width:
            raise InputError(
                f"view '{spec.name}': expected rows of {spec.width} features, "
                f"got an array of shape {matrix.shape}",
                code="wrong_width",
            )
    else:
        matrix = np.full((len(values), spec.width), np.nan)
        spellings = {column: _spellings_of(known) for column, known in spec.categories.items()}
        for index, row in enumerate(values):
            if row is not None:
                matrix[index] = _decode_row(spec, row, index, spellings)
    return check_finite(spec, matrix)


def check_finite(spec: ViewSpec, matrix: Array) -> tuple[Array, Array]:
    """Split off the all-NaN rows, and refuse any other value that float32 cannot hold."""
    if not matrix.size or (matrix.max() <= LARGEST and matrix.min() >= -LARGEST):
        return matrix, np.ones(len(matrix), dtype=bool)
    present = np.asarray(~np.isnan(matrix).all(axis=1))
    matrix = np.where(present[:, None], matrix, 0.0)
    faults = np.argwhere(~(np.abs(matrix) <= LARGEST))
    if len(faults):
        row, column = faults[0]
        found = "NaN" if np.isnan(matrix[row, column]) else "a value beyond float32's range"
        raise InputError(
            f"{_place(spec, row, column)}: expected a finite number, got {found}", code="non_finite"
        )
    return matrix, present


def _decode_row(
    spec: ViewSpec, row: Any, index: int, spellings: dict[int, Spellings]
) -> Sequence[float] | Array:
    if isinstance(row, str | bytes) or not isinstance(row, Sequence | np.ndarray):
        raise InputError(
            f"instance {index}, view '{spec.name}': expected a list of {spec.width} features, "
            f"got {type(row).__name__}",
            code="wrong_type",
        )
    if len(row) != spec.width:
        raise InputError(
            f"instance {index}, view '{spec.name}': expected {spec.width} features, got {len(row)}",
            code="wrong_width",
        )
    numeric = isinstance(row, np.ndarray) and row.dtype.kind in "fiu" and row.ndim == 1
    if not spellings and (numeric or set(map(type, row)) == {float}):
        return row
    return [_decode_cell(spec, cell, index, column, spellings) for column, cell in enumerate(row)]


def _decode_cell(
    spec: ViewSpec, cell: Any, row: int, column: int, spellings: dict[int, Spellings]
) -> float:
    if cell is None or (isinstance(cell, float) and np.isnan(cell)):
        return np.nan
    if column in spellings:
        code = spellings[column].find(str(cell))
        if code < 0:
            known = spec.categories[column]
            listed = ", ".join(known[:10]) + (", …" if len(known) > 10 else "")
            raise InputError(
                f"{_place(spec, row, column)}: expected one of {listed}, got another value",
                code="unknown_category",
            )
        return code
    if isinstance(cell, bool) or not isinstance(cell, Real):
        raise InputError(
            f"{_place(spec, row, column)}: expected a number, got {type(cell).__name__}",
            code="wrong_type",
        )
    try:
        return float(cell)
    except OverflowError:
        return np.inf


def _place(spec: ViewSpec, row: int, column: int) -> str:
    feature = f"'{spec.features[column]}'" if spec.features else column
    return f"instance {row}, view '{spec.name}', feature {feature}"

"""Unwrap the data frames and sparse matrices that callers give as a view."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from viewfuse.data.matching import feature_order
from viewfuse.errors import InputError
from viewfuse.schema.cells import plain_array
from viewfuse.schema.views.vector import RowCells, VectorView


def as_rows(name: str, values: Any, features: Sequence[str] | None) -> Any:
    """An array or a list with one entry per row. A frame's columns are matched to `features`."""
    if features and hasattr(values, "columns"):
        spec = VectorView(name=name, width=len(features), features=tuple(features))
        names = list(getattr(values, "column_names", values.columns))
        order = feature_order(spec, list(map(str, names)), len(names))
        columns = [
            plain_array(values[names[p]]) if p >= 0 else np.full(len(values), np.nan) for p in order
        ]
        if any(column.dtype.kind not in "fiub" for column in columns):
            return [RowCells(dict(enumerate(row))) for row in zip(*columns, strict=True)]
        values = np.stack(columns, axis=1, dtype=float)
    elif hasattr(values, "toarray"):
        values = values.toarray()
    elif hasattr(values, "__array__"):
        values = plain_array(values)
    is_list = isinstance(values, Sequence) and not isinstance(values, str | bytes)
    if not (is_list or (isinstance(values, np.ndarray) and values.ndim)):
        expected = (
            f"expected an array or a list with one entry per row, got {type(values).__name__}"
        )
        raise InputError(expected, code="wrong_type").at(view=name)
    return values


def as_records(rows: Any) -> Iterable[Mapping[Any, Any]]:
    """One dict per row of a pandas, Polars or Arrow table; or a list of dicts as it is."""
    if hasattr(rows, "itertuples"):
        names = list(rows.columns)
        if len(set(names)) < len(names):
            raise InputError("the data frame has two columns of one name", code="duplicate_view")
        return (dict(zip(names, row, strict=True)) for row in rows.itertuples(False, None))
    for method in ("to_dicts", "to_pylist"):
        if hasattr(rows, method):
            return getattr(rows, method)()
    if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
        return rows
    raise InputError(
        "expected a dict of views, a list with a dict for each row, or a data frame, "
        f"got {type(rows).__name__}",
        code="wrong_type",
    )


def check_row_order(views: Mapping[str, Any]) -> None:
    """Rows go by position, so pandas objects with one set of ids in two orders are a mistake."""
    indexes = {n: v.index for n, v in views.items() if hasattr(getattr(v, "index", 0), "isin")}
    for (first, left), (second, right) in combinations(indexes.items(), 2):
        if left.equals(right) or len(left) != len(right) or left.nlevels != right.nlevels:
            continue
        if left.isin(right).all() and right.isin(left).all():
            raise InputError(
                f"'{first}' and '{second}' have the same index in different orders, and rows are "
                "taken by position: line them up with .loc, or call .reset_index(drop=True)",
                code="unequal_rows",
            )

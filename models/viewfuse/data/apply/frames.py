"""Unwrap the data frames and sparse matrices that callers give as a view."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from viewfuse.artifact.manifest import ViewSpec
from viewfuse.errors import DataError, InputError


def as_rows(name: str, values: Any, features: Sequence[str] | None) -> Any:
    """An array or a list with one entry per row. A frame's columns are matched to `features`."""
    if features and hasattr(values, "columns"):
        columns = list(values.columns)
        values = values[[columns[place] for place in _order(name, columns, features)]]
    if hasattr(values, "toarray"):
        values = values.toarray()
    elif hasattr(values, "__array__"):
        values = np.asarray(values)
    is_list = isinstance(values, Sequence) and not isinstance(values, str | bytes)
    if not (is_list or (isinstance(values, np.ndarray) and values.ndim)):
        raise InputError(
            f"view '{name}': expected an array or a list with one entry per row, "
            f"got {type(values).__name__}",
            code="wrong_type",
        )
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


def _order(name: str, columns: Any, features: Sequence[str]) -> list[int]:
    # The readers' package is heavy, and a server never meets a frame.
    from viewfuse.data.matching import column_order

    given = [c if c in features else c.removeprefix(f"{name}.") for c in map(str, columns)]
    spec = ViewSpec(name=name, width=len(features), features=tuple(features))
    try:
        return column_order(spec, given, len(given))
    except DataError as error:
        raise InputError(str(error), code=error.code) from error

"""One array as a view, or as labels. Text and mixed values are read as a table's columns are."""

from pathlib import Path
from typing import Any

import numpy as np

from viewfuse.batch import Array
from viewfuse.data.apply.cells import check_range
from viewfuse.data.apply.header import match_table
from viewfuse.data.apply.paths import has_files
from viewfuse.data.apply.signals import by_row
from viewfuse.data.dataset import ViewData
from viewfuse.data.infer.kinds import infer_kinds, is_timed, plan_views
from viewfuse.data.infer.signals import is_signal
from viewfuse.data.limits import Allowance
from viewfuse.data.options import Reading, matches
from viewfuse.data.table import Table, column_of, name_columns
from viewfuse.errors import DataError
from viewfuse.images import with_white_masks
from viewfuse.schema.cells import plain_array

_PROSE_WORDS = 1.5  # A category is seldom more than one word, on average.
_LARGE_CELLS = 2**24
"""A larger sparse matrix is expanded as float32, in which the models compute anyway."""


def dense(values: Any, allowance: Allowance, place: str) -> Array:
    """Any array, sparse matrix or list as a NumPy array."""
    if not hasattr(values, "toarray"):
        return plain_array(values)
    shape = " × ".join(f"{length:,}" for length in values.shape)
    cells, what = np.prod(values.shape, dtype=float), f"{place}, a sparse {shape} matrix,"
    narrowed = cells > _LARGE_CELLS and values.dtype.kind in "fiu" and values.dtype.itemsize > 4
    allowance.spend((4 if narrowed else 8) * cells, what)
    try:
        # scipy trusts a file's indices, and would write past the end of the array.
        getattr(values, "check_format", lambda: None)()
    except ValueError as error:
        raise DataError(f"{place} is damaged: {error}", code="damaged") from error
    try:
        with np.errstate(over="ignore"):  # What float32 cannot hold is refused by its place.
            return (values.astype(np.float32) if narrowed else values).toarray()
    except MemoryError:
        raise DataError(
            f"{what} does not fit in memory once it is expanded: drop its rarest columns, or use "
            "fewer rows",
            code="too_large",
        ) from None


def views_of_array(
    name: str, values: Array, place: str, reading: Reading, folder: Path
) -> dict[str, ViewData]:
    """Numbers are features, signals or images. Text may make several views."""
    if not values.size:
        raise DataError(f"{place} is empty: its shape is {values.shape}", code="no_rows")
    if values.dtype.kind in "USOmM" or values.dtype.names:
        return views_of_table(name, table_of_array(values, place, folder), reading)
    if values.dtype.kind not in "fiub" or not 0 < values.ndim <= 4:
        raise DataError(
            f"{place}: expected rows of real numbers, signals, images or text, got {values.dtype} "
            f"of the shape {values.shape}"
        )
    if values.ndim in (2, 3) and is_signal(name, [values], place, reading):
        return {name: ViewData(by_row(values), "signal", missing=reading.options.missing)}
    if values.ndim > 2:
        return {name: ViewData(_as_images(values), "image")}
    matrix = values.reshape(len(values), -1)
    matrix = matrix.astype(np.uint8) if matrix.dtype == bool else matrix

    def cell(row: int, column: int) -> str:
        return f"{place}, row {row + 1:,}, column {column + 1:,}"

    values = check_range(matrix, reading.options, cell)
    return {name: ViewData(values, missing=reading.options.missing)}


def label_column(values: Array, place: str, first: int) -> tuple[Array, list[str]]:
    """A row or column of labels as it is; one-hot rows as numbers from `first`, NaN if all 0."""
    if values.size == max(values.shape, default=1):
        return values.ravel(), []
    if values.ndim == 2 and values.dtype.kind in "fiub":
        for matrix in (values, values.T) if len(values) >= values.shape[1] else (values.T, values):
            hot = matrix == 1
            if (hot | (matrix == 0) | (matrix == -1)).all() and hot.sum(axis=1).max() == 1:
                note = f"{place} is one-hot: its classes are numbered from {first}"
                return np.where(hot.any(axis=1), hot.argmax(axis=1) + first, np.nan), [note]
    raise DataError(
        f"{place}: expected one label per row, or one-hot rows with a single 1 each, got an array "
        f"of the shape {values.shape}; see --label"
    )


def _as_images(values: Array) -> Array:
    """Channels last, and levels of 0 to 255 that were saved as floats as the bytes they are."""
    if values.ndim == 4 and values.shape[1] <= 4 < values.shape[3]:
        values = np.moveaxis(values, 1, 3)
    if values.dtype == bool:
        return values * np.uint8(255)
    if values.dtype == np.uint8:
        return with_white_masks(values.reshape(*values.shape[:3], -1)).reshape(values.shape)
    if values.dtype.kind == "f" and values.min() >= 0 and 1 < values.max() <= 255:
        levels = values.astype(np.uint8)
        return levels if np.array_equal(levels, values) else values
    return values


def table_of_array(values: Array, place: str, folder: Path) -> Table:
    if values.dtype.names:
        columns = [column_of(values[name]) for name in values.dtype.names]
        return Table(place, name_columns(place, values.dtype.names, columns), folder=folder)
    if values.ndim > 2:
        raise DataError(f"{place}: expected one or two axes of text, got the shape {values.shape}")
    columns = [column_of(column) for column in values.reshape(len(values), -1).T]
    names = [str(position + 1) for position in range(len(columns))]
    return Table(place, name_columns(place, names, columns), named=False, folder=folder)


def views_of_table(name: str, table: Table, reading: Reading) -> dict[str, ViewData]:
    """A table with nothing but one view's columns."""
    if reading.spec(name):
        plans = match_table(table, table.names, {name: table.names}, reading)[0]
    elif not table.named and len(table.names) == 1 and _is_prose(name, table, reading):
        plans = plan_views(name, {"1": "text"}, table, reading.options)
    else:
        plans = plan_views(name, infer_kinds(table, table.names, reading), table, reading.options)
    return {v: plan.read(table, reading.options, reading.problems) for v, plan in plans.items()}


def _is_prose(name: str, table: Table, reading: Reading) -> bool:
    if matches(name, reading.options.categorical) or has_files(table, "1") or is_timed(table, "1"):
        return False
    lengths = [len(cell.split()) for cell in table.head("1", 1000).to_pylist()]
    return matches(name, reading.options.text) or float(np.mean(lengths or [0])) > _PROSE_WORDS

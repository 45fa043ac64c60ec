"""The values of Python, NumPy, pandas and Arrow, with what their types say kept."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from viewfuse.batch import Array
from viewfuse.errors import InputError

CONTAINERS = (list, tuple, np.ndarray, Mapping)
"""What holds several values, and so is no cell."""
LONGEST_CELL = 10_000
"""In characters, also of a name or an id. A text view has no such limit."""


def too_long(what: str, length: int) -> InputError:
    expected = f"expected {what} of at most {LONGEST_CELL:,} characters, got {length:,}"
    return InputError(expected, code="too_long")


def is_missing(cell: Any) -> bool:
    """Whether a value is one of the ways in which Python, NumPy and pandas say "none"."""
    if isinstance(cell, float | np.floating | np.datetime64 | np.timedelta64):
        return bool(cell != cell)
    return cell is None or type(cell).__name__ in ("NAType", "NaTType", "MaskedConstant")


def plain_cell(cell: Any) -> Any:
    """None for a missing value, and Python's own types for times, whatever unit they came in."""
    if hasattr(cell, "as_py"):
        cell = cell.as_py()
    if type(cell).__name__ == "Period":  # pandas has months and quarters as a type of their own.
        return cell.start_time.to_pydatetime()
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return plain_array(np.array([cell]))[0]
    return None if is_missing(cell) else cell


def plain_array(values: Any) -> Array:
    """An array in which masked cells are empty, and times are objects with their unit and zone."""
    values = values.to_arrow() if hasattr(values, "to_arrow") else values
    if getattr(getattr(values, "type", None), "tz", None):
        return np.array(values.to_pylist(), dtype=object)
    array, masked = np.asarray(values), np.ma.getmask(values)
    if array.dtype.kind in "mM":
        array = array.astype(f"{array.dtype.kind}8[us]").astype(object)
    if array.dtype.names or not np.any(masked):
        return array
    empty: Any = np.nan if array.dtype.kind in "fiub" else None
    return np.where(masked, empty, array)


def cell_text(cell: Any) -> str | None:
    """A value as trimmed text, with 7.0 as "7"; None where it is missing."""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    if isinstance(cell, str):
        return cell.strip() or None
    if isinstance(cell, float | np.floating):
        if not np.isfinite(cell):
            return None
        return str(int(cell)) if cell == int(cell) and abs(float(cell)) < 2**63 else str(cell)
    return None if (cell := plain_cell(cell)) is None else str(cell)

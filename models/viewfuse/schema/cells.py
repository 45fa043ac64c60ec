"""Type the cells of a named row, and fill the empty ones. Files go by the same rules."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from viewfuse.artifact.manifest import ViewSpec
from viewfuse.batch import Array
from viewfuse.errors import InputError
from viewfuse.schema import numerals
from viewfuse.schema.spelling import Spellings
from viewfuse.schema.vectors import LARGEST

CONTAINERS = (list, tuple, np.ndarray, Mapping)
"""What holds several values, and so is no cell."""

RowMark = Callable[[str | None], str | None]
"""From the decimal mark that a view learnt to the one that the row's other cells show."""


def is_missing(cell: Any) -> bool:
    """Whether a value is one of the ways in which Python, NumPy and pandas say "none"."""
    if isinstance(cell, float | np.floating):
        return bool(cell != cell)
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def cell_text(cell: Any) -> str | None:
    """A Python or NumPy value as trimmed text, with 7.0 as "7"; None where it is missing."""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    if isinstance(cell, str):
        return cell.strip() or None
    if isinstance(cell, float | np.floating):
        if not np.isfinite(cell):
            return None
        return str(int(cell)) if cell == int(cell) and abs(float(cell)) < 2**63 else str(cell)
    return None if is_missing(cell) else str(cell)


def column_name(spec: ViewSpec, position: int) -> str:
    """`view.feature`. Features that have no names are numbered from 0."""
    return f"{spec.name}.{spec.features[position] if spec.features else position}"


def fill_cells(spec: ViewSpec, values: Array) -> tuple[Array, Array]:
    """The rows with the training data's fills in place of NaN, and a mask of the filled cells.

    With nothing known in it a view is missing, and must not be made up of fills.
    """
    empty = np.isnan(values)
    filled = empty & ~empty.all(axis=1, keepdims=True) & (spec.fill is not None)
    return np.where(filled, spec.fill or 0, values) if filled.any() else values, filled


def filled_names(
    views: Sequence[ViewSpec], masks: Mapping[str, Array], rows: int
) -> list[tuple[str, ...]]:
    """For each row, the columns that `masks` marks."""
    names: list[tuple[str, ...]] = [()] * rows
    for spec in (spec for spec in views if spec.name in masks):
        mask, columns = masks[spec.name], np.empty(spec.width, dtype=object)
        for position in np.flatnonzero(mask.any(axis=0)).tolist():
            columns[position] = column_name(spec, position)
        for row in np.flatnonzero(mask.any(axis=1)).tolist():
            names[row] += tuple(columns[mask[row]])
    return names


class CellReader:
    """Reads the cells of one view. Its errors name the column, and never repeat a value."""

    def __init__(self, spec: ViewSpec) -> None:
        self._spec = spec
        self._categories = {column: Spellings(known) for column, known in spec.categories.items()}
        markers = {word.strip().lower() for word in spec.missing}
        self._empty = numerals.EMPTY_WORDS | markers
        self._no_number = numerals.NO_NUMBER_WORDS | markers
        self._marked = set(numerals.marked_numbers(spec.missing))

    def text(self, cell: Any) -> Any:
        """The value of a text view, or of a view in one cell; None if it means an empty cell."""
        if isinstance(cell, str):
            return None if cell.strip().lower() in self._empty else cell
        return cell_text(cell) if self._spec.kind == "text" and isinstance(cell, Real) else cell

    def written_numbers(self, cells: Mapping[int, Any]) -> Iterable[str]:
        """The cells that can show which decimal mark a row has."""
        numbers = (cell for position, cell in cells.items() if position not in self._categories)
        return (cell.strip() for cell in numbers if isinstance(cell, str))

    def read(self, cells: Mapping[int, Any], row_mark: RowMark) -> list[float]:
        """Cells by position as one row, with NaN for what is absent, empty or unknown."""
        row, marked = [math.nan] * self._spec.width, self._marked
        for position, cell in cells.items():
            if position in self._categories:
                row[position] = self._category(position, cell)
                continue
            number = cell if type(cell) is float else self._number(position, cell, row_mark)
            if number not in marked:
                if abs(number) > LARGEST:
                    expected = "a finite number, got a value beyond float32's range"
                    raise self._fault(position, expected, "non_finite")
                row[position] = number
        return row

    def _category(self, position: int, cell: Any) -> float:
        if isinstance(cell, CONTAINERS):
            raise self._fault(position, f"a category, got {type(cell).__name__}", "wrong_type")
        text = cell_text(cell)
        code = -1 if text is None else self._categories[position].find(text)
        return math.nan if code < 0 else code

    def _number(self, position: int, cell: Any, row_mark: RowMark) -> float:
        if isinstance(cell, str):
            return self._written(position, cell.strip(), row_mark)
        if isinstance(cell, int | Real | Decimal | np.bool_):
            try:
                return float(cell)
            except OverflowError:
                return math.inf
        if is_missing(cell):
            return math.nan
        raise self._fault(position, f"a number, got {type(cell).__name__}", "wrong_type")

    def _written(self, position: int, cell: str, row_mark: RowMark) -> float:
        if cell.lower() in self._no_number:
            return math.nan
        mark = numerals.decimal_mark([cell])
        if mark is None and numerals.is_ambiguous(cell):
            mark = row_mark(self._spec.decimal) or self._spec.decimal
            if mark is None and "," in cell:
                expected = "a number whose comma is clearly a decimal mark or clearly is none"
                raise self._fault(position, f"{expected}: write it without one", "ambiguous")
        number = numerals.read_number(cell, mark or ".")
        if number is None:
            raise self._fault(position, "a number, got text that is none", "wrong_type")
        return number

    def _fault(self, position: int, expected: str, code: str) -> InputError:
        name = column_name(self._spec, position)
        return InputError(f"column '{name}': expected {expected}", code=code)

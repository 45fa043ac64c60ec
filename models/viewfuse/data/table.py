"""A table's cells under their column names, whichever format they came from."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from viewfuse.batch import Array
from viewfuse.data.messages import shown
from viewfuse.errors import DataError
from viewfuse.schema.cells import cell_text, is_missing, plain_array, plain_cell

Cells = Any
"""A pyarrow Array or ChunkedArray."""

_UNNAMED_INDEX = "Unnamed: 0"


@dataclass(frozen=True)
class Table:
    place: str
    cells: pa.Table
    named: bool = True
    """False if there was no header. The columns are then called "1", "2" and so on."""
    line: Callable[[int], int] = lambda row: row + 1
    """From a row's position to the number that an editor or a spreadsheet shows for it."""
    decimal: str | None = None
    """The decimal mark that the file's other cells show; "?" if not even a point can be trusted."""
    folder: Path = field(default_factory=Path)
    """What image paths are relative to."""
    notes: tuple[str, ...] = ()
    locate: Callable[[int, str | None], str] | None = None
    """For a table that joins others: from a row's `line` and a column to their place in those."""

    def __len__(self) -> int:
        return self.cells.num_rows

    def __getitem__(self, name: str) -> Cells:
        return self.cells.column(name)

    @cached_property
    def names(self) -> list[str]:
        return self.cells.column_names

    def at(self, row: int, name: str | None = None) -> str:
        if self.locate:
            return self.locate(self.line(int(row)), name)
        column = "" if name is None else f", column {shown(name) if self.named else name}"
        return f"{self.place}, row {self.line(int(row)):,}{column}"

    def keep(self, mask: Array) -> "Table":
        if mask.all():
            return self
        rows = np.flatnonzero(mask)
        return replace(self, cells=self.cells.take(rows), line=lambda r: self.line(int(rows[r])))

    def text(self, name: str) -> Cells:
        """A column as trimmed strings, null where empty. The number 7.0 becomes "7"."""
        column = self[name]
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_floating(column.type):
            distinct, codes = np.unique(column.to_numpy(), return_inverse=True)
            return pa.array([cell_text(cell) for cell in distinct], pa.large_string()).take(codes)
        try:
            column = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
        except pa.ArrowException as error:
            raise DataError(
                f"{self.place}, column {shown(name)}: cannot use values of the type {column.type}: "
                "leave the column out with --ignore"
            ) from error
        column = pc.if_else(pc.equal(column, ""), None, column)
        return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column

    def head(self, name: str, count: int = 200) -> Cells:
        """A column's first filled cells as text: enough to tell what it holds, and cheap."""
        return self.text(name).drop_null()[:count]

    def filled_rows(self) -> Array:
        """Which rows have anything in them."""
        filled = np.zeros(len(self), dtype=bool)
        for column in self.cells.columns:
            filled |= _filled(column)
            if filled.all():
                break
        return filled


def name_columns(place: str, names: Sequence[str] | None, columns: Sequence[Cells]) -> pa.Table:
    """Columns under trimmed, distinct names, without those that are only padding."""
    if names is None:
        used = [position for position, column in enumerate(columns) if _filled(column).any()]
        kept = columns[used[0] : used[-1] + 1] if used else columns
        return pa.table({str(position): column for position, column in enumerate(kept, 1)})
    named: dict[str, Cells] = {}
    for position, (name, column) in enumerate(zip(names, columns, strict=True), 1):
        name = clean_name(name)
        if not name and not _filled(column).any():
            continue
        # pandas gives the same name to an index that it saved before.
        index = _UNNAMED_INDEX + ".0" * (_UNNAMED_INDEX in names)
        name = name or (f"column {position}" if named else index)
        if name in named and not named[name].equals(column):
            raise DataError(
                f"{place}: column {position} is the second that is called {shown(name)}: rename "
                "it, or pass --no-header if the first row is data"
            )
        named[name] = column
    return pa.table(named)


def is_unnamed(name: str) -> bool:
    """Whether the name is one that `name_columns` gives for an empty cell of the header."""
    return name.startswith(_UNNAMED_INDEX) or bool(re.fullmatch("column [0-9]+", name))


def clean_name(name: object) -> str:
    return unicodedata.normalize("NFC", " ".join(str(name).replace("\ufeff", "").split()))


def column_of(values: Sequence[Any] | Array) -> Cells:
    """Python or NumPy values as numbers or as moments where all are such, else as text."""
    if isinstance(values, np.ndarray) and (values := plain_array(values)).dtype.kind in "fiub":
        return pa.array(values.astype(values.dtype.newbyteorder("="), copy=False), from_pandas=True)
    if all(cell is None or type(cell) is float for cell in values):
        return pa.array(values, pa.float64(), from_pandas=True)
    # Text would keep the offset of a moment, but not the name of its zone.
    zones = {getattr(cell, "tzinfo", None) for cell in values if not is_missing(cell)}
    if len(zones) == 1 and getattr(zones.pop(), "key", None):
        return pa.array(list(map(plain_cell, values)))
    return pa.array([cell_text(cell) for cell in values], pa.string())


def is_text(column: Cells) -> bool:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_number(column: Cells) -> bool:
    return pa.types.is_floating(column.type) or pa.types.is_integer(column.type)


def to_mask(flags: Cells) -> Array:
    return np.asarray(pc.fill_null(flags, False))


def _filled(column: Cells) -> Array:
    if column.type in (pa.string(), pa.large_string()):
        return to_mask(pc.not_equal(pc.utf8_trim_whitespace(column), ""))
    return ~to_mask(pc.is_null(column, nan_is_null=True))

"""A view of columns: numbers, categories, dates and durations."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from viewfuse.batch import Array
from viewfuse.errors import InputError
from viewfuse.schema.cells import cell_text, plain_cell
from viewfuse.schema.columns import AnyColumn
from viewfuse.schema.columns.base import Column, Notation, Span
from viewfuse.schema.columns.category import UNKNOWN, Category
from viewfuse.schema.columns.date import Date
from viewfuse.schema.columns.number import LARGEST, Number, too_large
from viewfuse.schema.numerals import marked_numbers
from viewfuse.schema.scaling import Scaling
from viewfuse.schema.views.base import Faults, ViewDecoder, ViewSpec, unit_rows

NUMBER = Number()
_FARTHEST = 2.0
"""In training ranges from the middle. One wild cell must not decide all of a point's distances."""
_GOLDEN_ANGLE = 2.39996
"""Its multiples spread evenly round a circle, so that no two categories come out alike."""


@dataclass(slots=True)
class RowCells:
    """One row as a table has it: some cells by position, and the decimal mark that they show."""

    cells: Mapping[int, Any]
    decimal: str | None = None


class HasColumns:
    """`columns` has, by position, those that are not plain numbers."""

    columns: Mapping[int, Column]

    def column(self, position: int) -> Column:
        return self.columns.get(position, NUMBER)

    @property
    def categories(self) -> dict[int, tuple[str, ...]]:
        return {p: own.values for p, own in self.columns.items() if isinstance(own, Category)}

    @property
    def dates(self) -> list[int]:
        return [position for position, own in self.columns.items() if isinstance(own, Date)]


class VectorView(HasColumns, ViewSpec, Scaling):
    """The graph takes float64: each column's number, with NaN for an empty cell."""

    kind: Literal["vector"] = "vector"
    columns: dict[int, AnyColumn] = Field(default_factory=dict)
    decimal: Literal[".", ","] | None = None
    """The training data's decimal mark. It settles a cell such as 2,831 if nothing else does."""

    dtype: ClassVar[str] = "float64"
    has_columns: ClassVar[bool] = True
    has_unit: ClassVar[bool] = True

    @property
    def is_plain(self) -> bool:
        return not self.columns

    @property
    def is_sparse(self) -> bool:
        return self.sparse is not None

    @property
    def column_names(self) -> list[str]:
        return [self.column_name(position) for position in range(self.width)]

    @property
    def measured(self) -> Array:
        return ~np.isin(np.arange(self.width), [*self.categories, *self.dates])

    def column_name(self, position: int) -> str:
        return f"{self.name}.{self.feature(position)}"

    def feature(self, position: int) -> str:
        """Features that have no names are numbered from 0."""
        return self.features[position] if self.features else str(position)

    def span(self, position: int) -> Span:
        return (self.low[position], self.high[position]) if self.low and self.high else None

    def decoder(self, files: Mapping[str, bytes]) -> ViewDecoder:
        return self._decode

    def from_cell(self, cell: Any) -> Any:
        """A table keeps a whole vector in one cell as text, such as [0.1, 0.7]."""
        if not (isinstance(cell, str) and cell.startswith("[")):
            return super().from_cell(cell)
        cells = cell.strip("[] \r\n").replace(",", " ").split(maxsplit=self.width)
        if len(cells) not in (0, self.width):
            raise self._wrong_width(len(cells) if len(cells) < self.width else "more").at(
                view=self.name
            )
        return RowCells(dict(enumerate(cells)), ".")

    def from_numbers(self, inputs: Array) -> tuple[Array, Array]:
        """As `decoder`, for rows that are the columns' numbers already. All NaN is missing."""
        if np.vdot(inputs, inputs) <= LARGEST:  # One pass shows that nothing is large or NaN.
            return inputs, np.ones(len(inputs), dtype=bool)
        for row, position in np.argwhere(np.abs(inputs) > LARGEST)[:1].tolist():
            raise too_large().at(row=row, view=self.name, feature=self._known_as(position))
        present = np.asarray(~np.isnan(inputs).all(axis=1))
        return np.where(present[:, None], inputs, 0.0), present

    def describe_tensor(self) -> tuple[str, list[int]]:
        return "FP32" if self.is_plain else "BYTES", [self.width]

    def check_tensor(self, datatype: str, shape: list[int]) -> None:
        if (shape[1:] or [1]) != [self.width]:
            expected = f"expected shape [rows, {self.width}], got {shape}"
            raise InputError(expected, code="wrong_width")

    def from_tensor(self, tensor: Array) -> Any:
        rows = tensor.reshape(len(tensor), -1)
        if self.is_plain and tensor.dtype != object:
            return rows
        return [RowCells(dict(enumerate(row))) for row in rows.tolist()]

    def originals(self, values: Any, inputs: Array) -> list[Any] | None:
        """The texts of each row's unknown categories."""
        if self.is_plain:
            return None
        coded = list(self.categories)
        unknown = np.argwhere(inputs[:, coded] == UNKNOWN).tolist()
        found: list[Any] = [None] * len(inputs) if unknown else []
        for row, place in unknown:
            text = cell_text(values[row].cells[coded[place]]) or ""
            found[row] = (*(found[row] or ()), text.encode(errors="replace").decode())
        return found or None

    def show(self, row: Array, original: Any = None) -> Any:
        """A list, or the cells by name if one is an unknown category, which a list cannot have."""
        cells = [self.column(position).show(value) for position, value in enumerate(row.tolist())]
        unknown = [position for position in self.categories if row[position] == UNKNOWN]
        for position, text in zip(unknown, original or (), strict=False):
            cells[position] = text
        return {self.feature(p): cell for p, cell in enumerate(cells)} if unknown else cells

    def gaps(self, inputs: Array) -> Array | None:
        found = np.isnan(inputs)
        if coded := list(self.categories):
            found[:, coded] |= inputs[:, coded] == UNKNOWN
        return found if found.any() else None

    def examples(self, inputs: Array, values: Array) -> list[Any]:
        known = ~found if (found := self.gaps(inputs)) is not None else np.ones(inputs.shape, bool)
        means = np.where(known, inputs, 0).sum(axis=0) / known.sum(axis=0).clip(1)
        means = np.where(known.any(axis=0), means, self.fill or 0)
        # Three digits of each feature's range keep the example short enough to read.
        ranges = np.subtract(self.high or 1, self.low or 0)
        digits = 2 - np.floor(np.log10(np.where(ranges > 0, ranges, 1e-12))).astype(int)
        row = np.array([round(float(v), int(d)) for v, d in zip(means, digits, strict=True)])
        for position, names in self.categories.items():
            counts = np.bincount(inputs[known[:, position], position].astype(int), minlength=1)
            row[position] = counts.argmax() if names else np.nan
        for position in self.dates:
            if not (inputs[known[:, position], position] % 86400).any():
                row[position] -= row[position] % 86400
        return [self.show(row)]

    def add_noise(self, inputs: Array, level: float, random: np.random.Generator) -> Array:
        """A number gains N(0, level²) times its range. A category is redrawn with that chance."""
        spread = level * np.subtract(self.high or 1, self.low or 0)
        noisy = (inputs + spread * random.standard_normal(inputs.shape)).clip(-LARGEST, LARGEST)
        for position, known in self.categories.items():
            drawn = random.integers(len(known) or 1, size=len(inputs))
            redrawn = random.random(len(inputs)) < level
            noisy[:, position] = np.where(redrawn, drawn, inputs[:, position])
        return noisy

    def as_points(self, inputs: Array) -> Array:
        if self.sparse:
            return unit_rows(np.nan_to_num(inputs))
        low, high = np.array(self.low or 0.0), np.array(self.high or 0.0)
        for position, ends in self.bulk.items():
            low[position], high[position] = ends
        scaled = (inputs - (low + high) / 2) / np.where(high > low, high - low, 1)
        scaled[:, self.unused] = 0
        for position in self.categories:
            scaled[:, position] = np.cos(_GOLDEN_ANGLE * inputs[:, position]) / 2
        return np.nan_to_num(scaled).clip(-_FARTHEST, _FARTHEST) / np.sqrt(self.width)

    def _decode(self, values: Any, faults: Faults = None) -> tuple[Array, Array]:
        if not (isinstance(values, np.ndarray) and values.dtype.kind in "fiub" and self.is_plain):
            return self._decode_rows(self._row, values, faults)
        matrix = values[:, None] if values.ndim == 1 and self.width == 1 else values
        if matrix.shape[1:] != (self.width,):
            raise InputError(
                f"expected rows of {self.width} features, got an array of shape {values.shape}",
                code="wrong_width",
            ).at(view=self.name)
        return self.from_numbers(self.without_markers(np.asarray(matrix, dtype=np.float64)))

    def without_markers(self, inputs: Array) -> Array:
        """Numbers such as -999, where --missing named them, as empty cells."""
        markers = self.missing and marked_numbers(self.missing)
        return np.where(np.isin(inputs, markers), np.nan, inputs) if markers else inputs

    def _row(self, value: Any) -> Sequence[float] | Array | None:
        if isinstance(value, RowCells):
            row: Any = self._read_cells(value)
        elif isinstance(value, str | bytes) or not isinstance(value, Sequence | np.ndarray):
            found = type(value).__name__
            expected = f"expected a list of {self.width} features, got {found}"
            raise InputError(expected, code="wrong_type")
        elif len(value) != self.width:
            raise self._wrong_width(len(value))
        elif self.is_plain and _all_floats(value):
            row = self.from_numbers(self.without_markers(np.array([value], dtype=float)))
            return row[0][0] if row[1][0] else None
        else:
            row = [self._read_listed(position, cell) for position, cell in enumerate(value)]
        return None if all(map(math.isnan, row)) else row

    def _read_cells(self, given: RowCells) -> list[float]:
        row, notation = (
            [math.nan] * self.width,
            Notation(self.missing, given.decimal or self.decimal),
        )
        special = self.columns if not self.missing else range(self.width)
        for position, cell in given.cells.items():
            if type(cell) is float and position not in special and abs(cell) <= LARGEST:
                row[position] = cell
                continue
            try:
                row[position] = self.column(position).read(cell, notation, self.span(position))
            except InputError as error:
                raise error.at(column=self.column_name(position)) from None
        return row

    def _read_listed(self, position: int, cell: Any) -> float:
        """A list has no names to show a slip by, so each place needs its own type and no other."""
        column, cell = self.column(position), plain_cell(cell)
        try:
            if column == NUMBER and (isinstance(cell, bool) or not isinstance(cell, Real | None)):
                raise InputError(f"expected a number, got {type(cell).__name__}", code="wrong_type")
            value = column.read(cell, Notation(self.missing, "."), self.span(position))
            if value == UNKNOWN and isinstance(column, Category):
                known = ", ".join(column.values[:10]) + ", …" * (len(column.values) > 10)
                expected = f"expected one of {known}, got another value"
                raise InputError(expected, code="unknown_category")
        except InputError as error:
            raise error.at(feature=self._known_as(position)) from None
        return value

    def _known_as(self, position: int) -> str | int:
        return self.features[position] if self.features else position

    def _wrong_width(self, found: int | str) -> InputError:
        return InputError(f"expected {self.width} features, got {found}", code="wrong_width")


def _all_floats(row: Sequence[Any] | Array) -> bool:
    if type(row) is np.ndarray and row.ndim == 1 and row.dtype.kind in "fiu":
        return True
    return set(map(type, row)) == {float}

"""Read instances that name their cells, such as `df.to_dict("records")` gives."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from numbers import Integral
from typing import Any

import numpy as np

from viewfuse.artifact.manifest import ViewSpec
from viewfuse.batch import Array, Batch
from viewfuse.data.apply.decoder import Decoder
from viewfuse.errors import InputError
from viewfuse.schema import numerals
from viewfuse.schema.cells import CellReader, fill_cells, filled_names, is_missing
from viewfuse.schema.index import ColumnIndex, SortedRow
from viewfuse.schema.vectors import check_finite

RowId = int | float | str | None


@dataclass(slots=True)
class Instances:
    """A batch, and what its answers must say beside the model's outputs."""

    batch: Batch
    ids: Sequence[RowId] | None = None
    filled: Sequence[tuple[str, ...]] | None = None
    """With `ids`, one entry for each row of the batch, or None where no row has any."""
    fills: Sequence[int] | None = None
    """The number of filled cells in each view."""
    errors: dict[int, InputError] = field(default_factory=dict)
    """The instances that are not in the batch, by their places among those given."""
    warnings: Sequence[str] = ()


class RecordReader:
    """Reads instances of all three forms: lists by view, cells by view, and a table's columns.

    Lists stay strict. Cells are read as a file's are, but each row on its own.
    """

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self.views = decoder, decoder.views
        self.columns = ColumnIndex(decoder.views, decoder.columns)
        self._readers = [CellReader(spec) for spec in decoder.views]

    def read(
        self, instances: Iterable[Any], *, partial: bool = False, from_table: bool = False
    ) -> Instances:
        """With `partial` a bad instance is set aside. An `InputError` stands for a bad one.

        `from_table` says that even a row of texts alone is a table's, in which NA is no text.
        """
        ids: list[RowId] = []
        errors: dict[int, InputError] = {}
        wholes: list[dict[int, Any]] = [{} for _ in self.views]
        named: list[dict[int, Array]] = [{} for _ in self.views]
        for index, instance in enumerate(instances):
            ids.append(None)
            try:
                ids[index] = self._read_row(self._sort(instance, from_table), index, wholes, named)
            except InputError as error:
                errors[index] = _at(index, error)
                if not partial:
                    raise errors[index] from None
        inputs, masks = [], {}
        present = np.zeros((len(ids), len(self.views)), dtype=bool)
        for view, spec in enumerate(self.views):
            values = np.zeros((len(ids), *spec.shape), dtype=spec.dtype)
            given = {row: value for row, value in wholes[view].items() if row not in errors}
            for rows, *found in self._decode(spec, given, errors if partial else None):
                values[rows], present[rows, view] = found
            if rows := list(named[view]):
                matrix, filled = fill_cells(spec, np.stack(list(named[view].values())))
                values[rows], present[rows, view] = check_finite(spec, matrix)
                if filled.any():
                    masks[spec.name] = np.zeros(values.shape, dtype=bool)
                    masks[spec.name][rows] = filled
            inputs.append(values)
        for index in np.flatnonzero(~present.any(axis=1)).tolist():
            errors.setdefault(index, self._decoder.no_view(index))
            if not partial:
                raise errors[index]
        result = self._without(errors, Batch(tuple(inputs), present), ids, masks)
        for spec, given in zip(self.views, wholes, strict=True):
            if spec.kind != "vector":
                good = (row for row in range(len(ids)) if row not in errors)
                result.batch.keep_originals(spec.name, map(given.get, good))
        return result

    def _sort(self, instance: Any, from_table: bool) -> SortedRow:
        if isinstance(instance, InputError):
            raise instance
        if not isinstance(instance, Mapping):
            found = type(instance).__name__
            raise InputError(f"expected an object with names, got {found}", code="wrong_type")
        row = self.columns.sort(instance)
        row.named |= from_table
        return row

    def _read_row(
        self,
        row: SortedRow,
        index: int,
        wholes: list[dict[int, Any]],
        named: list[dict[int, Array]],
    ) -> RowId:
        @cache
        def row_mark(learnt: str | None) -> str | None:
            # A view whose training file had the other mark is no evidence for this one.
            alike = [v for v in row.cells if {learnt, self.views[v].decimal} != {".", ","}]
            written = (self._readers[v].written_numbers(row.cells[v]) for v in alike)
            return numerals.decimal_mark(cell for cells in written for cell in cells)

        for view, value in row.wholes.items():
            spec = self.views[view]
            value = self._readers[view].text(value) if row.named else value
            if spec.kind == "vector" and isinstance(value, str) and value.startswith("["):
                # A table keeps a whole vector in one cell as text, such as [0.1, 0.7].
                row.cells[view] = dict(enumerate(value.strip("[] \r\n").replace(",", " ").split()))
                if len(row.cells[view]) not in (0, spec.width):
                    expected = f"expected {spec.width} features, got {len(row.cells[view])}"
                    raise InputError(f"view '{spec.name}': {expected}", code="wrong_width")
            elif value is not None:
                wholes[view][index] = value
        for view, cells in row.cells.items():
            spec, numbers = self.views[view], np.array(self._readers[view].read(cells, row_mark))
            if spec.fill is None and 0 < np.isnan(numbers).sum() < spec.width:
                expected = "expected every cell, since the model has nothing to fill one with"
                raise InputError(f"view '{spec.name}': {expected}", code="non_finite")
            named[view][index] = numbers
        return read_id(row.id)

    def _decode(
        self, spec: ViewSpec, given: Mapping[int, Any], errors: dict[int, InputError] | None
    ) -> list[tuple[list[int], Array, Array]]:
        """Rows with their inputs and presence: all at once, or after a fault one at a time."""
        rows, values, decode = list(given), list(given.values()), self._decoder.by_view[spec.name]
        if spec.kind == "image" and errors is not None:
            # Images are too costly to decode twice, and their limit holds for all rows together.
            faults: dict[int, InputError] = {}
            decoded = decode(values, faults)
            errors |= {rows[index]: _at(rows[index], fault) for index, fault in faults.items()}
            return [(rows, *decoded)]
        try:
            return [(rows, *decode(values))] if rows else []
        except InputError as error:
            found = re.match(r"instance (\d+)", str(error))
            if errors is None or found is None:
                raise _at(rows[int(found[1])], error) if found else error from None
            if len(rows) == 1:
                errors[rows[0]] = _at(rows[0], error)
                return []
        return [piece for row in rows for piece in self._decode(spec, {row: given[row]}, errors)]

    def _without(
        self, errors: dict[int, InputError], batch: Batch, ids: list[RowId], masks: dict[str, Array]
    ) -> Instances:
        if errors:
            kept = np.setdiff1d(np.arange(len(batch)), list(errors))
            batch, ids = batch.take(kept), [ids[row] for row in kept.tolist()]
            masks = {name: mask[kept] for name, mask in masks.items()}
        found = Instances(batch, ids if any(own is not None for own in ids) else None)
        found.errors = dict(sorted(errors.items()))
        if masks:
            found.filled = filled_names(self.views, masks, len(batch))
            found.fills = [int(np.sum(masks.get(spec.name, 0))) for spec in self.views]
        return found


def read_id(value: Any) -> RowId:
    """An id as JSON can echo it. pandas turns 7 into 7.0 where another id is missing."""
    if isinstance(value, str):
        return str(value)
    if is_missing(value):
        return None
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, float | np.floating) and np.isfinite(value):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, bool | float | list | dict | np.ndarray):
        found = type(value).__name__
        raise InputError(
            f"id: expected a string or a finite number, got {found}", code="wrong_type"
        )
    return str(value)  # Such as a UUID or a time.


def _at(index: int, error: InputError) -> InputError:
    """The error with this instance's number in front, in place of any that it had."""
    text = re.sub(r"^instance \d+[:,] ", "", str(error))
    mark = "," if text.startswith(("view '", "column '")) else ":"
    return InputError(f"instance {index}{mark} {text}", code=error.code)

"""Read a table's column by its kind: plain numbers at once, and each other cell as a request's."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from viewfuse.batch import Array
from viewfuse.data.messages import option, shown
from viewfuse.data.options import ReadOptions
from viewfuse.data.table import Cells, Table, is_number, to_mask
from viewfuse.errors import DataError, InputError
from viewfuse.schema import numerals
from viewfuse.schema.columns.base import Column, Notation, Span
from viewfuse.schema.columns.number import LARGEST, Number
from viewfuse.schema.spelling import fold


def without_words(text: Cells, words: Iterable[str], options: ReadOptions) -> Cells:
    """Trimmed strings, with null in place of these words and those of --missing."""
    listed = pa.array([*words, *(word.strip().lower() for word in options.missing)], text.type)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), listed), None, text)


def typed_cells(table: Table, name: str) -> Cells:
    """Times as they are, but at most to the microsecond, as Python has them. The rest as text."""
    cells = table[name].combine_chunks()
    if not pa.types.is_temporal(cells.type):
        return table.text(name)
    if getattr(cells.type, "unit", None) != "ns":
        return cells
    coarser = pa.time64 if pa.types.is_time(cells.type) else pa.duration
    kind = pa.timestamp("us", cells.type.tz) if hasattr(cells.type, "tz") else coarser("us")
    return cells.cast(kind, safe=False)


def read_column(
    table: Table, name: str, column: Column, notation: Notation, span: Span, options: ReadOptions
) -> Cells:
    """Floats. `notation` is a model's, which settles what the table and the options do not."""
    cells, bare = table[name], isinstance(column, Number) and column.unit != "%"
    if bare and cells.type in (pa.float32(), pa.float64()):
        return cells
    if bare and (is_number(cells) or cells.type in (pa.bool_(), pa.null())):
        return cells.cast(pa.float64(), safe=False)
    cells, values, lead = typed_cells(table, name), np.full(len(table), np.nan), 0
    if bare and not pa.types.is_temporal(cells.type):
        plain = _fits(cells, numerals.plain_pattern(".")) & ~_fits(cells, numerals.AMBIGUOUS)
        values[plain] = cells.filter(plain).cast(pa.float64())
        lead = int((plain & to_mask(pc.match_substring(cells, "."))).sum())
        cells = pc.if_else(plain, None, cells)
    encoded = cells.dictionary_encode()
    distinct, codes = encoded.dictionary.to_pylist(), np.asarray(pc.fill_null(encoded.indices, -1))
    if isinstance(column, Number):
        proofs = [numerals.proof_of_point(str(cell)) for cell in distinct]
        lead += int(np.dot(np.bincount(codes + 1, minlength=1)[1:], proofs))
        mark = "." if is_number(table[name]) else options.decimal or numerals.decimal_mark((), lead)
        marks = (
            mark,
            None if table.decimal == "?" else table.decimal,
            notation.decimal,
            table.decimal,
        )
        notation = notation._replace(decimal=next(filter(None, marks), None))
    read = [np.nan] * (len(distinct) + 1)
    for code, cell in enumerate(distinct):
        try:
            read[code] = column.read(cell, notation, span)
        except InputError as error:
            raise _refusal(
                table, name, int((codes == code).argmax()), cell, column, error
            ) from None
    return pa.array(np.where(codes < 0, values, np.take(read, codes)))


def _fits(text: Cells, pattern: str) -> Array:
    return to_mask(pc.match_substring_regex(text, f"^{pattern}$"))


def _refusal(
    table: Table, name: str, row: int, cell: Any, column: Column, error: InputError
) -> DataError:
    problem, advice = f"{error} ({shown(cell)})", "mend the cell"
    if error.code == "ambiguous" and column.kind == "number":
        advice = "name the decimal mark with --decimal . or --decimal ,"
    elif error.code == "ambiguous":
        advice = "name the file's order with --date-order dmy or --date-order mdy"
    elif error.code in ("wrong_type", "non_finite"):
        problem = f"expected a {column.kind}, got {shown(cell)}"
        advice = (
            f"write it as a plain {column.kind}"
            if set(str(cell)) & set("123456789")
            else f"pass {option('--missing', cell)} if that means an empty cell"
        )
        advice += f", or train with {option('--categorical', name)} if the column holds categories"
    if table.named and fold(str(cell)) in map(fold, table.names):
        advice = (
            "the row looks like a second header: remove it, and see that the columns below it "
            "are in the order of the first"
        )
    return DataError(f"{table.at(row, name)}: {problem}", code=error.code, advice=advice)


def check_range(
    matrix: Array,
    options: ReadOptions,
    place: Callable[[int, int], str],
    coded: Iterable[int] = (),
) -> Array:
    """Empty the cells that --missing names, and refuse infinities by their row and column.

    The columns in `coded` do not hold their cells' own numbers, and are left as they are.
    """
    for number in numerals.marked_numbers(options.missing):
        marked = matrix == number
        marked[:, list(coded)] = False
        matrix = np.where(marked, np.nan, matrix) if marked.any() else matrix
    if matrix.dtype.kind != "f" or not matrix.size:
        return matrix
    # fmax and fmin pass over NaN, and need no second matrix.
    high, low = float(np.fmax.reduce(matrix, axis=None)), float(np.fmin.reduce(matrix, axis=None))
    if high > LARGEST or low < -LARGEST:
        row, column = np.argwhere(np.abs(matrix) > np.float64(LARGEST))[0]
        value = matrix[row, column]
        raise DataError(
            f"{place(int(row), int(column))}: expected a finite number within float32's range, got "
            f"{value}",
            code="non_finite",
            advice=f"pass --missing={value} if that means an empty cell",
        )
    return matrix

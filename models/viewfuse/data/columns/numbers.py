"""Read columns of numbers, and hold them to what a model can take."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from viewfuse.batch import Array
from viewfuse.data.messages import listed, shown
from viewfuse.data.options import ReadOptions
from viewfuse.data.table import Column, Table, is_text, to_mask
from viewfuse.errors import DataError
from viewfuse.schema import numerals
from viewfuse.schema.spelling import fold
from viewfuse.schema.vectors import LARGEST


def without_words(text: Column, words: Iterable[str], options: ReadOptions) -> Column:
    """Trimmed strings, with null in place of these words and those of --missing."""
    listed = pa.array([*words, *(word.strip().lower() for word in options.missing)], text.type)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), listed), None, text)


def parse_numbers(
    table: Table, name: str, options: ReadOptions, learnt: str | None = None
) -> Array:
    """A column of text as float64. A word or an ambiguous number is refused by its place.

    `learnt` is a model's decimal mark, which settles what the table itself leaves in doubt.
    """
    text = without_words(table.text(name), numerals.NO_NUMBER_WORDS, options)
    # Cells such as 12 and 0.5 are left to pyarrow, for speed. Each other spelling is read once.
    plain = _fits(text, numerals.plain_pattern(".")) & ~_fits(text, numerals.AMBIGUOUS)
    pointed = plain & to_mask(pc.match_substring(text, "."))
    others = pc.if_else(plain, None, text).dictionary_encode()
    cells, codes = others.dictionary.to_pylist(), np.asarray(pc.fill_null(others.indices, -1))
    counts = np.bincount(codes + 1)[1:]
    lead = int(pointed.sum() + np.dot(counts, list(map(numerals.proof_of_point, cells))))
    mark = options.decimal or numerals.decimal_mark((), lead) or table.decimal
    if mark is None or mark == "?":
        doubtful = [c for c in cells if numerals.is_ambiguous(c) and (mark or "," in c)]
        if doubtful and learnt is None:
            raise DataError(
                f"{table.at(pc.index(text, doubtful[0]).as_py(), name)}: {shown(doubtful[0])} may "
                "have a decimal mark or a thousands separator: name the decimal mark with "
                "--decimal . or --decimal ,",
                code="ambiguous",
            )
        mark = learnt if doubtful and learnt else "."
    read = np.array([*(numerals.read_number(cell, mark) for cell in cells), None], dtype=float)
    values = np.where(plain, pc.if_else(plain, text, None).cast(pa.float64()), read[codes])
    stray = (np.isnan(values) & (codes >= 0)) | (pointed & (mark == ","))
    if stray.any():
        row = int(stray.argmax())
        raise _no_number(table, name, row, text[row].as_py(), mark)
    return values


def remarks_on_units(table: Table, columns: Iterable[str]) -> list[str]:
    """A note on the columns in which 55% stands beside 55, or $3 beside €3."""
    mixed = [name for name in columns if is_text(table[name]) and _mixes_units(table.text(name))]
    note = (
        f"{table.place}: the numbers in {listed(mixed)} differ in their units: 55% is read as 0.55 "
        "and 55 as 55, and currencies are not converted"
    )
    return [note] if mixed else []


def _mixes_units(text: Column) -> bool:
    if not _fits(text, ".*[%$€£¥].*").any():
        return False
    shares = _fits(text, ".*%")
    # Zero and the fractions mean the same with either spelling.
    bare = _fits(text, "[+-]?[1-9][^%]*").any()
    currencies = [sign for sign in "$€£¥" if _fits(text, f".*[{sign}].*").any()]
    return bool(shares.any() and bare) or len(currencies) > 1


def _fits(text: Column, pattern: str) -> Array:
    return to_mask(pc.match_substring_regex(text, f"^{pattern}$"))


def _no_number(table: Table, name: str, row: int, cell: str, mark: str) -> DataError:
    advice = (
        f"the column's decimal mark is '{mark}' (see --decimal)"
        if numerals.looks_numeric(cell)
        else f"pass --missing {shown(cell)} if that means an empty cell, or train with "
        f"--categorical {shown(name)} if the column holds categories"
    )
    if table.named and fold(cell) in map(fold, table.names):
        advice = (
            "the row looks like a second header: remove it, and see that the columns below it "
            "are in the order of the first"
        )
    return DataError(f"{table.at(row, name)}: expected a number, got {shown(cell)}: {advice}")


def check_range(
    matrix: Array,
    options: ReadOptions,
    place: Callable[[int, int], str],
    coded: Sequence[int] = (),
) -> Array:
    """Empty the cells that --missing names, and refuse infinities by their row and column.

    The columns in `coded` hold positions of categories, and are left as they are.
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
            f"{value}: pass --missing={value} if that means an empty cell",
            code="non_finite",
        )
    return matrix

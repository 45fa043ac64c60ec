"""Read columns of numbers, and hold them to what a model can take."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from viewfuse.data.formats import numerals
from viewfuse.data.messages import shown
from viewfuse.data.options import ReadOptions
from viewfuse.data.table import Column, Table, to_mask
from viewfuse.errors import DataError
from viewfuse.inputs.batch import Array
from viewfuse.inputs.spelling import fold
from viewfuse.inputs.vectors import LARGEST

_AMBIGUOUS = r"^[+-]?[1-9][0-9]{0,2}[%s][0-9]{3}$"


def without_words(text: Column, words: Iterable[str], options: ReadOptions) -> Column:
    """Trimmed strings, with null in place of these words and those of --missing."""
    listed = pa.array([*words, *(word.strip().lower() for word in options.missing)], text.type)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), listed), None, text)


def parse_numbers(table: Table, name: str, options: ReadOptions) -> Array:
    """A column of text as float64. A word or an ambiguous number is refused by its place."""
    written = without_words(table.text(name), numerals.NO_NUMBER_WORDS, options)
    text = pc.replace_substring(written, "−", "-")
    text = pc.replace_substring_regex(text, numerals.SIGNS, r"\1")
    for word, digit in (("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(pc.utf8_lower(text), word), digit, text)
    fits = {m: to_mask(pc.match_substring_regex(text, numerals.number_pattern(m))) for m in ".,"}
    lead = int(fits["."].sum()) - int(fits[","].sum())
    mark = options.decimal or (table.decimal if lead == 0 else "." if lead > 0 else ",")
    if mark not in numerals.OTHER_MARK:
        _refuse_ambiguous(table, name, text, ".," if mark == "?" else ",")
        mark = "."
    stray = ~fits[mark] & to_mask(text.is_valid())
    if stray.any():
        row = int(stray.argmax())
        word = shown(written[row].as_py())
        advice = (
            f"the column's decimal mark is '{mark}' (see --decimal)"
            if fits[numerals.OTHER_MARK[mark]][row]
            else f"pass --missing {word} if that means an empty cell, or train with "
            f"--categorical {shown(name)} if the column holds categories"
        )
        if table.named and fold(written[row].as_py()) in map(fold, table.names):
            advice = (
                "the row looks like a second header: remove it, and see that the columns below it "
                "are in the order of the first"
            )
        raise DataError(f"{table.at(row, name)}: expected a number, got {word}: {advice}")
    text = pc.replace_substring_regex(
        text, f"[{numerals.OTHER_MARK[mark]}{numerals.DIGIT_GAPS}]", ""
    )
    text = pc.replace_substring(text, ",", ".")
    exponent = pc.if_else(pc.ends_with(written, "%"), 100.0, 1.0)
    return np.asarray(pc.divide(text.cast(pa.float64()), exponent))


def _refuse_ambiguous(table: Table, name: str, text: Column, marks: str) -> None:
    doubtful = to_mask(pc.match_substring_regex(text, _AMBIGUOUS % marks))
    if doubtful.any():
        row = int(doubtful.argmax())
        raise DataError(
            f"{table.at(row, name)}: {shown(text[row].as_py())} may have a decimal mark or a "
            "thousands separator: name the decimal mark with --decimal . or --decimal ,",
            code="ambiguous",
        )


def check_range(
    matrix: Array,
    options: ReadOptions,
    place: Callable[[int, int], str],
    coded: Sequence[int] = (),
) -> Array:
    """Empty the cells that --missing names, and refuse infinities by their row and column.

    The columns in `coded` hold positions of categories, and are left as they are.
    """
    for word in options.missing:
        with suppress(ValueError):
            marked = matrix == float(word)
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

"""Numbers as people write them: with either decimal mark, grouped digits, or a word for none."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from viewfuse.data.messages import shown
from viewfuse.data.options import ReadOptions
from viewfuse.data.table import Column, Table, to_mask
from viewfuse.errors import DataError
from viewfuse.inputs.batch import Array
from viewfuse.inputs.spelling import fold

_SHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}

EMPTY_WORDS = frozenset(
    {"", "na", "n/a", "n.a.", "<na>", "nan", "null", "\\n", "?", *_SHEET_ERRORS}
)
"""What means an empty cell in any column, in lower case."""

NO_NUMBER_WORDS = EMPTY_WORDS | {"none", "nil", "missing", "-", "--", "–", "—", "."}
"""What also means one among numbers. Elsewhere these can be categories."""

_GAPS = " \u00a0\u202f\u2009'’"
_OTHER = {".": ",", ",": "."}
_AMBIGUOUS = r"^[+-]?[1-9][0-9]{0,2}[%s][0-9]{3}$"


def plain_pattern(mark: str) -> str:
    """A number that pyarrow can parse as it stands."""
    return rf"[+-]?(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"


def _pattern(mark: str) -> str:
    group = f"[{_OTHER[mark]}{_GAPS}]"
    grouped = rf"[+-]?[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+(?:[{mark}][0-9]*)?"
    return rf"^(?:{plain_pattern(mark)}|{grouped}|[+-]?(?i:inf|infinity))$"


_WITH = {mark: re.compile(_pattern(mark)) for mark in _OTHER}
# Spreadsheets export a cell as it is shown, with its currency or per cent sign.
_SIGNS = "^([+-]?)[$€£¥][ \u00a0]?|[ \u00a0\u202f]?[$€£¥%]$"


def looks_numeric(cell: str) -> bool:
    if _WITH["."].match(cell) or _WITH[","].match(cell):
        return True
    cell = re.sub(_SIGNS, r"\1", cell.replace("−", "-"))
    return bool(_WITH["."].match(cell) or _WITH[","].match(cell))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most cells prove: 1,5 proves a comma, and 1,500 proves nothing."""
    lead = sum(bool(_WITH["."].match(c)) - bool(_WITH[","].match(c)) for c in cells)
    return None if lead == 0 else "." if lead > 0 else ","


def without_words(text: Column, words: Iterable[str], options: ReadOptions) -> Column:
    """Trimmed strings, with null in place of these words and those of --missing."""
    listed = pa.array([*words, *(word.strip().lower() for word in options.missing)], text.type)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), listed), None, text)


def parse_numbers(table: Table, name: str, options: ReadOptions) -> Array:
    """A column of text as float64. A word or an ambiguous number is refused by its place."""
    written = without_words(table.text(name), NO_NUMBER_WORDS, options)
    text = pc.replace_substring_regex(pc.replace_substring(written, "−", "-"), _SIGNS, r"\1")
    for word, digit in (("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(pc.utf8_lower(text), word), digit, text)
    fits = {mark: to_mask(pc.match_substring_regex(text, _pattern(mark))) for mark in _OTHER}
    lead = int(fits["."].sum()) - int(fits[","].sum())
    mark = options.decimal or (table.decimal if lead == 0 else "." if lead > 0 else ",")
    if mark not in _OTHER:
        _refuse_ambiguous(table, name, text, ".," if mark == "?" else ",")
        mark = "."
    stray = ~fits[mark] & to_mask(text.is_valid())
    if stray.any():
        row = int(stray.argmax())
        word = shown(written[row].as_py())
        advice = (
            f"the column's decimal mark is '{mark}' (see --decimal)"
            if fits[_OTHER[mark]][row]
            else f"pass --missing {word} if that means an empty cell, or train with "
            f"--categorical {shown(name)} if the column holds categories"
        )
        if table.named and fold(written[row].as_py()) in map(fold, table.names):
            advice = (
                "the row looks like a second header: remove it, and see that the columns below it "
                "are in the order of the first"
            )
        raise DataError(f"{table.at(row, name)}: expected a number, got {word}: {advice}")
    text = pc.replace_substring_regex(text, f"[{_OTHER[mark]}{_GAPS}]", "")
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

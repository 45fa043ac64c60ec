"""Columns with a whole vector in each cell: Parquet's lists, or text such as [0.1, 0.7]."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from viewfuse.batch import Array
from viewfuse.data.apply.cells import without_words
from viewfuse.data.messages import shown
from viewfuse.data.options import ReadOptions
from viewfuse.data.table import Cells, Table, is_number, is_text, to_mask
from viewfuse.errors import DataError
from viewfuse.schema.numerals import EMPTY_WORDS, plain_pattern

_EVEN_SHARE = 0.9
_NUMBER = rf"(?:{plain_pattern('.')}|(?i:nan))"
_STARTED = rf"^\[\s*{_NUMBER}[\s,]+{_NUMBER}[\s,\]]"
_WHOLE = rf"^\[\s*{_NUMBER}(?:(?:\s*,\s*|\s+){_NUMBER})*\s*\]$"


def is_list_column(table: Table, name: str) -> bool:
    if not is_text(table[name]):
        return is_list(table[name].type)
    start = table.head(name)
    return 2 * int(to_mask(pc.match_substring_regex(start, _STARTED)).sum()) > len(start)


def list_width(table: Table, name: str) -> int:
    """The commonest length, so that an odd row is the one that gets named."""
    lengths = _lengths(as_lists(table, name, ReadOptions()))
    return int(np.bincount(lengths[lengths > 0], minlength=1).argmax()) or 1


def is_ragged(table: Table, name: str) -> bool:
    """Whether the lists differ in length by more than a few slips would explain."""
    lengths = _lengths(as_lists(table, name, ReadOptions()))
    counts = np.bincount(lengths[lengths > 0], minlength=1)
    return bool(np.count_nonzero(counts) > 2 and counts.max() < _EVEN_SHARE * counts.sum())


def read_lists(table: Table, name: str, width: int, options: ReadOptions) -> Array:
    """Rows × width, with NaN for an empty list or cell."""
    column = as_lists(table, name, options)
    lengths = _lengths(column)
    wrong = (lengths != width) & (lengths != 0)
    if wrong.any():
        raise DataError(
            f"{table.at(int(wrong.argmax()), name)}: expected {width} features, "
            f"got {lengths[wrong][0]}",
            code="wrong_width",
            advice="mend the cell, or if these are recordings, train with --signal",
        )
    matrix = np.full((len(table), width), np.nan)
    matrix[lengths > 0] = np.asarray(pc.list_flatten(column)).reshape(-1, width)
    return matrix


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _lengths(column: Cells) -> Array:
    return np.asarray(pc.fill_null(pc.list_value_length(column), 0))


def as_lists(table: Table, name: str, options: ReadOptions) -> Cells:
    column = table[name]
    if is_list(column.type):
        if not is_number(pc.list_flatten(column)):
            raise DataError(f"{table.at(0, name)}: expected lists of numbers, got {column.type}")
        return column
    text = without_words(table.text(name), {*EMPTY_WORDS, "[]"}, options)
    stray = to_mask(pc.invert(pc.match_substring_regex(text, _WHOLE)))
    if stray.any():
        row = int(stray.argmax())
        cell = text[row].as_py()
        cause = ", which NumPy cut short when it was saved" if "..." in cell else ""
        raise DataError(
            f"{table.at(row, name)}: expected a list of numbers, got {shown(cell)}{cause}"
        )
    bare = pc.utf8_trim(pc.replace_substring(text, ",", " "), "[] \t\r\n")
    return pc.ascii_split_whitespace(bare).cast(pa.large_list(pa.float64()))

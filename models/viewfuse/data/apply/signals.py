"""Columns with a recording, or one of its channels, in each cell."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from viewfuse.batch import Array
from viewfuse.data.apply.cells import without_words
from viewfuse.data.apply.lists import as_lists, is_list
from viewfuse.data.options import ReadOptions
from viewfuse.data.table import Table, is_text, to_mask
from viewfuse.errors import DataError, InputError
from viewfuse.schema.numerals import EMPTY_WORDS
from viewfuse.schema.views.signal import as_samples, join_channels

SIGNAL = pa.large_list(pa.large_list(pa.float64()))
"""The Arrow type of a recording: channels of steps."""


def is_nested(table: Table, name: str) -> bool:
    """Whether the cells are lists of lists, or text such as [[0.1, 0.7], [0.3, 0.2]]."""
    column = table[name]
    if not is_text(column):
        return is_list(column.type) and is_list(column.type.value_type)
    start = table.head(name, 20)
    return 2 * int(to_mask(pc.match_substring_regex(start, r"^\[\s*\[")).sum()) > len(start)


def read_signals(table: Table, names: Sequence[str | None], options: ReadOptions) -> Array:
    """An array of channels × steps for each row, or None. Of several columns, each is a channel."""
    columns = [_cells(table, name, options) if name else [None] * len(table) for name in names]
    recordings = np.full(len(table), None, dtype=object)
    for row, cells in enumerate(zip(*columns, strict=True)):
        try:
            found = [None if cell is None else as_samples(cell) for cell in cells]
            recordings[row] = found[0] if len(found) == 1 else join_channels(found)
        except InputError as error:
            place = table.at(row, names[0] if len(names) == 1 else None)
            raise DataError(f"{place}: {error}", code=error.code) from None
    return recordings


def by_row(values: Array) -> Array:
    """The rows of an array as objects. Taking some of them then copies no samples."""
    return np.fromiter(values, dtype=object, count=len(values))


def _cells(table: Table, name: str, options: ReadOptions) -> list[Any]:
    if not is_nested(table, name):
        lists = as_lists(table, name, options)
        return [np.asarray(cell.values) if cell.is_valid else None for cell in lists]
    if is_text(table[name]):
        return list(without_words(table.text(name), EMPTY_WORDS, options).to_pylist())
    return [_channels(cell.values) if cell.is_valid else None for cell in table[name]]


def _channels(lists: Any) -> Any:
    """An array that shares the table's memory, unless the channels differ in length."""
    if lists.null_count or len(pc.list_value_length(lists).unique()) != 1:
        return lists.to_pylist()
    return np.asarray(lists.flatten()).reshape(len(lists), -1)

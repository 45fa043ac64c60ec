"""Which of a table's columns make each view. It is decided once, and then reads every chunk."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa

from viewfuse.batch import Array
from viewfuse.data.apply.cells import check_range, read_column, without_words
from viewfuse.data.apply.lists import read_lists
from viewfuse.data.apply.paths import read_files
from viewfuse.data.apply.signals import by_row, read_signals
from viewfuse.data.apply.words import count_words, encode_words, usual_spellings
from viewfuse.data.dataset import ViewData
from viewfuse.data.messages import Problems
from viewfuse.data.options import ReadOptions, matches
from viewfuse.data.table import Cells, Table
from viewfuse.schema.columns.base import Column, Notation
from viewfuse.schema.columns.category import Category
from viewfuse.schema.numerals import EMPTY_WORDS
from viewfuse.schema.views import KINDS
from viewfuse.schema.views.vector import NUMBER, VectorView


@dataclass(frozen=True)
class ViewColumns:
    kind: str
    names: tuple[str | None, ...]
    """The table's column for each feature, or None where it lacks one."""
    features: tuple[str, ...] | None = None
    columns: Mapping[int, Column] = field(default_factory=dict)
    list_width: int | None = None
    """Set where one column holds a list of numbers in each cell."""
    model: VectorView | None = None
    columns_hold: Literal["channels", "steps"] | None = None

    @property
    def used(self) -> list[str]:
        return [name for name in self.names if name is not None]

    def read(self, table: Table, options: ReadOptions, problems: Problems) -> ViewData:
        """A column that cannot be read is added to `problems`, and comes back empty."""
        name, columns = self.used[0], dict(self.columns)
        values = np.broadcast_to(np.nan, (len(table), self.list_width or len(self.names)))
        with problems.collect():
            if self.list_width is not None:
                lists = read_lists(table, name, self.list_width, options)
                values = check_range(lists, options, lambda row, _: table.at(row, name))
            elif KINDS[self.kind].has_columns:
                values = self._read_columns(table, columns, options, problems)
            elif self.columns_hold == "steps":
                values = by_row(self._read_columns(table, columns, options, problems))
            elif KINDS[self.kind].cell_type == "lists":
                values = read_signals(table, self.names, options)
            elif KINDS[self.kind].cell_type == "binary":
                values = read_files(table, name, options)
            else:
                texts = without_words(table.text(name), EMPTY_WORDS, options)
                values = np.array(texts.to_pylist(), dtype=object)
        mark = options.decimal or (None if table.decimal == "?" else table.decimal)
        return ViewData(
            values, self.kind, self.features, columns, options.missing, mark, self.columns_hold
        )

    def _read_columns(
        self, table: Table, columns: dict[int, Column], options: ReadOptions, problems: Problems
    ) -> Array:
        """A category in `columns` is replaced by one with the values that these rows have."""
        model, arrays = self.model, [pa.nulls(len(table), pa.float64())] * len(self.names)
        notation = Notation(options.missing, *(model.decimal, options.date_order) if model else ())
        for position, name in enumerate(self.names):
            column = columns.get(position, NUMBER)
            if name is not None and isinstance(column, Category):
                columns[position], arrays[position] = self._read_words(table, name, column, options)
            elif name is not None:
                with problems.collect():
                    span = model.span(position) if model else None
                    arrays[position] = read_column(table, name, column, notation, span, options)
        return check_range(
            _stack(arrays), options, lambda r, p: table.at(r, self.names[p]), columns
        )

    def _read_words(
        self, table: Table, name: str, known: Category, options: ReadOptions
    ) -> tuple[Category, Cells]:
        words, codes = encode_words(table, name, options, known.values)
        if self.model is None and not matches(name, options.categorical):
            words = list(map(usual_spellings(count_words(words, codes)).get, words, words))
        position = {word: code for code, word in enumerate(sorted(set(words)))}
        numbers = np.array([*(position[word] for word in words), np.nan])[codes]
        return Category(values=tuple(position)), pa.array(numbers)


def _stack(columns: list[Cells]) -> Array:
    """Columns of floats as rows × features, with NaN for null."""
    table = pa.table(columns, names=[""] * len(columns))
    narrow = all(kind == pa.float32() for kind in table.schema.types)
    matrix = np.empty((len(table), len(columns)), np.float32 if narrow else np.float64)
    start = 0
    # Turning columns into rows is several times faster in blocks that fit the processor's cache.
    for batch in table.to_batches(max(256, 2**17 // len(columns))):
        if len(batch):
            tensor = batch.to_tensor(null_to_nan=True, row_major=False)
            matrix[start : start + len(batch)] = tensor.to_numpy()
            start += len(batch)
    return matrix

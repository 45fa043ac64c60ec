"""Turn a table that has a row for each feature, and a column for each sample."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from viewfuse.data.labels import whole_number
from viewfuse.data.matching import is_numbering
from viewfuse.data.messages import listed
from viewfuse.data.names import ID_NAMES, bare, is_id_like, label_candidates
from viewfuse.data.options import ReadOptions, matches
from viewfuse.data.table import Cells, Table, is_number, is_text, name_columns
from viewfuse.errors import DataError
from viewfuse.schema.numerals import EMPTY_WORDS, looks_numeric


def transposed(
    table: Table, names: Sequence[str], columns: Sequence[Cells], options: ReadOptions
) -> Table:
    """The columns become rows, and `names`, the file's first row, the first column.

    `table` gives all but the cells. --header says whether the file's first column names the rows.
    """
    grid = replace(table, cells=pa.table(list(columns), [str(p) for p in range(len(columns))]))
    heads = {
        key: name
        for key, name in zip(grid.names, names, strict=True)
        if not matches(name, options.ignore) and (name or len(grid.head(key, 1)))
    }
    worded = [key for key in heads if is_text(grid[key]) and _is_words(grid.head(key).to_pylist())]
    # pandas stores the names of the rows as the last column of a Parquet or Feather file.
    first = next(iter(worded if len(worded) == 1 else heads), None)
    if first is None or len(heads) < 2:
        raise DataError(f"{table.place} has one column, and cannot be transposed: see --transpose")
    titles = grid.text(first).fill_null("").to_pylist()
    named = _are_names(heads[first], titles) if options.header is None else options.header
    corner = heads.pop(first) if named else ""
    remarks = [key for key in worded if key in heads] if 2 * len(worded) < len(heads) else []
    notes = [f"{table.place}: left out the columns {listed(map(heads.pop, remarks))}"] * bool(
        remarks
    )
    samples = list(heads.values())
    keys = (*options.categorical, *filter(None, (options.label, options.id, options.group)))
    spelled = [is_id_like(t) or bool(label_candidates([t])) or matches(t, keys) for t in titles]
    rows = _rows(grid, list(heads), spelled)
    distinct = _is_words(samples) and len(set(samples)) == len(samples)
    # The corner says "gene" as often as "sample", and the row that it starts holds ids either way.
    if (distinct or not corner) and not matches(corner, keys):
        corner = corner if set(map(bare, titles)) & set(ID_NAMES) else "id"
    if named or not is_numbering(samples):
        rows.insert(0, pa.array(samples, pa.string()))
    place = f"{table.place} (transposed)"
    return replace(
        table,
        place=place,
        cells=name_columns(place, [corner, *titles] if named else None, rows),
        named=named,
        line=lambda row: int(list(heads)[row]) + 1,
        notes=(*table.notes, *notes),
    )


def _is_words(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell.lower() not in EMPTY_WORDS]
    return 2 * sum(map(looks_numeric, filled)) < len(filled)


def _are_names(corner: str, cells: Sequence[str]) -> bool:
    """Words name the rows, and so do distinct whole numbers below a word, as gene ids are."""
    filled = list(filter(None, cells))
    numbers = set(map(whole_number, filled))
    numbered = None not in numbers and len(numbers) == len(filled) and not looks_numeric(corner)
    return _is_words(filled) or numbered


def _rows(grid: Table, keys: list[str], spelled: list[bool]) -> list[Cells]:
    """Each row as a column: of floats, unless it has words or its spelling matters."""
    if all(is_number(grid[key]) for key in keys):
        matrix = np.column_stack([np.asarray(grid[key], np.float64) for key in keys])
        return [pa.array(row, from_pandas=True) for row in matrix]
    texts = [grid.text(key) for key in keys]
    if grid.decimal == ",":  # What was parsed already must agree with what is still text.
        texts = [
            pc.replace_substring(text, ".", ",") if is_number(grid[key]) else text
            for key, text in zip(keys, texts, strict=True)
        ]
    cells = pa.concat_arrays(texts).take(
        np.arange(len(grid) * len(keys)).reshape(len(keys), -1).T.ravel()
    )
    rows = [cells.slice(row * len(keys), len(keys)) for row in range(len(grid))]
    for position, row in enumerate(rows) if grid.decimal in (None, ".") else ():
        with suppress(pa.ArrowInvalid):
            rows[position] = row if spelled[position] else row.cast(pa.float64())
    return rows

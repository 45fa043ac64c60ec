"""Turn a long table into tables that have a row for each sample."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from viewfuse.batch import Array
from viewfuse.data.limits import Allowance
from viewfuse.data.messages import counted, listed, shown
from viewfuse.data.options import Reading, matches
from viewfuse.data.reshape.long import (
    LongColumns,
    constant_rows,
    first_repeat,
    first_rows,
    label_of,
    value_codes,
)
from viewfuse.data.table import Cells, Table, clean_name, name_columns
from viewfuse.errors import DataError
from viewfuse.schema.spelling import fold

_CELL_BYTES = 16  # A value, and the number of the row that it comes from.


def pivot(
    table: Table, long: LongColumns, reading: Reading, name: str = "view1"
) -> tuple[Table, dict[str, Table]]:
    """A table of the samples, and one for each view. With no column of views, the first has all."""
    table, options = table.keep(table.filled_rows()), reading.options
    codes = _distinct_codes(table, [key for key in (long.sample, long.view, long.feature) if key])
    first = first_rows(codes[long.sample], np.ones(len(table), bool))
    ids = table.text(long.sample).take(first)
    key = ("id" if options.id in (None, "none") else long.sample, ids)
    own, varying = _sample_columns(table, long, codes[long.sample], reading)
    own = [key, *own, *[(long.sample, ids)] * matches(long.sample, [options.group or ""])]
    views, absent = {}, 0
    by_view = codes[long.view] if long.view else np.zeros(len(table), int)
    for row in first_rows(by_view, np.ones(len(table), bool)):
        view = clean_name(table.text(long.view)[row].as_py()) if long.view else name
        views[view], lacking = _features(table, long, codes, by_view == by_view[row], view, reading)
        absent += lacking
    notes = [f"read as a long table, with one row for each {shown(long.sample)} (see --long)"]
    if absent:
        notes.append(f"it has no row for {counted(absent, 'value')}: each is an empty cell, not 0")
    if varying:
        notes.append(f"left out {listed(varying)}, of which a sample has several values")

    def built(place: str, columns: list[tuple[str, Cells]]) -> Table:
        cells = name_columns(place, *zip(*columns, strict=True))
        return replace(
            table, place=place, cells=cells, line=lambda r: table.line(first[r]), notes=()
        )

    samples = built(table.place, own if long.view else own + views.pop(name))
    samples = replace(samples, notes=(*table.notes, *(f"{table.place}: {note}" for note in notes)))
    return samples, {
        v: built(f"{table.place}, view {shown(v)}", [key, *c]) for v, c in views.items()
    }


def _sample_columns(
    table: Table, long: LongColumns, samples: Array, reading: Reading
) -> tuple[list[tuple[str, Cells]], list[str]]:
    """The other columns that have one value for a sample, and the names of those with more."""
    constant, varying = [], []
    for name in table.names:
        if name in long or matches(name, reading.options.ignore):
            continue
        rows = constant_rows(table, name, samples)
        if rows is not None:
            constant.append((name, table[name].take(pa.array(rows, mask=rows < 0))))
        elif name == label_of(table, reading):
            raise DataError(
                f"{table.place}: the rows of one {shown(long.sample)} differ in {shown(name)}: "
                "mend them, or pass --long none if each row is a sample",
                code="ambiguous",
            )
        else:
            varying.append(name)
    return constant, varying


def _features(
    table: Table,
    long: LongColumns,
    codes: dict[str, Array],
    used: Array,
    view: str,
    reading: Reading,
) -> tuple[list[tuple[str, Cells]], int]:
    """One view's features as columns, and the number of values that no row gives."""
    first = first_rows(codes[long.feature], used)
    names = table.text(long.feature).take(first[first >= 0]).to_pylist()
    # A feature that the model has, and none of these samples, is empty like any other.
    spec, given = reading.spec(view), set(map(fold, (*names, *table.names)))
    known = (spec and spec.features) or ()
    names += [name for name in known if given.isdisjoint((fold(name), fold(f"{view}.{name}")))]
    samples = int(codes[long.sample].max()) + 1
    Allowance(reading.options.size_limit).spend(_CELL_BYTES * samples * len(names), table.place)
    rows, positions = np.full((len(names), samples), -1), np.cumsum(first >= 0) - 1
    rows[positions[codes[long.feature][used]], codes[long.sample][used]] = np.flatnonzero(used)
    values = table[long.value].combine_chunks().take(pa.array(rows.ravel(), mask=rows.ravel() < 0))
    columns = [(name, values.slice(p * samples, samples)) for p, name in enumerate(names)]
    return columns, int((rows < 0).sum())


def _distinct_codes(table: Table, keys: list[str]) -> dict[str, Array]:
    """Letter case counts only where two rows would otherwise give the same value."""
    for any_case in (True, False):
        codes = {name: value_codes(table, name, any_case) for name in keys}
        for name in (name for name in keys if (codes[name] < 0).any()):
            raise DataError(f"{table.at(int(codes[name].argmin()), name)}: the cell is empty")
        row = first_repeat(np.column_stack(list(codes.values())))
        if row is None:
            return codes
    cells = listed(table.text(name)[row].as_py() for name in keys)
    raise DataError(
        f"{table.at(row or 0)}: an earlier row is also for {cells}: keep one of them, name other "
        "columns with --long SAMPLE,FEATURE,VALUE,VIEW, or pass --long none to keep the rows",
        code="duplicate_id",
    )

"""Load the files of a folder, and find which of them holds the labels."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from viewfuse.data.columns import keys
from viewfuse.data.columns.roles import ID_NAMES, bare, is_id_like, label_candidates
from viewfuse.data.formats.detect import form_of, read_table
from viewfuse.data.formats.npz import load_npy
from viewfuse.data.layouts.arrays import table_of_array
from viewfuse.data.layouts.matrices import label_column
from viewfuse.data.limits import Allowance
from viewfuse.data.messages import listed, shown
from viewfuse.data.options import Reading, matches
from viewfuse.data.table import Table, column_of, name_columns
from viewfuse.errors import DataError
from viewfuse.inputs.batch import Array
from viewfuse.inputs.spelling import fold


def label_file(files: Mapping[str, Path], reading: Reading) -> str | None:
    """The name of the file that is called as a table of labels is."""
    asked = reading.options.label
    names = [name for name in files if not reading.spec(name)]
    found = [n for n in names if asked and fold(asked) in (fold(n), fold(files[n].name))]
    found = found or label_candidates(names) or [name for name in names if "label" in bare(name)]
    if len(found) > 1:
        raise DataError(
            f"{files[found[0]].parent}: {listed(files[name].name for name in found)} could each "
            "hold the labels: leave out all but one with --ignore",
            code="ambiguous",
        )
    return next(iter(found), None)


def load_members(
    files: Mapping[str, Path], labels: str | None, reading: Reading, allowance: Allowance
) -> tuple[dict[str, Table], dict[str, Array]]:
    """The tables and the arrays by name. An array of labels or ids becomes a table."""
    tables, arrays = {}, {}
    for name, path in files.items():
        if form_of(path) != "npy":
            tables[name] = read_table(path, reading, allowance, as_written=name == labels)
            if not len(tables[name]):
                raise DataError(f"{path} has no rows", code="no_rows")
            continue
        values = np.atleast_1d(load_npy(path))
        if not values.size:
            raise DataError(f"{path} has no rows", code="no_rows")
        if name == labels:
            cells = name_columns(
                str(path), ["label"], [column_of(label_column(values, str(path), 0)[0])]
            )
            tables[name] = Table(str(path), cells)
        elif bare(name) in ID_NAMES:
            table = table_of_array(values, str(path), path.parent)
            tables[name] = replace(table, cells=table.cells.select([0]).rename_columns(["id"]))
        else:
            arrays[name] = values
    if reading.options.header is None:
        headed = replace(reading, options=replace(reading.options, header=True))
        for name in _headed_by_numbers(tables, arrays, files):
            tables[name] = read_table(files[name], headed, allowance, as_written=name == labels)
    return tables, arrays


def _headed_by_numbers(
    tables: Mapping[str, Table], arrays: Mapping[str, Array], files: Mapping[str, Path]
) -> list[str]:
    """pandas heads a Series with 0, and two columns with 0,1. Only the others' rows can tell."""
    doubtful = [
        name
        for name, table in tables.items()
        if not table.named
        and form_of(files[name]) != "npy"
        and [table.text(column)[0].as_py() for column in table.names[:3]] in (["0"], ["0", "1"])
        and (len(table.names) == 1 or not keys.could_be_ids(table, "1"))
    ]
    sure = {len(table) for name, table in tables.items() if name not in doubtful}
    sure |= set(map(len, arrays.values()))
    if len(doubtful) > 1 and not sure:
        raise DataError(
            f"{tables[doubtful[0]].at(0, '1')}: the first row of every table may be a header or "
            "data: pass --header or --no-header",
            code="ambiguous",
        )
    return [name for name in doubtful if sure == {len(tables[name]) - 1}]


def label_in_tables(tables: Mapping[str, Table], reading: Reading) -> tuple[str, str] | None:
    """With no file of labels: the narrowest table that has their column, and that column."""
    asked = reading.options.label
    for name in sorted(tables, key=lambda name: len(tables[name].names)):
        table, spec = tables[name], reading.spec(name)
        own = [n for n in table.names if not (spec and matches(n, spec.features or ()))]
        column = keys.find_column(table, asked) if asked else keys.find_label(table, own)
        if column is not None:
            return name, column
    strangers = [name for name in tables if reading.views and not reading.spec(name)]
    if len(strangers) == 1 and len(strangers) + len(reading.views) == len(tables) and not asked:
        table = tables[strangers[0]]
        own = [n for n in table.names if not is_id_like(n) and n not in keys.index_columns(table)]
        return (strangers[0], own[-1]) if len(own) == 1 else None
    return None


def named_label_column(table: Table, name: str, reading: Reading) -> str | None:
    """The column that --label or its own name marks, in the table of labels called `name`."""
    asked = reading.options.label
    if asked and not re.fullmatch(rf"{re.escape(fold(name))}(\.\w+)*", fold(asked)):
        return keys.require_column(table, asked, "--label")
    return keys.find_column(table, name) or keys.find_label(table, table.names)


def with_label_column(table: Table, others: list[str]) -> tuple[Table, str]:
    """A table of labels whose column no name marks: the only other one, or one-hot ones."""
    if len(others) == 1:
        return table, others[0]
    texts = np.array([table.text(name).fill_null("").to_pylist() for name in others], dtype=str)
    hot = np.isin(np.char.lower(texts), ("1", "1.0", "true"))
    cold = np.isin(np.char.lower(texts), ("0", "0.0", "false", ""))
    if not others or not (hot | cold).all() or hot.sum(axis=0).max(initial=0) != 1:
        raise DataError(
            f"{table.place}: cannot tell which of the columns {listed(table.names)} holds the "
            "labels: choose one with --label",
            code="ambiguous",
        )
    labels = np.where(hot.any(axis=0), np.array(others)[hot.argmax(axis=0)], "")
    note = f"{table.place}: read one-hot columns as the labels {shown(others[0])} and so on"
    cells = table.cells.drop_columns(others).append_column("label", column_of(labels.tolist()))
    return replace(table, cells=cells, notes=(*table.notes, note)), "label"

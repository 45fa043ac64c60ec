"""Load the files of a folder, and find the labels, ids and split among their columns."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from viewfuse.data.columns import groups, roles
from viewfuse.data.columns.kinds import feature_name
from viewfuse.data.formats.detect import form_of, read_table
from viewfuse.data.formats.npz import load_npy
from viewfuse.data.layouts.arrays import label_column, table_of_array
from viewfuse.data.layouts.join import find_id_columns
from viewfuse.data.limits import Allowance
from viewfuse.data.messages import listed, shown
from viewfuse.data.names import (
    ID_NAMES,
    LABEL_NAMES,
    bare,
    is_group_like,
    is_id_like,
    label_candidates,
)
from viewfuse.data.options import Reading, matches
from viewfuse.data.splits import group_by_split
from viewfuse.data.table import Table, column_of, name_columns
from viewfuse.errors import DataError
from viewfuse.inputs.batch import Array
from viewfuse.inputs.spelling import fold


@dataclass(frozen=True)
class Members:
    """A folder's files or a workbook's sheets by name, and what their columns are for."""

    folder: Path
    places: dict[str, str]
    tables: dict[str, Table]
    arrays: dict[str, Array]
    label_table: str | None
    label: str | None = None
    labels_in_view: bool = False
    """Whether the table that has the labels is also a view."""
    ids: dict[str, str] = field(default_factory=dict)
    split: tuple[str, str] | None = None
    group: tuple[str, str] | None = None
    free: dict[str, list[str]] = field(default_factory=dict)
    """Each table's columns that have no role, and so may be features."""

    def labels_first(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=lambda name: name != self.label_table)


def find_labels(members: Members, reading: Reading) -> Members:
    """The column of labels, where --label or a name marks it."""
    name, label = members.label_table, None
    if name is None:
        name, label = _label_in_tables(members.tables, reading) or (None, None)
    elif reading.needs_labels:
        label = _named_label_column(members.tables[name], name, reading)
    if name is None and reading.needs_labels:
        raise DataError(
            f"{members.folder} has no labels: expected a table called labels, or a column called "
            "label; name another table or column with --label",
            code="no_labels",
        )
    return replace(members, label_table=name, label=label, labels_in_view=not members.label_table)


def find_roles(members: Members, reading: Reading) -> Members:
    """The ids and the split."""
    tables = {name: members.tables[name] for name in members.labels_first(members.tables)}
    free = {name: _free_columns(members, name, reading) for name in tables}
    ids, split = find_id_columns(tables, free, reading.options), None
    for name, table in tables.items():
        own = roles.find_split(table, free[name])
        split = split or ((name, own) if own else None)
        taken = {own, ids.get(name), roles.named_id(table.names)}
        free[name] = [column for column in free[name] if column not in taken]
    return replace(members, ids=ids, split=split, free=free)


def find_groups(members: Members, reading: Reading, notes: list[str]) -> Members:
    """The groups that --group names. Those and any that only look so are no features."""
    asked, found, free = reading.options.group, list[tuple[str, str]](), {}
    for name in members.labels_first(members.tables):
        table = members.tables[name]
        own = [c for c in members.free[name] if c not in roles.index_columns(table)]
        lone = len(own) == 1 and name != members.label_table
        named = own[0] if lone and _is_named(name, asked) else None
        # A number stands for a column of the labels' table alone.
        if asked and not named and (name == members.label_table or not asked.isdecimal()):
            named = roles.find_column(table, asked)
        found += [(name, named)] if named else []
        titles = {c: name if lone and is_group_like(name) else c for c in own if c != named}
        alike = [c for c in titles if groups.looks_like_groups(table, c, reading, titles[c])]
        for column in alike:
            left_out = [f"{table.place}: left out {shown(titles[column])}, which looks like groups"]
            notes += groups.unnamed_note(table.place, titles[column], reading) or left_out
        free[name] = [column for column in members.free[name] if column not in (named, *alike)]
    if asked and not found:
        if reading.needs_groups:
            raise DataError(
                f"{members.folder} has no column or table {shown(asked)} for --group: its tables "
                f"are {listed(members.places)}"
            )
        notes += groups.absent_note(members.folder, reading)
    return replace(members, group=next(iter(found), None), free=free)


def settle_labels(members: Members, reading: Reading) -> Members:
    """The column of labels, where no name marks it and only what is left over shows it."""
    name = members.label_table
    if name is None or members.label is not None or not reading.needs_labels:
        return members
    others = [c for c in members.free[name] if c not in roles.index_columns(members.tables[name])]
    table, label = _with_label_column(members.tables[name], others)
    return replace(members, tables=members.tables | {name: table}, label=label)


def _is_named(name: str, asked: str | None) -> bool:
    """Whether an option names a table, perhaps by its file's name or with the mark of a split."""
    stems = [] if asked is None else [asked, asked.partition(".")[0]]
    stems += [stem for own in group_by_split(stems[1:]).values() for stem in own]
    return fold(name) in map(fold, stems)


def _free_columns(members: Members, name: str, reading: Reading) -> list[str]:
    """A table's columns, but for those that are ignored or hold labels."""
    spec, label, ignore = reading.spec(name), members.label, reading.options.ignore
    features = {fold(feature) for feature in (spec and spec.features) or ()}
    leaks = set() if name == members.label_table and label is None else set(LABEL_NAMES[0])
    # A y beside the labels' y may be a coordinate; if it repeats them, that is found later.
    leaks |= {bare(label)} - {"y"} if label and not label.isdecimal() else set()
    return [
        column
        for column in members.tables[name].names
        if not (matches(column, ignore) or matches(f"{name}.{column}", ignore))
        and (name, column) != (members.label_table, label)
        and (bare(feature_name(name, column)) not in leaks or fold(column) in features)
    ]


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
    """The tables and the arrays by name. An array of labels, ids or groups becomes a table."""
    tables, arrays = {}, {}
    for name, path in files.items():
        if form_of(path) != "npy":
            keys = name == labels or _is_named(name, reading.options.group)
            tables[name] = read_table(path, reading, allowance, as_written=keys)
            if not len(tables[name]):
                raise DataError(f"{path} has no rows", code="no_rows")
            continue
        values = np.atleast_1d(load_npy(path))
        if not values.size:
            raise DataError(f"{path} has no rows", code="no_rows")
        if name == labels:
            column = column_of(label_column(values, str(path), 0)[0])
            tables[name] = Table(str(path), name_columns(str(path), ["label"], [column]))
        elif bare(name) in ID_NAMES:
            table = table_of_array(values, str(path), path.parent)
            tables[name] = replace(table, cells=table.cells.select([0]).rename_columns(["id"]))
        elif values.size == len(values) and (
            is_group_like(name) or _is_named(name, reading.options.group)
        ):
            tables[name] = table_of_array(values, str(path), path.parent)
        else:
            arrays[name] = values
    if reading.options.header is None:
        headed = reading.given(header=True)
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
        and (len(table.names) == 1 or not roles.could_be_ids(table, "1"))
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


def _label_in_tables(tables: Mapping[str, Table], reading: Reading) -> tuple[str, str] | None:
    """With no file of labels: the narrowest table that has their column, and that column."""
    asked = reading.options.label
    for name in sorted(tables, key=lambda name: len(tables[name].names)):
        table, spec = tables[name], reading.spec(name)
        own = [n for n in table.names if not (spec and matches(n, spec.features or ()))]
        column = roles.find_column(table, asked) if asked else roles.find_label(table, own)
        if column is not None:
            return name, column
    strangers = [name for name in tables if reading.views and not reading.spec(name)]
    if len(strangers) == 1 and len(strangers) + len(reading.views) == len(tables) and not asked:
        table = tables[strangers[0]]
        own = [n for n in table.names if not is_id_like(n) and n not in roles.index_columns(table)]
        return (strangers[0], own[-1]) if len(own) == 1 else None
    return None


def _named_label_column(table: Table, name: str, reading: Reading) -> str | None:
    """The column that --label or its own name marks, in the table of labels called `name`."""
    asked = reading.options.label
    if asked and not re.fullmatch(rf"{re.escape(fold(name))}(\.\w+)*", fold(asked)):
        return roles.require_column(table, asked, "--label")
    return roles.find_column(table, name) or roles.find_label(table, table.names)


def _with_label_column(table: Table, others: list[str]) -> tuple[Table, str]:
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

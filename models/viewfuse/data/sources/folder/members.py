"""Find the labels, ids, split and groups among the columns of a folder's tables."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from viewfuse.batch import Array
from viewfuse.data.apply.layout import ViewColumns
from viewfuse.data.infer import groups, roles
from viewfuse.data.join import find_id_columns
from viewfuse.data.matching import feature_name
from viewfuse.data.messages import listed, shown
from viewfuse.data.names import (
    LABEL_NAMES,
    bare,
    is_group_like,
    is_id_like,
)
from viewfuse.data.options import Reading, matches
from viewfuse.data.sources.folder.listing import NameLists
from viewfuse.data.splits import group_by_split
from viewfuse.data.table import Table, column_of
from viewfuse.errors import DataError
from viewfuse.schema.spelling import fold


@dataclass(frozen=True)
class Members:
    """A folder's files or a workbook's sheets by name, and what their columns are for."""

    folder: Path
    label_table: str | None = None
    places: dict[str, str] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)
    """Where a table has the name of an array, it holds the ids of the array's rows."""
    features: dict[str, tuple[str, ...]] = field(default_factory=dict)
    annotations: set[str] = field(default_factory=set)
    """The tables that describe the samples, as one of labels does, and are no views."""
    lists: NameLists = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """Each step adds what it decided."""
    label: str | None = None
    ids: dict[str, str] = field(default_factory=dict)
    split: tuple[str, str] | None = None
    group: tuple[str, str] | None = None
    time: tuple[str, ViewColumns] | None = None
    free: dict[str, list[str]] = field(default_factory=dict)
    """Each table's columns that have no role, and so may be features."""

    def add(self, name: str, table: Table) -> None:
        if name in self.places:
            raise DataError(
                f"{table.place} and {self.places[name]} are both called {shown(name)}: leave one "
                "out with --ignore",
                code="ambiguous",
            )
        self.places[name], self.tables[name] = table.place, table

    def remove(self, name: str) -> Table:
        del self.places[name]
        return self.tables.pop(name)

    def unindexed(self, name: str, features: Sequence[str] = ()) -> list[str]:
        """A table's free columns, but for a saved index that no pattern of `features` names."""
        indexes = roles.index_columns(self.tables[name], features)
        return [column for column in self.free[name] if column not in indexes]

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
        columns = [c for own in sorted(members.annotations) for c in members.tables[own].names]
        raise DataError(
            f"{members.folder} has no labels: expected a table called labels, or a column called "
            "label; name another table or column with --label"
            + (f", such as one of {listed(columns, 12)}" if columns else ""),
            code="no_labels",
        )
    return replace(members, label_table=name, label=label)


def find_roles(members: Members, reading: Reading) -> Members:
    """The ids, the split and the times."""
    tables = {name: members.tables[name] for name in members.labels_first(members.tables)}
    free = {name: _free_columns(members, name, reading) for name in tables}
    ids, split = find_id_columns(tables, free, reading.options), None
    for name, table in tables.items():
        own = roles.find_split(table, free[name])
        split = split or ((name, own) if own else None)
        taken = {own, ids.get(name), roles.named_id(table.names)}
        free[name] = [column for column in free[name] if column not in taken]
    time, asked = None, None if reading.views else reading.options.time
    if asked:
        name = next((n for n in tables if roles.find_column(tables[n], asked)), next(iter(tables)))
        column = roles.require_column(tables[name], asked, "--time")
        time = name, roles.plan_times(tables[name], column, reading.options)
        if time[1].columns[0].kind != "date" or name in members.annotations:
            free[name] = [own for own in free[name] if own != column]
    return replace(members, ids=ids, split=split, time=time, free=free)


def find_groups(members: Members, reading: Reading) -> Members:
    """The groups that --group names. Those, and a table that only looks so, are no features."""
    asked, found, free = reading.options.group, list[tuple[str, str]](), {}
    for name in members.labels_first(members.tables):
        table = members.tables[name]
        own = members.unindexed(name)
        lone = len(own) == 1 and name not in members.annotations
        named = own[0] if lone and is_named(name, asked) else None
        # A number stands for a column of the labels' table alone.
        if asked and not named and (name == members.label_table or not asked.isdecimal()):
            named = roles.find_column(table, asked)
        found += [(name, named)] if named else []
        aside = own if lone or name in members.annotations else ()
        titles = {c: name if lone and is_group_like(name) else c for c in aside if c != named}
        alike = [c for c in titles if groups.looks_like_groups(table, c, reading, titles[c])]
        for column in alike:
            members.notes.extend(groups.unnamed_note(table.place, titles[column], reading))
        free[name] = [column for column in members.free[name] if column not in (named, *alike)]
    if asked and not found:
        if reading.needs_groups:
            raise DataError(
                f"{members.folder} has no column or table {shown(asked)} for --group: its tables "
                f"are {listed(members.places)}"
            )
        members.notes.extend(groups.absent_note(members.folder, reading))
    return replace(members, group=next(iter(found), None), free=free)


def settle_labels(members: Members, reading: Reading) -> Members:
    """The column of labels, where no name marks it and only what is left over shows it."""
    name = members.label_table
    if name is None or members.label is not None or not reading.needs_labels:
        return members
    table, label = _with_label_column(members.tables[name], members.unindexed(name))
    return replace(members, tables=members.tables | {name: table}, label=label)


def is_named(name: str, asked: str | None) -> bool:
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


def _label_in_tables(tables: Mapping[str, Table], reading: Reading) -> tuple[str, str] | None:
    """With no file of labels: the narrowest table that has their column, and that column."""
    asked = reading.options.label
    for name in sorted(tables, key=lambda name: len(tables[name].names)):
        table, spec = tables[name], reading.spec(name)
        features = set(map(fold, (spec and spec.features) or ()))
        own = [n for n in table.names if fold(n) not in features]
        named = asked or reading.remembered("label", own)
        column = roles.find_column(table, named) if named else roles.find_label(table, own)
        if column is not None:
            return name, column
    strangers = [name for name in tables if reading.views and not reading.spec(name)]
    if len(strangers) == 1 and len(strangers) + len(reading.views) == len(tables) and not asked:
        table = tables[strangers[0]]
        indexes = roles.index_columns(table)
        own = [n for n in table.names if not is_id_like(n) and n not in indexes]
        return (strangers[0], own[-1]) if len(own) == 1 else None
    return None


def _named_label_column(table: Table, name: str, reading: Reading) -> str | None:
    """The column that --label or its own name marks, in the table of labels called `name`."""
    asked = reading.options.label
    if asked and not re.fullmatch(rf"{re.escape(fold(name))}(\.\w+)*", fold(asked)):
        return roles.require_column(table, asked, "--label")
    found = reading.remembered("label", table.names) or roles.find_column(table, name)
    return found or roles.find_label(table, table.names)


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

"""Join a folder's tables into a dataset, in the order of its labels."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from viewfuse.batch import Array
from viewfuse.data.apply.keys import Keys, read_labels, read_splits
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.data.join import Joined, join_rows
from viewfuse.data.labels import class_positions
from viewfuse.data.messages import counted, listed, shown
from viewfuse.data.names import ANSWER_FIELDS, bare, is_called_label
from viewfuse.data.options import Reading, matches
from viewfuse.data.sources.folder.members import (
    Members,
    find_groups,
    find_labels,
    find_roles,
    settle_labels,
)
from viewfuse.data.sources.folder.views import read_views
from viewfuse.data.splits import choose_splits
from viewfuse.data.table import Table
from viewfuse.errors import DataError
from viewfuse.schema.roles import ColumnRoles

_IDS = " id"  # No column has this name, since names are trimmed.


def read_members(members: Members, reading: Reading) -> Dataset:
    """Find what each column is for, read the views, line up the rows, and read their labels."""
    _drop_predictions(members)
    members = find_roles(find_labels(members, reading), reading)
    members = settle_labels(find_groups(members, reading), reading)
    views, used = read_views(members, reading)
    sources = {name for name, _ in views.values()}
    joined = _join(members, sources, reading)
    keep = _rows_with_views(members, joined, sources) & _rows_in_split(members, joined, reading)
    _note_labels(members, reading)
    keys, table = _joined_keys(members, joined, reading)

    def gather(_: Table, labelled: Array) -> dict[str, ViewData]:
        found = {}
        for view in list(views):
            name, values = views.pop(view)  # Each view's unordered copy is freed before the next.
            rows = joined.rows[name][keep][labelled]
            found[view] = _gather(values, rows)
            if absent := int((rows < 0).sum()):
                members.notes.append(f"view {shown(view)} is missing for {counted(absent, 'row')}")
        return found

    if keys.label:
        _check_label_copies(members, joined, table, keys.label, keep, reading)
    dataset = keys.read(table.keep(keep), reading.options, reading.problems, gather)
    columns = _account_for_columns(members, used, reading)
    return replace(dataset, notes=(*members.notes, *dataset.notes), columns=columns)


def _joined_keys(members: Members, joined: Joined, reading: Reading) -> tuple[Keys, Table]:
    """The key columns of all tables as one table, whose cells know the files that they are from."""
    lead, time = members.label_table, members.time
    origins = {"time": time and (time[0], time[1].used[0])}
    if reading.needs_labels and lead and members.label:
        origins |= {"label": (lead, members.label), "group": members.group}
    # A column with no header goes by the name of its file.
    found = {role: own for role, own in origins.items() if own}
    names = {
        r: column if members.tables[file].named else file for r, (file, column) in found.items()
    }
    by_name = {names[role]: own for role, own in found.items()}
    cells = {"": pa.nulls(len(next(iter(joined.rows.values()))))}
    cells |= {} if joined.ids is None else {_IDS: joined.ids}
    for name, (file, column) in by_name.items():
        rows = joined.rows[file]
        cells[name] = members.tables[file][column].take(pa.array(rows, mask=rows < 0))

    def locate(row: int, name: str | None) -> str:
        file, column = by_name[name or ""]
        holder = next(own for own in (file, *joined.rows) if joined.rows[own][row] >= 0)
        table, place = members.tables.get(holder), members.places[holder]
        if table is not None:
            place = table.at(joined.rows[holder][row], column if holder == file else None)
        return place + ("" if joined.ids is None else f" (id {shown(joined.ids[row].as_py())})")

    plan = time and replace(time[1], names=(names["time"],))
    keys = Keys(names.get("label"), _IDS if _IDS in cells else None, names.get("group"), plan)
    return keys, Table(str(members.folder), pa.table(cells), line=lambda row: row, locate=locate)


def _drop_predictions(members: Members) -> None:
    for name, table in list(members.tables.items()):
        if ANSWER_FIELDS.issubset(table.names):
            members.notes.append(f"left out {members.remove(name).place}, which holds predictions")


def _account_for_columns(
    members: Members, used: dict[str, list[str]], reading: Reading
) -> ColumnRoles:
    """Name in a note every column that has no role and is in no view."""
    lead, ignore, names = members.label_table, reading.options.ignore, list[str]()
    keys = {(lead, members.label), members.split, members.group, *members.ids.items()}
    keys |= {members.time and (members.time[0], members.time[1].used[0])}
    for name, table in members.tables.items():
        taken = set(used.get(name, ()))
        left = [c for c in table.names if c not in taken and (name, c) not in keys]
        names += table.names if table.named else []
        left = [c for c in left if not (matches(c, ignore) or matches(f"{name}.{c}", ignore))]
        if name in members.annotations:
            quiet = not reading.needs_labels  # Rows to predict for may well keep their labels.
        else:
            quiet = name not in used and bool(members.free[name])  # It has a note as a whole.
        if left and not quiet:
            note = f"{table.place}: left out {counted(len(left), 'column')}: {listed(left)}"
            members.notes.append(note)
    named = {name for name, table in members.tables.items() if table.named}
    label = members.label if lead in named else None
    id_ = next((members.ids[n] for n in members.labels_first(members.ids) if n in named), None)
    group = members.group and (members.group[1 if members.group[0] in named else 0])
    time = members.time and members.time[1].used[0]
    # A name that one table leaves out and another has as a feature stands for the feature.
    known = {label, id_, group, *(column for columns in used.values() for column in columns)}
    others = tuple(column for column in dict.fromkeys(names) if column not in known)
    return ColumnRoles(label=label, id=id_, group=group, time=time, unused=others)


def _join(members: Members, sources: set[str], reading: Reading) -> Joined:
    tables, lead = members.tables, members.label_table
    used = sources | {lead, members.group and members.group[0], *members.annotations}
    used |= {name for name in tables if not members.free[name]}
    filled = {
        n: tables[n].filled_rows() if n in tables else np.ones(len(members.arrays[n]), bool)
        for n in members.labels_first(name for name in members.places if name in used)
    }
    ids = {} if reading.options.id == "none" else members.ids
    joined = join_rows(tables, ids, filled, members.places, lead is not None)
    members.notes.extend([note for table in tables.values() for note in table.notes] + joined.notes)
    return joined


def _rows_with_views(members: Members, joined: Joined, sources: set[str]) -> Array:
    seen = np.any([joined.rows[name] >= 0 for name in sources], axis=0)
    if joined.ids is not None and not seen.all():
        lost = joined.ids.filter(~seen).to_pylist()
        members.notes.append(
            f"left out {counted(len(lost), 'id')} that no view has: {listed(lost, 3)}"
        )
    return seen


def _rows_in_split(members: Members, joined: Joined, reading: Reading) -> Array:
    marks = np.array([""])
    if members.split is not None:
        name, column = members.split
        filled = members.tables[name].filled_rows()
        marks = np.full(len(filled) + 1, "", dtype=object)
        marks[:-1][filled] = read_splits(members.tables[name].keep(filled), column)
        marks = marks[joined.rows[name]]
    splits, chosen = choose_splits(set(marks), reading, members.folder)
    members.notes.extend(chosen)
    # A row that the table lacks is in no part: it stays, to be reported as unlabelled.
    return np.isin(marks, [*splits, ""])


def _note_labels(members: Members, reading: Reading) -> None:
    """A table called labels leaves no doubt, unless it has other columns."""
    lead, label = members.label_table, members.label
    if lead and label and reading.needs_labels and not reading.options.label:
        table = members.tables[lead]
        others = set(members.unindexed(lead)) - {label}
        if not (is_called_label(label) or (is_called_label(lead) and not others)):
            note = f"took the labels from {table.place}, column {shown(label)} (see --label)"
            members.notes.append(note)


def _check_label_copies(
    members: Members, joined: Joined, keys: Table, column: str, keep: Array, reading: Reading
) -> None:
    """A view's own column of labels is no feature, and shows whether rows are lined up."""
    lead, label = members.label_table or "", bare(members.label or "")
    for name, table in members.tables.items():
        copy = next((c for c in table.names if bare(c) == label and table.named), None)
        if name == lead or name not in joined.rows or copy is None or copy in members.free[name]:
            continue
        labels, labelled, _ = read_labels(keys, column, reading.options)
        own, has, _ = read_labels(table, copy, reading.options)
        rows, classes = joined.rows[name], np.unique(labels[labelled]).tolist()
        theirs = class_positions(own[rows], classes)
        both = keep & labelled & (rows >= 0) & has[rows]
        wrong = both & (theirs != class_positions(labels, classes))
        if wrong.any() and (theirs >= 0).any():
            row = int(wrong.argmax())
            raise DataError(
                f"{table.at(rows[row], copy)}: the label is {shown(own[rows[row]])}, and "
                f"{members.places[lead]} has {shown(labels[row])}: if the tables are in different "
                "orders, join them with --id"
            )


def _gather(view: ViewData, rows: Array) -> ViewData:
    """The rows in the joined order, with -1 as a missing view."""
    if np.array_equal(rows, np.arange(len(view.values))):
        return view
    values = view.values[rows]
    if (rows < 0).any():
        if view.kind == "vector":
            values = values.astype(np.result_type(values.dtype, np.float32), copy=False)
        elif values.ndim > 1:
            values = np.fromiter(values, dtype=object, count=len(values))
        values[rows < 0] = np.nan if view.kind == "vector" else None
    return replace(view, values=values)

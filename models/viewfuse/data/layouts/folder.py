"""A folder with one table per view, and a table of labels."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from viewfuse.data.columns import groups, roles
from viewfuse.data.columns.kinds import feature_name, plan_for_model, plan_views
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.data.labels import class_positions
from viewfuse.data.layouts.arrays import views_of_array
from viewfuse.data.layouts.join import Joined, join_rows
from viewfuse.data.layouts.members import (
    Members,
    find_groups,
    find_labels,
    find_roles,
    label_file,
    load_members,
    settle_labels,
)
from viewfuse.data.layouts.stacking import are_parts, stacked_note
from viewfuse.data.layouts.wide import read_wide
from viewfuse.data.limits import Allowance
from viewfuse.data.matching import match_names, match_views, refuse_unknown_views, select_views
from viewfuse.data.messages import counted, listed, shown, unlabelled
from viewfuse.data.names import ID_NAMES, bare, is_called_label
from viewfuse.data.options import Reading
from viewfuse.data.splits import choose_splits
from viewfuse.data.table import Table
from viewfuse.errors import DataError
from viewfuse.inputs.batch import Array


def read_folder(
    folder: Path, files: Mapping[str, Path], reading: Reading, allowance: Allowance
) -> Dataset:
    lead = label_file(files, reading)
    tables, arrays = load_members(files, lead, reading, allowance)
    each = list(tables.values())
    plain = lead is None and not arrays and len(each) > 1
    if plain and are_parts(
        [*tables], lambda p: each[p].names, lambda p, n: each[p].text(n), reading
    ):
        dataset = Dataset.join([read_wide(table, reading) for table in each])
        return replace(dataset, notes=(stacked_note(folder, len(each)), *dataset.notes))
    places = {name: tables[name].place if name in tables else str(files[name]) for name in files}
    return _read(Members(folder, places, tables, arrays, lead), reading, [])


def join_sheets(book: Path, tables: dict[str, Table], reading: Reading) -> Dataset:
    """A workbook's sheets, as if each were a file in a folder."""
    lead = label_file({name: book / name for name in tables}, reading)
    members = Members(book, {name: table.place for name, table in tables.items()}, tables, {}, lead)
    note = f"{book}: joined the sheets {listed(tables)} (--sheet reads one alone)"
    return _read(members, reading, [note])


def _read(members: Members, reading: Reading, notes: list[str]) -> Dataset:
    """Each step adds what it decided to `notes`."""
    members = _without_predictions(members, notes)
    members = find_roles(find_labels(members, reading), reading)
    members = settle_labels(find_groups(members, reading, notes), reading)
    views = _read_views(members, reading, notes)
    sources = {name for name, _ in views.values()}
    joined = _join(members, sources, reading, notes)
    keep = _rows_with_views(joined, sources, notes) & _rows_in_split(
        members, joined, reading, notes
    )
    labels, keep = _read_labels(members, joined, keep, reading, notes)
    found = {}
    for view in list(views):
        name, values = views.pop(view)  # Each view's unordered copy is freed before the next.
        rows = joined.rows[name][keep]
        found[view] = _gather(values, rows)
        if absent := int((rows < 0).sum()):
            notes.append(f"view {shown(view)} is missing for {counted(absent, 'row')}")
    ids = None if joined.ids is None else roles.ids_of(joined.ids)[keep]
    own = _read_groups(members, joined, keep, reading, notes)
    return Dataset(found, labels, ids, tuple(notes), own)


def _without_predictions(members: Members, notes: list[str]) -> Members:
    found = [n for n, t in members.tables.items() if {"ood_score", "prediction_set"} <= {*t.names}]
    notes += [f"left out {members.places[name]}, which holds predictions" for name in found]
    places = {name: place for name, place in members.places.items() if name not in found}
    tables = {name: table for name, table in members.tables.items() if name not in found}
    return replace(members, places=places, tables=tables)


def _read_views(
    members: Members, reading: Reading, notes: list[str]
) -> dict[str, tuple[str, ViewData]]:
    """Each view's file and rows."""
    folder, options, specs, columns = members.folder, reading.options, reading.views, {}
    for name, table in members.tables.items():
        if (name != members.label_table or members.labels_in_view) and bare(name) not in ID_NAMES:
            indexes = roles.index_columns(table, options.numeric)
            columns[name] = [column for column in members.free[name] if column not in indexes]
    names = [name for name in members.places if name in members.arrays or columns.get(name)]
    views: dict[str, tuple[str, ViewData]] = {}
    for view, name in select_views(names, options, folder).items():
        if name in members.arrays:
            found = views_of_array(
                view, members.arrays[name], members.places[name], reading, folder
            )
        else:
            found = _table_views(view, members.tables[name], columns[name], reading, notes)
        views |= {own: (name, values) for own, values in found.items()}
    if specs:
        known = match_views(list(views), specs)
        extra = [name for name in names if not any(views[v][0] == name for v in known)]
        if len(known) < len(specs) and not options.view:
            strangers = [name for name in extra if name != members.label_table]
            refuse_unknown_views(strangers, {}, specs, str(folder))
        notes += [f"left out {listed(extra)}: the model has no such view"] if extra else []
        views = {own: views[view] for view, own in known.items()}
    if not views:
        raise DataError(f"{folder} has no table of features", code="no_views")
    return views


def _table_views(
    view: str, table: Table, columns: list[str], reading: Reading, notes: list[str]
) -> dict[str, ViewData]:
    plans = {} if reading.views else plan_views(view, columns, table, reading)
    # Text and images beside other columns were trained as views of their own.
    specs = [spec for spec in reading.views if feature_name(view, spec.name) != spec.name]
    found = match_names([feature_name(view, spec.name) for spec in specs], columns)
    for spec, position in zip(specs, found, strict=True):
        if position is not None:
            plans[spec.name] = plan_for_model(spec, [columns[position]], table)
    rest = [column for position, column in enumerate(columns) if position not in found]
    whole = reading.spec(view)
    if whole is not None and rest:
        plans[whole.name] = plan_for_model(whole, rest, table)
        if unused := sorted(set(rest) - set(plans[whole.name].columns)):
            notes.append(f"{table.place}: left out the columns {listed(unused)}")
    views = {name: plan.read(table, reading.options) for name, plan in plans.items()}
    for name in () if reading.views else plans:
        notes += plans[name].check(views[name], table, reading.options)
    return views


def _join(members: Members, sources: set[str], reading: Reading, notes: list[str]) -> Joined:
    tables, lead = members.tables, members.label_table
    used = sources | {lead, members.group and members.group[0]}
    used |= {name for name in tables if not members.free[name]}
    filled = {
        n: tables[n].filled_rows() if n in tables else np.ones(len(members.arrays[n]), bool)
        for n in members.labels_first(name for name in members.places if name in used)
    }
    ids = {} if reading.options.id == "none" else members.ids
    joined = join_rows(tables, ids, filled, members.places, lead is not None)
    notes += [note for table in tables.values() for note in table.notes] + joined.notes
    return joined


def _rows_with_views(joined: Joined, sources: set[str], notes: list[str]) -> Array:
    seen = np.any([joined.rows[name] >= 0 for name in sources], axis=0)
    if joined.ids is not None and not seen.all():
        lost = joined.ids.filter(~seen).to_pylist()
        notes.append(f"left out {counted(len(lost), 'id')} that no view has: {listed(lost, 3)}")
    return seen


def _rows_in_split(members: Members, joined: Joined, reading: Reading, notes: list[str]) -> Array:
    marks = np.array([""])
    if members.split is not None:
        name, column = members.split
        filled = members.tables[name].filled_rows()
        marks = np.full(len(filled) + 1, "", dtype=object)
        marks[:-1][filled] = roles.read_splits(members.tables[name].keep(filled), column)
        marks = marks[joined.rows[name]]
    splits, chosen = choose_splits(set(marks), reading, members.folder)
    notes += chosen
    # A row that the table lacks is in no part: it stays, to be reported as unlabelled.
    return np.isin(marks, [*splits, ""])


def _read_labels(
    members: Members, joined: Joined, keep: Array, reading: Reading, notes: list[str]
) -> tuple[Array | None, Array]:
    """The labels of the rows that are kept, and which those are now."""
    lead, label, options = members.label_table, members.label, reading.options
    if lead is None or label is None or not reading.needs_labels:
        return None, keep
    table, rows = members.tables[lead], joined.rows[lead]
    labels, has, merged = roles.read_labels(table, label, options)
    labels, has = labels[rows], has[rows] & (rows >= 0)
    notes += merged
    # A table called labels leaves no doubt, unless it has other columns.
    others = set(members.free[lead]) - {label, *roles.index_columns(table)}
    if not (is_called_label(label) or (is_called_label(lead) and not others) or options.label):
        notes.append(f"took the labels from {table.place}, column {shown(label)} (see --label)")
    if (keep & ~has).any():
        row = int((keep & ~has).argmax())
        name = next(name for name, own in joined.rows.items() if own[row] >= 0)
        first = members.tables[name].at(joined.rows[name][row]) if name in members.tables else name
        if name == lead:
            first = roles.unlabelled_place(table, rows[row], label)
        first += "" if joined.ids is None else f" (id {shown(joined.ids[row].as_py())})"
        notes += unlabelled(int((keep & ~has).sum()), first, options.drop_unlabelled)
    notes += _check_label_copies(members, joined, labels, keep & has, reading)
    return labels[keep & has], keep & has


def _read_groups(
    members: Members, joined: Joined, keep: Array, reading: Reading, notes: list[str]
) -> Array | None:
    if members.group is None or not reading.needs_labels:
        return None
    name, column = members.group
    own, _ = groups.read_groups(members.tables[name], column, reading.options)
    own = np.append(own, "")[joined.rows[name][keep]]
    notes += groups.empty_note(own, column if members.tables[name].named else name)
    return own


def _check_label_copies(
    members: Members, joined: Joined, labels: Array, keep: Array, reading: Reading
) -> Iterator[str]:
    """A view's own column of labels is no feature, and shows whether rows are lined up."""
    lead, label = members.label_table or "", bare(members.label or "")
    for name, table in members.tables.items():
        copy = next((c for c in table.names if bare(c) == label and table.named), None)
        if name == lead or name not in joined.rows or copy is None or copy in members.free[name]:
            continue
        own, has, _ = roles.read_labels(table, copy, reading.options)
        rows, classes = joined.rows[name], np.unique(labels[keep]).tolist()
        theirs = class_positions(own[rows], classes)
        wrong = keep & (rows >= 0) & has[rows] & (theirs != class_positions(labels, classes))
        if wrong.any() and (theirs >= 0).any():
            row = int(wrong.argmax())
            raise DataError(
                f"{table.at(rows[row], copy)}: the label is {shown(own[rows[row]])}, and "
                f"{members.places[lead]} has {shown(labels[row])}: if the tables are in different "
                "orders, join them with --id"
            )
        yield f"{table.place}: left out the column {shown(copy)} of labels"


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

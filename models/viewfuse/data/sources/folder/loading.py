"""Load a folder's files as tables and arrays, each with a row for every sample."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from viewfuse.batch import Array
from viewfuse.data.infer import roles
from viewfuse.data.limits import Allowance
from viewfuse.data.messages import listed, shown
from viewfuse.data.names import ID_NAMES, bare, distinct_names, is_group_like, label_candidates
from viewfuse.data.options import Reading, matches
from viewfuse.data.read.detect import form_of, read_table
from viewfuse.data.read.npz import load_npy
from viewfuse.data.reshape.long import find_long
from viewfuse.data.reshape.orientation import key_columns, upright
from viewfuse.data.reshape.pivot import pivot
from viewfuse.data.reshape.steps import gather_steps, steps_column
from viewfuse.data.sources.arrays import dense, label_column, table_of_array
from viewfuse.data.sources.folder.listing import NameLists
from viewfuse.data.sources.folder.members import Members, is_named
from viewfuse.data.table import Table, column_of, name_columns
from viewfuse.errors import DataError
from viewfuse.schema.spelling import fold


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
    folder: Path,
    files: Mapping[str, Path],
    lists: NameLists,
    reading: Reading,
    allowance: Allowance,
) -> Members:
    lead = label_file(files, reading)
    members = Members(folder, lead, annotations={lead} if lead else set(), lists=lists)

    def load(name: str, own: Reading) -> Table:
        keys = name == lead or bare(name) in ID_NAMES or is_named(name, reading.options.group)
        own = own.given(transpose=None) if keys or is_group_like(name) else own
        table = read_table(files[name], own, allowance, as_written=keys)
        if not len(table):
            raise DataError(f"{files[name]} has no rows", code="no_rows")
        return table

    for name, path in files.items():
        if form_of(path) == "npy":
            _add_array(members, name, path, reading)
        elif form_of(path) == "annotated":
            _add_annotated(members, name, path, reading, allowance)
        else:
            members.add(name, load(name, reading))
    if reading.options.header is None and not reading.options.transpose:
        for name in _headed_by_numbers(members.tables, members.arrays, files):
            members.tables[name] = load(name, reading.given(header=True))
    return members


def by_sample(members: Members, reading: Reading) -> None:
    """Reshape the long tables, those of time steps, and those that have their features in rows."""
    ids = []
    if members.label_table is not None:
        table = members.tables[members.label_table]
        ids = [table.text(name) for name in key_columns(table, reading)]
    for name, table in list(members.tables.items()):
        if name in members.annotations or name in members.arrays:
            continue
        long = find_long(table, reading)
        if long is None and (steps := steps_column(table, reading)):
            members.tables[name] = gather_steps(table, steps, reading, name)
            continue
        if long is None:
            members.tables[name] = upright(table, ids, reading)
            continue
        members.tables[name], views = pivot(table, long, reading, name)
        if views:
            add_views(members, f"{name} samples", members.remove(name), views)


def add_views(members: Members, name: str, samples: Table, views: Mapping[str, Table]) -> None:
    """The views that one file holds, and its table of what is known of their samples."""
    members.add(name, samples)
    members.annotations.add(name)
    for view, table in views.items():
        members.add(view, table)


def _add_array(members: Members, name: str, path: Path, reading: Reading) -> None:
    """An array of labels, ids or groups becomes a table."""
    values, place = np.atleast_1d(load_npy(path)), str(path)
    if not values.size:
        raise DataError(f"{path} has no rows", code="no_rows")
    grouping = is_group_like(name) or is_named(name, reading.options.group)
    if name == members.label_table:
        column = column_of(label_column(values, place, 0)[0])
        members.add(name, Table(place, name_columns(place, ["label"], [column])))
    elif bare(name) in ID_NAMES:
        table = table_of_array(values, place, path.parent)
        members.add(name, replace(table, cells=table.cells.select([0]).rename_columns(["id"])))
    elif grouping and values.size == len(values):
        members.add(name, table_of_array(values, place, path.parent))
    else:
        turn = reading.options.transpose and values.ndim == 2
        members.places[name], members.arrays[name] = place, values.T if turn else values


def _add_annotated(
    members: Members, name: str, path: Path, reading: Reading, allowance: Allowance
) -> None:
    """Each modality's X is a view. A layer or an embedding is one if --view or the model asks."""
    from viewfuse.data.read.annotated import load_annotated

    if reading.options.transpose:
        raise DataError(f"{path} has its samples in rows by its format: leave out --transpose")
    samples, modalities = load_annotated(path, allowance)
    asked = [pattern for own in reading.options.view_patterns.values() for pattern in own]
    views, unread = {}, []
    for own, modality in modalities.items():
        prefix = f"{own}." if own else ""
        matrices = {prefix + key: found for key, found in modality.others.items()}
        unread += [key for key in matrices if not (matches(key, asked) or reading.spec(key))]
        matrices[own or name] = (modality.matrix, modality.features)
        for view, (matrix, features) in matrices.items():
            if (
                matrix is not None
                and view not in unread
                and not matches(view, reading.options.ignore)
            ):
                views[view] = modality.ids
                members.arrays[view] = dense(matrix, allowance, f"{path}, {shown(view)}")
                members.features.update({view: distinct_names(features)} if features else {})
    members.notes.extend([f"{path}: left out {listed(unread)} (see --view)"] if unread else [])
    add_views(members, f"{name} obs", samples, views)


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

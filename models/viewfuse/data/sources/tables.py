"""Choose the layout of a file's or a folder's tables. Each ends as wide, or as tables to join."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from viewfuse.data.dataset import Dataset
from viewfuse.data.infer.kinds import gathers_steps
from viewfuse.data.infer.roles import require_column
from viewfuse.data.limits import Allowance
from viewfuse.data.messages import listed
from viewfuse.data.options import Reading
from viewfuse.data.read.detect import form_of, read_table
from viewfuse.data.reshape.long import find_long
from viewfuse.data.reshape.orientation import upright
from viewfuse.data.reshape.pivot import pivot
from viewfuse.data.reshape.steps import gather_steps, steps_column
from viewfuse.data.sources.folder.assembly import read_members
from viewfuse.data.sources.folder.listing import NameLists
from viewfuse.data.sources.folder.loading import add_views, by_sample, label_file, load_members
from viewfuse.data.sources.folder.members import Members
from viewfuse.data.sources.stacking import are_parts, refuse_long_parts, stacked_note
from viewfuse.data.sources.wide import read_wide
from viewfuse.data.table import Table


def read_file(path: Path, reading: Reading, allowance: Allowance) -> Dataset:
    if form_of(path) != "workbook":
        return _read_one(read_table(path, reading, allowance), path, reading)
    from viewfuse.data.read.excel import read_sheets

    sheets = read_sheets(path, reading, allowance)
    if not isinstance(sheets, dict):
        return _read_one(sheets, path, reading)
    lead = label_file({name: path / name for name in sheets}, reading)
    members = Members(path, lead, annotations={lead} if lead else set())
    members.notes.append(f"{path}: joined the sheets {listed(sheets)} (--sheet reads one alone)")
    for name, table in sheets.items():
        members.add(name, table)
    by_sample(members, reading)
    return read_members(members, reading)


def read_files(
    folder: Path,
    files: Mapping[str, Path],
    lists: NameLists,
    reading: Reading,
    allowance: Allowance,
) -> Dataset:
    """The parts of one table, or a table for each view."""
    members = load_members(folder, files, lists, reading, allowance)
    each = list(members.tables.values())
    plain = not members.annotations and not members.arrays and len(each) > 1
    if plain and are_parts(
        [*files], lambda p: each[p].names, lambda p, n: each[p].text(n), reading
    ):
        if find_long(each[0], reading):
            refuse_long_parts(folder)
        if steps := steps_column(each[0], reading):
            dataset = _read_recordings(_stacked(folder, each), steps, reading)
        else:
            dataset = Dataset.join([read_wide(table, reading) for table in each])
        return replace(dataset, notes=(stacked_note(folder, len(each)), *dataset.notes))
    by_sample(members, reading)
    return read_members(members, reading)


def _read_recordings(table: Table, steps: str, reading: Reading) -> Dataset:
    recordings = gather_steps(table, steps, reading)
    return read_wide(recordings, reading.given(id=reading.options.id or recordings.names[0]))


def _stacked(folder: Path, parts: list[Table]) -> Table:
    """One table, since a recording may go on in the next part."""
    columns, starts = {}, np.cumsum([0, *map(len, parts)])
    for name in (name for name in parts[0].names if all(name in part.names for part in parts)):
        alike = len({part[name].type for part in parts}) == 1
        cells = [part[name].combine_chunks() if alike else part.text(name) for part in parts]
        columns[name] = pa.chunked_array(cells)

    def locate(row: int, name: str | None) -> str:
        part = int(starts.searchsorted(row, "right")) - 1
        return parts[part].at(row - starts[part], name)

    return replace(parts[0], place=str(folder), cells=pa.table(columns), line=int, locate=locate)


def _read_one(table: Table, path: Path, reading: Reading) -> Dataset:
    for name in reading.options.long_columns:
        require_column(table, name, "--long")
    if gathers_steps(reading.options):
        require_column(table, str(reading.options.steps), "--steps")
    long = find_long(table, reading)
    if long is None and (steps := steps_column(table, reading)):
        return _read_recordings(table, steps, reading)
    if long is None:
        return read_wide(upright(table, [], reading), reading)
    samples, views = pivot(table, long, reading)
    if not views:
        return read_wide(samples, reading)
    members = Members(path)
    add_views(members, "the samples", samples, views)
    return read_members(members, reading)

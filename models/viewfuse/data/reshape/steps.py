"""Turn a table with a row for each time step into one with a row for each recording."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from viewfuse.batch import Array
from viewfuse.data.apply.cells import read_column
from viewfuse.data.apply.keys import read_times
from viewfuse.data.infer import roles
from viewfuse.data.infer.kinds import infer_kind
from viewfuse.data.infer.steps import find_recordings, label_of, refuse_steps
from viewfuse.data.limits import Allowance
from viewfuse.data.messages import counted, listed, option, shown
from viewfuse.data.options import Reading, matches
from viewfuse.data.reshape.long import constant_rows, first_rows, value_codes
from viewfuse.data.table import Cells, Table
from viewfuse.errors import DataError
from viewfuse.schema.columns.base import Notation
from viewfuse.schema.columns.number import Number
from viewfuse.schema.views.base import ViewSpec
from viewfuse.schema.views.recording import Recording

_EVEN_SHARE = 0.75


def steps_column(table: Table, reading: Reading) -> str | None:
    """The column that --steps, or the model, names. Training asks if it may have been left out."""
    asked = reading.options.steps
    if asked is None and not reading.views:
        refuse_steps(table, reading)
    name = asked or reading.learnt.steps
    return None if name in (None, "none") else roles.find_column(table, str(name))


def gather_steps(table: Table, steps: str, reading: Reading, view: str = "") -> Table:
    """Numbers that vary within a recording become its channels, each a list in one cell.

    The first column tells the recordings apart. `view` is the table's name, if that names a view.
    """
    table, options = table.keep(table.filled_rows()), reading.options
    key = find_recordings(table, steps, reading)
    if key is None:
        names = pa.repeat(Path(table.place).stem, len(table))
        key, table = "id", replace(table, cells=table.cells.append_column("id", names))
    codes = value_codes(table, key, any_case=False)
    if (codes < 0).any():
        raise DataError(f"{table.at(int(codes.argmin()), key)}: the cell is empty")
    plan = roles.plan_times(table, steps, options, "--steps")
    times = read_times(table, plan, options, reading.problems, "--steps")
    places, ends = _places(table, key, steps, codes, times)
    first = first_rows(codes, np.ones(len(table), bool))
    if len(first) == len(table) > 1:
        raise DataError(
            f"{table.place}: every {shown(key)} has one step: name the column that tells the "
            "recordings apart with --id",
            code="ambiguous",
        )
    allowance, skipped = Allowance(options.size_limit), roles.index_columns(table)
    columns, left, lengths = {key: table[key].take(first)}, [], np.diff(ends)
    for name in (n for n in table.names if n not in (key, steps, *skipped)):
        spec = _view_of(name, view, reading)
        rows = None if isinstance(spec, Recording) else constant_rows(table, name, codes)
        if rows is not None:
            columns[name] = table[name].take(pa.array(rows, mask=rows < 0))
        elif not isinstance(spec, Recording) and (spec or _has_role(table, name, reading)):
            raise DataError(
                f"{table.place}: the rows of one {shown(key)} differ in {shown(name)}: give each "
                "recording an id of its own, and name that column with --id",
                code="ambiguous",
            )
        elif matches(name, options.ignore):
            continue
        elif (values := _channel(table, name, codes, times, spec, reading)) is None:
            left.append(name)
        else:
            allowance.spend(8 * int(ends[-1]), table.place)
            columns[name] = _as_lists(values, places, ends)
    notes = [
        f"read {counted(len(first), 'recording')} of {lengths.min():,} to {lengths.max():,} steps, "
        f"one for each {shown(key)}"
    ]
    if absent := int(ends[-1]) - len(table):
        notes.append(f"{shown(steps)} skips {counted(absent, 'step')}: those samples are missing")
    if left:
        advice = f" ({option('--numeric', left[0])} keeps a clock)" * (not reading.views)
        notes.append(
            f"left out {listed(left)}: it varies in a recording, and is no channel{advice}"
        )
    return replace(
        table,
        cells=pa.table(columns),
        line=lambda row: table.line(int(first[row])),
        notes=(*table.notes, *(f"{table.place}: {note}" for note in notes)),
    )


def _places(table: Table, key: str, steps: str, codes: Array, times: Array) -> tuple[Array, Array]:
    """Each row's place among all the samples, and where each recording starts and the last ends.

    A recording's interval is the median of its own. If most are like it, a longer one leaves room
    for lost samples. Uneven times, as of samples that arrive in bursts, give only the order.
    """
    order = np.lexsort((times, codes))
    starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
    strides = np.ones(len(order))
    for start, stop in zip(starts, [*starts[1:], len(order)], strict=True):
        intervals = np.diff(times[order[start:stop]])
        if len(intervals) and not intervals.all():
            row = order[start + 1 + intervals.argmin()]
            raise DataError(
                f"{table.at(row, steps)}: an earlier row of this {shown(key)} has the same step: "
                "keep one of them, or name the column that tells recordings apart with --id",
                code="duplicate_id",
            )
        if len(intervals):
            ratios = intervals / np.quantile(intervals, 0.5, method="lower")
            if (np.abs(ratios - 1) < 0.25).mean() >= _EVEN_SHARE:
                strides[start + 1 : stop] = np.floor(ratios + 0.25).clip(1, 2**31)
    places = np.empty(len(order), dtype=np.int64)
    places[order] = strides.cumsum() - 1
    return places, np.append(places[order[starts]], places.max() + 1)


def _view_of(name: str, view: str, reading: Reading) -> ViewSpec | None:
    index = reading.index
    place = index.find(f"{view}.{name}") if view else None
    place = place or index.find(name)
    return index.views[place[0]] if isinstance(place, tuple) else None


def _has_role(table: Table, name: str, reading: Reading) -> bool:
    return name == label_of(table, reading) or matches(name, [reading.options.group or ""])


def _channel(
    table: Table, name: str, codes: Array, times: Array, spec: ViewSpec | None, reading: Reading
) -> Array | None:
    """None for words, and for a second clock, which would tell when a recording was made."""
    options = reading.options
    kind = Number() if spec else None if reading.views else _kind(table, name, reading)
    if not isinstance(kind, Number):
        return None
    values = np.asarray(read_column(table, name, kind, Notation(options.missing), None, options))
    order = np.lexsort((times, codes))
    meant = spec or matches(name, options.numeric)
    rises = np.diff(values[order])[np.diff(codes[order]) == 0] > 0
    return values if meant or not rises.all() else None


def _kind(table: Table, name: str, reading: Reading) -> object:
    try:
        return infer_kind(table, name, reading.options)
    except DataError:  # Whatever its doubtful words are, they are no channel.
        return None


def _as_lists(values: Array, places: Array, ends: Array) -> Cells:
    samples = np.full(ends[-1], np.nan)
    samples[places] = values
    channels = pa.LargeListArray.from_arrays(ends, samples)
    return pa.LargeListArray.from_arrays(np.arange(len(ends)), channels)

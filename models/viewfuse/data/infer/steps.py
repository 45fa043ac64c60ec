"""Recognise a table whose rows are the time steps of recordings.

Learnt row by row, each instant would be judged by a model that has met the next one.
"""

from contextlib import suppress

import numpy as np

from viewfuse.batch import Array
from viewfuse.data.infer import roles
from viewfuse.data.infer.kinds import is_timed
from viewfuse.data.messages import Problems, listed, option, shown
from viewfuse.data.names import is_id_like
from viewfuse.data.options import Reading, matches
from viewfuse.data.reshape.long import constant_rows, first_repeat, value_codes
from viewfuse.data.table import Table, is_number
from viewfuse.errors import DataError

FEWEST_STEPS = 8
"""With fewer rows to an id, they are more likely visits or trials."""
_EDGE_COLUMNS = 8  # Ids and clocks stand near the ends of a wide table.
_MOST_ROWS = 20_000
_MOST_TRIALS = 20  # In one run of a label. A column that changes more often is a measurement.
_REGULAR_SHARE = 0.8  # Of a clock's intervals. Some samples may be lost.
_LONG_STEPS = 20  # So many evenly numbered rows are steps, even if they look like noise.
_SERIAL = (0.5, 0.8)
"""The correlation of a row with the next, above which they are no separate draws. It is the second
where neither an id nor a clock points that way."""


def refuse_steps(table: Table, reading: Reading) -> None:
    """Ask, if rows with one label follow a clock, or follow one another closely."""
    if len(table) < 4 * FEWEST_STEPS or not table.named:
        return
    table, options = table.keep(np.arange(len(table)) < _MOST_ROWS), reading.options
    names, label = _candidates(table, reading), label_of(table, reading)
    keys: dict[str | None, Array] = {
        key: codes for key in names if (codes := _recordings(table, key, label)) is not None
    }
    if label and not options.time and (runs := _runs(table, label, names)) is not None:
        keys[None] = runs
    if not keys:
        return
    numbers = {name: own for name in names if (own := _numbers(table, name, reading)) is not None}
    # Rows that have ids of their own are samples, unless a clock starts again and again.
    apart = any(is_id_like(name) and roles.could_be_ids(table, name) for name in names)
    group = roles.find_column(table, options.group or "")
    for key, codes in keys.items():
        orders = {name: np.lexsort((own, codes)) for name, own in numbers.items() if name != key}
        clocks = [n for n, order in orders.items() if is_clock(numbers[n][order], codes[order])]
        restarts = [n for n in clocks if len(np.unique(numbers[n])) <= len(table) / 2]
        clock = next(iter(restarts + clocks), None)
        order = orders[clock] if clock else np.argsort(codes, kind="stable")
        others = [own[order] for name, own in numbers.items() if name not in (key, *clocks)]
        serial = _serial_correlation(others, codes[order]) > _SERIAL[not (key or clock)]
        long = key not in (None, group) and len(table) >= _LONG_STEPS * (codes.max() + 1)
        if (serial and (restarts or not apart)) or (restarts and long and not apart):
            raise _question(table, key, clock, reading)


def find_recordings(table: Table, steps: str, reading: Reading) -> str | None:
    """The column that tells the recordings apart, or None if all rows are one for a model."""
    if (asked := reading.options.id) not in (None, "none"):
        return roles.require_column(table, str(asked), "--id")
    named = reading.remembered("id", table.names) or roles.named_id(table.names)
    if named and not roles.could_be_ids(table, named):
        return named
    label, ticks = label_of(table, reading), value_codes(table, steps, any_case=False)
    names = [n for n in _candidates(table, reading) if n != steps and not reading.index.holds(n)]
    found = [
        (not is_id_like(name), -codes.max(), name)
        for name in names
        if (codes := _recordings(table, name, label, 2)) is not None
        and first_repeat(np.column_stack([codes, ticks])) is None
    ]
    if not found and reading.views and first_repeat(ticks[:, None]) is None and not named:
        return None
    if not found:
        raise DataError(
            f"{table.place}: --steps needs a column that tells the recordings apart, each with one "
            f"label: add one, and name it with --id. The columns are {listed(table.names)}",
            code="ambiguous",
        )
    return min(found)[2]


def label_of(table: Table, reading: Reading) -> str | None:
    if named := reading.options.label or reading.remembered("label", table.names):
        return roles.find_column(table, named)
    with suppress(DataError):  # Of two columns that could be it, reading the labels will ask.
        return roles.find_label(table, table.names)
    return None


def is_clock(values: Array, codes: Array) -> bool:
    """Whether values rise in about even steps, among neighbouring rows with one code."""
    intervals = np.diff(values)[np.diff(codes) == 0]
    if not len(intervals) or not (intervals > 0).all():
        return False
    return bool((np.abs(intervals / np.median(intervals) - 1) < 0.5).mean() >= _REGULAR_SHARE)


def _candidates(table: Table, reading: Reading) -> list[str]:
    skipped = {label_of(table, reading), *roles.index_columns(table)}
    edges = dict.fromkeys(table.names[:_EDGE_COLUMNS] + table.names[-_EDGE_COLUMNS:])
    names = [n for n in edges if n not in skipped and not matches(n, reading.options.ignore)]
    return [
        name
        for name in names
        if not table[name].type.num_fields and "binary" not in str(table[name].type)
    ]


def _recordings(
    table: Table, name: str, label: str | None, fewest: int = FEWEST_STEPS
) -> Array | None:
    """Each row's number of a recording, if the column's values could be those of recordings."""
    if not roles.is_discrete(table, name):
        return None
    codes = value_codes(table, name, any_case=False)
    if codes.min() < 0 or fewest * (codes.max() + 1) > len(table):
        return None
    labelled = constant_rows(table, label, codes) is not None if label else is_id_like(name)
    return codes if labelled else None


def _numbers(table: Table, name: str, reading: Reading) -> Array | None:
    if is_number(table[name]):
        return np.asarray(table[name], dtype=np.float64)
    with suppress(DataError):
        if is_timed(table, name) or not roles.is_discrete(table, name):
            plan = roles.plan_times(table, name, reading.options, "--steps")
            return plan.read(table, reading.options, Problems()).values[:, 0]
    return None


def _runs(table: Table, label: str, names: list[str]) -> Array | None:
    """Without ids, a stream has its label, and its subject and trial too, in long runs."""
    columns = [label, *(name for name in names if roles.is_discrete(table, name))]
    starts = [np.diff(value_codes(table, name), prepend=-2) != 0 for name in columns]
    if FEWEST_STEPS * starts[0].sum() > len(table):
        return None
    steady = np.any([own for own in starts if own.sum() <= starts[0].sum() * _MOST_TRIALS], axis=0)
    return np.asarray(
        (steady if FEWEST_STEPS * steady.sum() <= len(table) else starts[0]).cumsum() - 1
    )


def _serial_correlation(columns: list[Array], codes: Array) -> float:
    """How far the median column resembles the row before, beyond sharing its code."""
    same, found = np.diff(codes) == 0, []
    for values in map(np.nan_to_num, columns):
        apart = values - (np.bincount(codes, values) / np.bincount(codes).clip(1))[codes]
        if (total := float(apart @ apart)) > 1e-12 * float(values @ values):
            found.append(float((apart[1:] * apart[:-1]) @ same) / total)
    return float(np.quantile(found, 0.5, method="lower")) if found else 0.0


def _question(table: Table, key: str | None, clock: str | None, reading: Reading) -> DataError:
    if key and clock:
        named = "" if reading.options.id or key == "id" else f" {option('--id', key)}"
        advice = f"pass {option('--steps', clock)}{named} to learn from each recording as a signal"
    else:
        lacking = (
            "numbers each recording's steps" if key else "gives each recording or window an id"
        )
        advice = f"to learn from signals, add a column that {lacking}, and pass --steps and --id"
    return DataError(
        f"{table.place} looks like time steps"
        + (f", with many rows for each {shown(key)}" if key else ""),
        code="ambiguous",
        advice=f"{advice}; or pass --steps none to learn from each row alone",
    )

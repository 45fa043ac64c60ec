"""Decide what each feature column holds."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from viewfuse.data.apply.cells import typed_cells, without_words
from viewfuse.data.apply.layout import ViewColumns
from viewfuse.data.apply.lists import is_list_column, is_ragged, list_width
from viewfuse.data.apply.paths import kind_of_files
from viewfuse.data.apply.signals import is_nested
from viewfuse.data.labels import whole_number
from viewfuse.data.matching import feature_name
from viewfuse.data.messages import choices, listed, option, shown
from viewfuse.data.names import bare
from viewfuse.data.options import Reading, ReadOptions, matches
from viewfuse.data.table import Table, is_number, is_text
from viewfuse.errors import DataError
from viewfuse.schema.columns.base import Column
from viewfuse.schema.columns.category import Category
from viewfuse.schema.columns.date import Date
from viewfuse.schema.columns.duration import Duration, seconds_in
from viewfuse.schema.columns.number import Number
from viewfuse.schema.numerals import EMPTY_WORDS, NO_NUMBER_WORDS, UNITS, looks_numeric
from viewfuse.schema.views.vector import NUMBER

Kind = Column | str
"""A column of a vector, or the kind of view that has a whole row in each cell."""

MOST_CATEGORIES = 1000  # Each becomes an input of its own, and more are likely ids or prose.
_SAMPLE_CELLS = 2000  # Spread over the column, since a file may be sorted by it.
_SENTENCE_WORDS = 4  # A category's name is seldom as long.
_MOST_GRADES = 10  # Scales of ratings and counts such as 5+ have no more steps.
_TEXT_NAMES = ("text", "caption", "description", "sentence", "review", "abstract")
_GRADE = re.compile(r"[<>≤≥]=? ?[0-9]+|[0-9]+(\+|-[0-9]+|[ -]?(or )?more)")
_CODE = re.compile(r"[0-9]+[a-zA-Z]|[0-9]\.[0-9]{1,2}\.[0-9]{1,2}")
_MOST_CODES = 20  # So few cells such as 30s, 2D or 1.2.10 are rather names than times.
_REGIONS = {"EU", "EMEA", "APAC", "APJ", "LATAM"}


def infer_kinds(table: Table, names: Sequence[str], reading: Reading) -> dict[str, Kind]:
    """A column whose kind is in doubt is left out, with a question among the problems."""
    kinds = {}
    for name in names:
        with reading.problems.collect():
            kinds[name] = infer_kind(table, name, reading.options)
    return kinds


def plan_views(
    view: str, kinds: Mapping[str, Kind], table: Table, options: ReadOptions
) -> dict[str, ViewColumns]:
    """One view of the columns of a vector or a signal, and one for each that holds whole rows."""
    asked = matches(view, options.signal)
    plain = {name: kind for name, kind in kinds.items() if isinstance(kind, Column)}
    features = tuple(feature_name(view, name) for name in plain)
    columns = {p: kind for p, kind in enumerate(plain.values()) if kind is not NUMBER}
    lists = [
        name
        for name, kind in kinds.items()
        if kind == "signal" or (kind == "vector" and (asked or is_ragged(table, name)))
    ]
    channels = lists if gathers_steps(options) or (asked and len(lists) > 1) else []
    views = {}
    if plain and asked and not lists:
        if columns:
            place = table.at(0, list(plain)[min(columns)])
            raise DataError(f"{place}: expected a number, as a step of the signal {shown(view)}")
        views[view] = ViewColumns("signal", tuple(plain), features, columns_hold="steps")
    elif plain:
        views[view] = ViewColumns(
            "vector", tuple(plain), features if table.named else None, columns
        )
    if channels:
        # Beside a vector of its view, a signal's columns are known by their whole names.
        names = tuple(f"{view}." * bool(plain) + feature_name(view, name) for name in channels)
        own = f"{view}.signal" if plain else view
        views[own] = ViewColumns("signal", tuple(channels), names, columns_hold="channels")
    for name, kind in kinds.items():
        own = view if len(kinds) == 1 else f"{view}.{feature_name(view, name)}"
        if kind == "vector" and name not in lists:
            views[own] = ViewColumns("vector", (name,), list_width=list_width(table, name))
        elif isinstance(kind, str) and name not in channels:
            views[own] = ViewColumns("signal" if name in lists else kind, (name,), (name,))
    return views


def gathers_steps(options: ReadOptions) -> bool:
    """Whether each column of lists is one channel, gathered from a table of time steps."""
    return options.steps not in (None, "none")


def infer_kind(table: Table, name: str, options: ReadOptions) -> Kind:
    cells, place = table[name], f"{table.place}, column {shown(name)}"
    if matches(name, options.text):
        return "text"
    if matches(name, options.categorical):
        return Category()
    if is_nested(table, name):
        return "signal"
    if is_list_column(table, name):
        return "signal" if matches(name, options.signal) else "vector"
    if not matches(name, options.numeric) and (timed := infer_time(table, name, options)):
        return timed
    if is_number(cells):
        return NUMBER
    if not matches(name, options.numeric) and (kind := kind_of_files(table, name)):
        return kind
    text = without_words(table.text(name), NO_NUMBER_WORDS, options).drop_null()
    sample = text[:: len(text) // _SAMPLE_CELLS + 1].to_pylist()
    numbers, distinct = [cell for cell in sample if looks_numeric(cell)], set(sample)
    coded = (pa.types.is_dictionary(cells.type) and not is_text(cells)) or _is_graded(sample)
    # A stray word must not turn measurements into categories: reading them will name it.
    measured = {cell for cell in numbers if whole_number(cell) is None}
    words, varied = len(distinct - set(numbers)), len(distinct) > max(20, len(sample) / 2)
    numeric = 2 * len(numbers) >= len(sample) or len(distinct) > 10 * words
    numeric |= len(measured) > words / (4 if varied else 1)
    if matches(name, options.numeric) or (numeric and not coded):
        signed = text.filter(pc.match_substring_regex(text, f"[{UNITS}]"))[:_SAMPLE_CELLS]
        return Number.infer(signed.to_pylist()) if len(signed) else NUMBER
    length, named = sum(len(cell.split()) for cell in sample) / len(sample), is_named_as_text(name)
    prose = length >= _SENTENCE_WORDS or (length > 2 and varied)
    if not coded and (prose or (named and (varied or length > 1))):
        return "text"
    if not coded and (varied or len(text.unique()) > MOST_CATEGORIES):
        raise DataError(
            f"{place}: it has {len(text.unique()):,} different values in {len(text):,} rows, such "
            f"as {shown(sample[0])}, too many for categories",
            code="ambiguous",
            advice=choices(name, "--id", "--ignore", "--text", "--categorical"),
        )
    found = set(without_words(table.text(name), (), options).unique().to_pylist())
    return Category(values=("NA",) if "NA" in found and found & _REGIONS else ())


def infer_time(table: Table, name: str, options: ReadOptions) -> Column | None:
    """The column's kind, if it holds dates or durations."""
    asked, place = matches(name, options.date), f"{table.place}, column {shown(name)}"
    if not (asked or is_text(table[name]) or pa.types.is_temporal(table[name].type)):
        return None
    sample = _distinct_sample(table, name, options)
    if asked and sample and all(isinstance(c, str) and looks_numeric(c) for c in sample):
        return Date.of_numbers([float(c) for c in sample if whole_number(c.split(".")[0])] or [0])
    if not asked and len(sample) <= _MOST_CODES and all(_CODE.fullmatch(str(c)) for c in sample):
        return None
    # Among a few categories, "1 day" may stand beside "never".
    if sample and sum(seconds_in(cell) is None for cell in sample) <= len(sample) // 20:
        return Duration.infer(sample)
    dates = Date.candidates(sample) or ([Date(order=options.date_order)] if asked else [])
    if len(dates) > 1 and options.date_order:
        return dates[0].model_copy(update={"order": options.date_order})
    if len(dates) > 1:
        orders = " or ".join(f"--date-order {own.order}" for own in dates)
        raise DataError(
            f"{place}: in dates such as {shown(sample[0])}, day and month could be swapped",
            code="ambiguous",
            advice=f"pass {orders}, or {option('--categorical', name)} if they are no dates",
        )
    return next(iter(dates), None)


def is_timed(table: Table, name: str) -> bool:
    """Whether a column holds dates or durations, which are features and no ids."""
    return infer_time(table, name, ReadOptions(date_order="dmy")) is not None


def is_named_as_text(name: str) -> bool:
    return bare(name.rpartition(".")[2]) in _TEXT_NAMES


def remarks_on_words(plan: ViewColumns, table: Table, options: ReadOptions) -> list[str]:
    """Notes on words such as NA among categories, where they may or may not mean an empty cell."""
    emptied, notes = dict[str, list[str]](), []
    for position, column in plan.columns.items():
        name = plan.used[position]
        if not isinstance(column, Category) or matches(name, options.categorical):
            continue
        for word in without_words(table.text(name), (), options).drop_null().unique().to_pylist():
            if word in column.values:
                notes.append(
                    f"{table.place}: read 'NA' in {shown(name)} as a region: if it means an empty "
                    "cell, pass --missing NA"
                )
            elif word.lower() in EMPTY_WORDS:
                emptied.setdefault(word, []).append(name)
    return notes + [
        f"{table.place}: read {shown(word)} in {listed(names)} as an empty cell: if it is a "
        f"category, pass {option('--categorical', names[0])}"
        for word, names in emptied.items()
    ]


def _distinct_sample(table: Table, name: str, options: ReadOptions) -> list[Any]:
    cells = typed_cells(table, name)
    if not pa.types.is_temporal(cells.type):
        cells = without_words(cells, NO_NUMBER_WORDS, options)
    cells = cells.drop_null()
    return cells[:: len(cells) // (10 * _SAMPLE_CELLS) + 1].unique()[:_SAMPLE_CELLS].to_pylist()


def _is_graded(sample: list[str]) -> bool:
    """Whether the cells are a few grades such as 1, 2 and 3+, none of them rare as a slip is."""
    counts = Counter(sample)
    words = [cell for cell in counts if whole_number(cell) is None]
    common = all(_GRADE.fullmatch(w) and counts[w] >= max(3, len(sample) / 20) for w in words)
    return bool(words) and len(counts) <= _MOST_GRADES and common

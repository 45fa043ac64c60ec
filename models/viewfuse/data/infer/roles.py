"""Recognise the columns that are no features: labels, ids, a saved index and the split."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from viewfuse.data.apply.layout import ViewColumns
from viewfuse.data.apply.paths import has_files
from viewfuse.data.ids import whole_numbers
from viewfuse.data.infer.kinds import infer_kind, is_timed
from viewfuse.data.matching import match_names
from viewfuse.data.messages import listed, shown
from viewfuse.data.names import ID_NAMES, bare, is_id_like, is_key_name, label_candidates
from viewfuse.data.options import ReadOptions, matches
from viewfuse.data.reshape.levels import flat_names
from viewfuse.data.splits import SPLIT_NAMES, SPLIT_WORDS
from viewfuse.data.table import Table, clean_name, is_number, is_text, to_mask
from viewfuse.errors import DataError
from viewfuse.schema.columns.base import Column
from viewfuse.schema.columns.category import Category

FEWEST_ROWS = 20  # In fewer, a feature may look like ids or labels by chance.
_SURE_INDEX = re.compile(r"Unnamed: ?[0-9]+(\.[0-9]+)?|__index_level_[0-9]+__|\.\.\.1|row\.?names")
_LIKELY_INDEX = ("index", "level0", "x", "#", "no", "nr")
_FRACTION = r"^[+-]?[0-9]*[.,][0-9]*[1-9]|^[0-9.]+e-"
_DISTINCT_SHARE = 0.9  # Below 1, so that a few duplicates are reported and do not hide the ids.


def find_column(table: Table, asked: str) -> str | None:
    """The column of that name in any letter case, or of that number from 1."""
    position = match_names([clean_name(asked)], table.names)[0]
    if position is None:  # Under a header of two rows, a column goes by either form of its name.
        flat = clean_name(flat_names([asked])[0])
        view, _, lower = flat.rpartition(".")
        position = match_names([flat], table.names)[0]
        if position is None and view and is_key_name(lower):
            position = match_names([lower], table.names)[0]
    if position is None and asked.isdecimal() and 0 < int(asked) <= len(table.names):
        position = int(asked) - 1
    if position is None and asked == "index":
        return next(iter(index_columns(table)), None)
    return None if position is None else table.names[position]


def require_column(table: Table, asked: str, option: str) -> str:
    name = find_column(table, asked)
    if name is None:
        raise DataError(
            f"{table.place} has no column {shown(asked)} for {option}: it has {listed(table.names)}"
        )
    return name


def find_label(table: Table, names: Sequence[str]) -> str | None:
    """The column among `names` that is called as labels are."""
    found = label_candidates(names)
    # Beside an x, or with fractions in it, y is a coordinate.
    if [bare(name) for name in found] == ["y"] and (
        "x" in [bare(name) for name in names] or not is_discrete(table, found[0])
    ):
        return None
    if len(found) > 1:
        raise DataError(
            f"{table.place}: the columns {listed(found)} could each hold the labels: choose one "
            "with --label",
            code="ambiguous",
        )
    return next(iter(found), None)


def find_split(table: Table, names: Sequence[str]) -> str | None:
    for name in names:
        if bare(name) in SPLIT_NAMES and is_text(table[name]):
            words = pc.utf8_lower(table.text(name)).drop_null().unique().to_pylist()
            if {"train", "test"} & {SPLIT_WORDS.get(word) for word in words}:
                return name
    return None


def plan_times(table: Table, name: str, options: ReadOptions, flag: str = "--time") -> ViewColumns:
    """The column that --time or --steps names."""
    kind = infer_kind(table, name, options)
    if not isinstance(kind, Column) or isinstance(kind, Category):
        raise DataError(f"{table.at(0, name)}: expected dates, times or numbers for {flag}")
    return ViewColumns("vector", (name,), columns={0: kind})


def index_columns(table: Table, features: Sequence[str] = ()) -> list[str]:
    """The row numbers or row names that pandas or R saved with the data."""
    found = [name for name in table.names if _SURE_INDEX.fullmatch(name)]
    for name in table.names[: len(found) + 2]:
        form = bare(name) or name
        if form in _LIKELY_INDEX and name not in found and len(table) > 2:
            named_so = form in ("index", "level0") and could_be_ids(table, name)
            found += [name] if named_so or is_counter(table, name) else []
    return [name for name in found if not matches(name, features)]


def named_id(names: Sequence[str]) -> str | None:
    return next((name for name in names if bare(name) in ID_NAMES), None)


def guess_id(table: Table, names: Sequence[str]) -> str | None:
    """A column among `names` whose name or place, and whose values, are those of ids."""
    indexes = index_columns(table)
    first = next((name for name in table.names if name not in indexes), None)
    for name in names:
        if (name == first or is_id_like(name)) and could_be_ids(table, name):
            if has_files(table, name) or (not is_id_like(name) and is_timed(table, name)):
                continue
            cells = table.head(name).to_pylist()
            worded = all(re.search(r"[^\W\d]|^0[0-9]", c) and " " not in c for c in cells)
            numbered = len(table) >= FEWEST_ROWS and _is_range(table, name)
            if is_id_like(name) or numbered or (worded and len(cells) > 5):
                return name
    return None


def could_be_ids(table: Table, name: str) -> bool:
    if not is_discrete(table, name):
        return False
    cells = table.text(name).drop_null()
    return len(cells) > 0 and len(cells.unique()) >= _DISTINCT_SHARE * len(cells) - (len(cells) > 5)


def is_counter(table: Table, name: str) -> bool:
    """Whether a column counts the rows from 0 or 1, and so says no more than their order."""
    numbers = whole_numbers(table.text(name).drop_null()) if is_discrete(table, name) else None
    if numbers is None or not len(numbers) or numbers[0] not in (0, 1):
        return False
    return bool((np.diff(numbers) == 1).all())


def is_discrete(table: Table, name: str) -> bool:
    """Whether a column starts with words or whole numbers, and no fractions."""
    column = table[name]
    if is_text(column):
        return not to_mask(pc.match_substring_regex(table.head(name), _FRACTION)).any()
    first = np.asarray(column[:200])
    return is_number(column) and not (first > np.floor(first)).any()


def _is_range(table: Table, name: str) -> bool:
    numbers = whole_numbers(table.text(name).drop_null())
    return numbers is not None and int(numbers.max()) - int(numbers.min()) == len(numbers) - 1

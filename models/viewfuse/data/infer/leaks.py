"""Catch features that would teach a model nothing real: ids, row numbers and copies of labels."""

import re

import numpy as np

from viewfuse.batch import Array
from viewfuse.data.apply.layout import ViewColumns
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.data.infer.groups import looks_like_groups
from viewfuse.data.infer.kinds import remarks_on_words
from viewfuse.data.infer.roles import FEWEST_ROWS
from viewfuse.data.messages import choices, listed, option, shown
from viewfuse.data.names import WEIGHT_NAMES, bare, hints_at_id, is_id_like, label_candidates
from viewfuse.data.options import Reading, matches
from viewfuse.data.table import Table, is_number
from viewfuse.schema.columns.date import Date

_SCREEN_ROWS = 64  # Enough to clear nearly every column without a pass over all rows.
_MOST_ROWS = 4000  # A copy of the labels shows as well in a sample.
_MOST_IDS = 3  # More such columns are a table of counts, in which only a name can mark an id.
_FIRST_EXCEL_DAY = 36_526  # Of the year 2000. Every other unit gives a larger number.
_ID_FLAGS = ("--id", "--ignore", "--numeric")


def check_features(plan: ViewColumns, view: ViewData, table: Table, reading: Reading) -> list[str]:
    """Ask about each feature that seems to have another role, and give notes on the doubtful."""
    options = reading.options
    for name in (name for name in plan.used if not matches(name, options.features)):
        place, own = f"{table.place}, column {shown(name)}", name.rpartition(".")[2]
        if WEIGHT_NAMES.fullmatch(bare(own)):
            question = f"{place}: it may weigh the rows, which often gives their labels away"
            reading.problems.ask(question, choices(name, "--ignore", "--numeric"))
        elif looks_like_groups(table, name, reading):
            question = (
                f"{place}: it may tell groups of rows apart, such as subjects, or be a feature"
            )
            flags = ["--group"] * (options.group is None) + ["--ignore", "--categorical"]
            reading.problems.ask(
                question, choices(name, *flags, *["--numeric"] * is_number(table[name]))
            )
    if view.kind != "vector" or plan.list_width is not None:
        return []
    notes = _check_ids(view, plan.used, table.place, reading)
    return (
        notes
        + _counted_dates(view, plan.used, table, reading)
        + remarks_on_words(plan, table, options)
    )


def _counted_dates(view: ViewData, columns: list[str], table: Table, reading: Reading) -> list[str]:
    """Notes on whole numbers that would all be dates of these decades, in a usual unit."""
    start, found = view.values[:_SCREEN_ROWS], []
    large = ((start >= _FIRST_EXCEL_DAY) & (start % 1 == 0) | np.isnan(start)).all(axis=0)
    for position in np.flatnonzero(large):
        name, numbers = columns[position], np.unique(start[:, position])
        meant = position in view.columns or matches(name, reading.options.features)
        if not meant and len(numbers) > 2 and Date.could_count(numbers[numbers > 0].tolist()):
            found.append(name)
    return [
        f"{table.place}, column {shown(name)}: read as numbers, which could also stand for dates: "
        f"if they do, pass {option('--date', name)}"
        for name in (found if len(found) <= _MOST_IDS else ())
    ]


def _check_ids(view: ViewData, columns: list[str], place: str, reading: Reading) -> list[str]:
    start = view.values[:_SCREEN_ROWS]
    distinct = (np.diff(np.sort(start, axis=0), axis=0) >= 1).all(axis=0)
    doubtful = []
    for position in np.flatnonzero(distinct) if len(start) >= FEWEST_ROWS else ():
        name, values = columns[position], np.sort(view.values[:, position])
        steps = np.diff(values)
        meant = position in view.columns or matches(name, reading.options.features)
        if meant or not (steps >= 1).all() or (values % 1).any():
            continue
        if (steps == 1).all() or is_id_like(name):
            question = f"{place}, column {shown(name)}: it numbers the rows, as an id does"
            reading.problems.ask(question, choices(name, *_ID_FLAGS))
        else:
            doubtful.append(name)
    if len(doubtful) > _MOST_IDS:
        doubtful = [name for name in doubtful if hints_at_id(name)][:_MOST_IDS]
    return [
        f"{place}, column {shown(name)}: used as a feature, though every row has a whole number "
        f"of its own, as with an id: {choices(name, *_ID_FLAGS)}"
        for name in doubtful
    ]


def remarks_on_features(dataset: Dataset, place: object, reading: Reading) -> list[str]:
    """What to know before training."""
    if reading.views or reading.problems:
        return []
    return _empty_features(dataset, place) + _check_label_copies(dataset, place, reading)


def _empty_features(dataset: Dataset, place: object) -> list[str]:
    notes = []
    for name, view in dataset.views.items():
        if view.kind != "vector" or not len(dataset):
            continue
        likely = np.flatnonzero(np.isnan(view.values[:_SCREEN_ROWS]).all(axis=0)).tolist()
        empty = [p for p in likely if np.isnan(view.values[:, p]).all()]
        if empty:
            features = listed(map(view.feature, empty))
            notes.append(
                f"{place}: view {shown(name)} has no value for {features} in any of "
                f"{len(dataset):,} rows: fill it in, or leave it out with --ignore (a workbook's "
                "formulas have values only once a spreadsheet program has saved it)"
            )
    return notes


def _check_label_copies(dataset: Dataset, place: object, reading: Reading) -> list[str]:
    """Notes on features that map one to one onto the labels. One named like labels is refused."""
    if dataset.labels is None or len(dataset) < FEWEST_ROWS:
        return []
    if len(dataset) > _MOST_ROWS:
        rows = np.random.default_rng(0).integers(len(dataset), size=_MOST_ROWS)
        return _check_label_copies(dataset.take(rows), place, reading)
    _, examples, codes = np.unique(dataset.labels, return_index=True, return_inverse=True)
    if not 2 <= len(examples) <= len(dataset) / 2:
        return []
    notes = []
    for name, view in dataset.views.items():
        for position in _copies(view.values, examples, codes) if view.kind == "vector" else ():
            lone = name if view.values.shape[1] == 1 else str(position + 1)
            feature = view.features[position] if view.features else lone
            found = f"{place}: feature {shown(feature)} of view {shown(name)} repeats the labels"
            meant = any(
                matches(n, reading.options.features) for n in (feature, f"{name}.{feature}")
            )
            if not meant and (label_candidates([feature]) or re.search("(?i)label|class", feature)):
                column = f"*{feature}" if view.features else feature
                reading.problems.ask(found, choices(column, "--ignore", "--categorical"))
            notes.append(f"{found}: leave it out with --ignore, unless new rows will have it")
    return notes[:5]


def _copies(values: Array, examples: Array, codes: Array) -> list[int]:
    by_class = values[examples]
    likely = (values[-_SCREEN_ROWS:] == by_class[codes[-_SCREEN_ROWS:]]).all(axis=0)
    return [
        int(position)
        for position in np.flatnonzero(likely)
        if len(np.unique(by_class[:, position])) == len(examples)
        and (values[:, position] == by_class[codes, position]).all()
    ]

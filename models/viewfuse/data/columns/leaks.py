"""Catch features that would teach a model nothing real: ids, row numbers and copies of labels."""

import re

import numpy as np

from viewfuse.batch import Array
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.data.messages import listed, shown
from viewfuse.data.names import hints_at_id, is_id_like, label_candidates
from viewfuse.data.options import ReadOptions, matches
from viewfuse.errors import DataError

FEWEST_ROWS = 20  # In fewer, a feature may look like ids or labels by chance.
_SCREEN_ROWS = 64  # Enough to clear nearly every column without a pass over all rows.
_MOST_ROWS = 4000  # A copy of the labels shows as well in a sample.
_MOST_IDS = 3  # More such columns are a table of counts, in which only a name can mark an id.
_ID_ADVICE = "name it with --id or --ignore, or with --numeric if it is a feature"


def check_id_features(
    view: ViewData, columns: tuple[str, ...], place: str, options: ReadOptions
) -> list[str]:
    """Refuse a feature that is surely an id, and give a note on each that may be one."""
    if view.kind != "vector" or view.values.shape[1] != len(columns):
        return []
    start = view.values[:_SCREEN_ROWS]
    distinct = (np.diff(np.sort(start, axis=0), axis=0) >= 1).all(axis=0)
    doubtful = []
    for position in np.flatnonzero(distinct) if len(start) >= FEWEST_ROWS else ():
        name, values = columns[position], np.sort(view.values[:, position])
        steps = np.diff(values)
        meant = matches(name, options.numeric + options.categorical)
        if meant or not (steps >= 1).all() or (values % 1).any():
            continue
        if (steps == 1).all() or is_id_like(name):
            raise DataError(
                f"{place}, column {shown(name)}: it gives every row a number of its own, as an id "
                f"does: {_ID_ADVICE}",
                code="ambiguous",
            )
        doubtful.append(name)
    if len(doubtful) > _MOST_IDS:
        doubtful = [name for name in doubtful if hints_at_id(name)][:_MOST_IDS]
    return [
        f"{place}, column {shown(name)}: used as a feature, though every row has a whole number "
        f"of its own, as with an id: {_ID_ADVICE}"
        for name in doubtful
    ]


def remarks_on_features(dataset: Dataset, place: object, options: ReadOptions) -> list[str]:
    """What to know before training. A column of remarks would show among the categories."""
    notes = [
        f"view {shown(name)} has categories in {listed(map(view.feature, view.categories))}"
        for name, view in dataset.views.items()
        if view.categories
    ]
    notes += _empty_features(dataset, place)
    return notes + _check_label_copies(dataset, place, options)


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


def _check_label_copies(dataset: Dataset, place: object, options: ReadOptions) -> list[str]:
    """Notes on features that map one to one onto the labels. One named like labels is refused."""
    if dataset.labels is None or len(dataset) < FEWEST_ROWS:
        return []
    if len(dataset) > _MOST_ROWS:
        rows = np.random.default_rng(0).integers(len(dataset), size=_MOST_ROWS)
        return _check_label_copies(dataset.take(rows), place, options)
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
                matches(spelling, options.numeric + options.categorical)
                for spelling in (feature, f"{name}.{feature}")
            )
            if not meant and (label_candidates([feature]) or re.search("(?i)label|class", feature)):
                raise DataError(
                    f"{found}: leave it out with --ignore, or keep it with --numeric or "
                    "--categorical",
                    code="ambiguous",
                )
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

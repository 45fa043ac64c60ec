"""Split the rows of a data set by one of its columns."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from viewfuse.batch import Array
from viewfuse.data import Purpose, ReadOptions, open_source
from viewfuse.data.dataset import Dataset
from viewfuse.errors import DataError
from viewfuse.schema.cells import cell_text
from viewfuse.schema.roles import ColumnRoles
from viewfuse.schema.spelling import fold
from viewfuse.schema.views.base import ViewSpec

MOST_SLICES = 30
"""More would not be read. Numbers are then cut into quarters, and rare words are put together."""


@dataclass(frozen=True)
class Slices:
    column: str
    names: list[str]
    positions: Array
    """Of each row's slice in `names`."""


def read_slices(
    path: Path,
    column: str,
    options: ReadOptions,
    purpose: Purpose = "evaluate",
    views: tuple[ViewSpec, ...] = (),
    columns: ColumnRoles | None = None,
) -> Slices:
    """Read the data a second time, for `column` alone. Every reader can give a column as groups."""

    def read(options: ReadOptions, cells_of: Callable[[Dataset], Array | None]) -> Slices:
        known, positions = dict[str, int](), []
        source = open_source(path, options, purpose=purpose, views=views, columns=columns)
        for chunk in source.chunks():
            if (cells := cells_of(chunk)) is None:
                raise DataError(f"{path} has no column {column!r} for --by")
            words, index = np.unique(cells.astype(str), return_inverse=True)
            codes = [known.setdefault(word, len(known)) for word in words.tolist()]
            positions.append(np.array(codes, dtype=np.int32)[index])
        return make_slices(column, list(known), np.concatenate(positions))

    if fold(column) == fold(options.label or (columns and columns.label) or "label"):
        return read(options, lambda chunk: chunk.labels)
    with suppress(DataError):
        return read(options, partial(_feature_cells, column))
    grouped = replace(options, group=column)
    return read(grouped, lambda chunk: chunk.groups)


def _feature_cells(column: str, rows: Dataset) -> Array | None:
    """As words, the cells of the one feature that goes by this name, with or without its view."""
    named = [
        (view, place)
        for name, view in rows.views.items()
        for place, feature in enumerate(view.features or ())
        if fold(column) in (fold(feature), fold(f"{name}.{feature}"))
    ]
    if len(named) != 1:
        return None
    view, place = named[0]
    values, index = np.unique(view.values[:, place], return_inverse=True)
    words = (cell_text(view.column(place).show(value)) or "" for value in values.tolist())
    return np.array(list(words))[index]


def make_slices(column: str, words: list[str], positions: Array) -> Slices:
    """Each row has the word at its position. An empty word is an empty cell."""
    if len(words) > MOST_SLICES:
        words = _quarters(words, positions) or _commonest(words, positions)
    names, index = np.unique([word or "(empty)" for word in words], return_inverse=True)
    return Slices(column, names.tolist(), index.astype(np.int8)[positions])


def _quarters(words: list[str], positions: Array) -> list[str] | None:
    """For each word, the range of the quarter that it is in. None unless all are numbers."""
    try:
        numbers = np.array([float(word or "nan") for word in words])
    except ValueError:
        return None
    edges = np.nanquantile(numbers[positions], (0.25, 0.5, 0.75), method="lower")
    quarter = np.where(np.isnan(numbers), -1, edges.searchsorted(numbers))
    ranges = {-1: ""}
    for number in set(quarter.tolist()) - {-1}:
        low, high = numbers[quarter == number].min(), numbers[quarter == number].max()
        ranges[number] = f"{low:.12g}" if low == high else f"{low:.12g} to {high:.12g}"
    return [ranges[number] for number in quarter.tolist()]


def _commonest(words: list[str], positions: Array) -> list[str]:
    kept = set(np.argsort(-np.bincount(positions), kind="stable")[: MOST_SLICES - 1].tolist())
    return [word if position in kept else "(others)" for position, word in enumerate(words)]

"""Split the rows of a data set by one of its columns."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from viewfuse.artifact.manifest import ColumnRoles, ViewSpec
from viewfuse.data import Purpose, ReadOptions, open_source
from viewfuse.errors import DataError
from viewfuse.inputs.batch import Array
from viewfuse.inputs.spelling import fold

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
    known, positions = dict[str, int](), []
    by_label = fold(column) == fold(options.label or (columns and columns.label) or "label")
    options = options if by_label else replace(options, group=column)
    try:
        source = open_source(path, options, purpose=purpose, views=views, columns=columns)
        for chunk in source.chunks():
            if (cells := chunk.labels if by_label else chunk.groups) is None:
                raise DataError(f"{path} has no column {column!r}")
            words, index = np.unique(cells.astype(str), return_inverse=True)
            codes = [known.setdefault(word, len(known)) for word in words.tolist()]
            positions.append(np.array(codes, dtype=np.int32)[index])
    except DataError as error:
        raise DataError(f"--by: {error}".replace("--group", "--by"), code=error.code) from error
    return make_slices(column, list(known), np.concatenate(positions))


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

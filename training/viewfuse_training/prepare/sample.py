"""One pass over the data that counts the classes and draws a bounded sample."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from viewfuse.batch import Array
from viewfuse.data.dataset import Dataset
from viewfuse.data.labels import normalise_labels
from viewfuse.data.source import Part, Source
from viewfuse.errors import DataError
from viewfuse.schema.record import Label
from viewfuse.scoring.runner import Runner

RARE_ROWS = 16
"""A class is topped up to this many rows in the sample, if it has them."""
MOST_CLASSES = 2000
"""More labels than this are nearly always ids or measurements."""


@dataclass(frozen=True)
class Draw:
    sample: Dataset
    counts: dict[Label, int]
    """The rows of each class in the whole source, in the order of the classes."""
    taken: list[Array]
    """For each part, the positions of its rows that are in the sample."""
    complete: bool
    """Whether the source has no empty cell and no category, so that no row can need repair."""


def draw_sample(source: Source, most_rows: int, seed: int, runner: Runner) -> Draw:
    if not source.rows:
        raise DataError("the data has no rows")
    size = min(most_rows, source.rows)
    drawn = np.sort(np.random.default_rng(seed).choice(source.rows, size, replace=False))
    ends = np.cumsum([part.rows for part in source.parts])
    tasks = [
        (part, drawn[(drawn >= end - part.rows) & (drawn < end)] - (end - part.rows))
        for part, end in zip(source.parts, ends, strict=True)
    ]
    pieces, places, complete = [], [], True
    counts, spares = Counter[Label](), Counter[Label]()
    for (part, _), end, found in zip(tasks, ends, runner(_scan, tasks), strict=True):
        for piece, rows, seen, whole in found:
            complete &= whole
            counts.update(seen)
            _check_class_count(len(counts))
            rows = rows + (end - part.rows)
            keep = np.isin(rows, drawn) | _first_of_class(_labels(piece), spares)
            pieces.append(_take(piece, keep))
            places.append(rows[keep])
    sample, rows = Dataset.join(pieces), np.concatenate(places)
    labels, keep = _labels(sample), np.isin(rows, drawn)
    keep[~keep] = _first_of_class(labels[~keep], Counter(labels[keep].tolist()))
    rows = rows[keep]
    taken = [
        rows[(rows >= end - part.rows) & (rows < end)] - (end - part.rows)
        for part, end in zip(source.parts, ends, strict=True)
    ]
    totals = Counter[Label]()
    for label, count in zip(normalise_labels(list(counts)).tolist(), counts.values(), strict=True):
        totals[label] += count
    return Draw(_take(sample, keep), dict(sorted(totals.items())), taken, complete)


def _scan(task: tuple[Part, Array]) -> list[tuple[Dataset, Array, Counter[Label], bool]]:
    """Per chunk: the rows drawn and the first few of each class, their places, the counts,
    and whether the chunk is complete."""
    part, drawn = task
    found, spares, start = [], Counter[Label](), 0
    for chunk in part.chunks():
        labels = _labels(chunk)
        rows = np.arange(start, start + len(chunk))
        keep = np.isin(rows, drawn) | _first_of_class(labels, spares)
        found.append((_take(chunk, keep), rows[keep], Counter(labels.tolist()), _complete(chunk)))
        start += len(chunk)
    return found


def _take(rows: Dataset, keep: Array) -> Dataset:
    """Small data is its own sample, and a wide table must not be copied for that."""
    return rows if keep.all() else rows.take(keep)


def _complete(chunk: Dataset) -> bool:
    vectors = [view for view in chunk.views.values() if view.kind == "vector"]
    return not any(view.categories or np.isnan(view.values.max(initial=0)) for view in vectors)


def _first_of_class(labels: Array, held: Counter[Label]) -> Array:
    """Mark rows until `held` has `RARE_ROWS` of each class."""
    marked = np.zeros(len(labels), dtype=bool)
    distinct, codes = np.unique(labels, return_inverse=True)
    _check_class_count(len(distinct))
    for code, label in enumerate(distinct.tolist()):
        rows = np.flatnonzero(codes == code)[: max(RARE_ROWS - held[label], 0)]
        marked[rows] = True
        held[label] += len(rows)
    return marked


def _check_class_count(count: int) -> None:
    if count > MOST_CLASSES:
        raise DataError(
            f"the labels have at least {count:,} different values, and the limit is "
            f"{MOST_CLASSES:,} classes: is --label an id or a measurement?",
            code="too_many_classes",
        )


def _labels(dataset: Dataset) -> Array:
    if dataset.labels is None:
        raise DataError("the data has no labels", code="no_labels")
    return dataset.labels

"""One pass over a source, which keeps sums and a bounded sample and lets each row go."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from viewfuse import Predictor
from viewfuse.artifact.manifest import Label, ViewSpec
from viewfuse.data.labels import class_positions
from viewfuse.data.source import Source
from viewfuse.errors import DataError
from viewfuse.inputs.batch import Array, Batch
from viewfuse.scoring.chunks import decode_chunks, piece_rows
from viewfuse_training.evaluation.metrics import Outputs, Tally
from viewfuse_training.evaluation.protocols import Strangeness
from viewfuse_training.progress import Progress

MOST_BYTES = 64 * 2**20
"""The most decoded input in the sample, and in one piece of the pass."""
PIECE_ROWS = 8192
LISTED_LABELS = 5


class Sample:
    """An even sample of the rows that go by, in their order: those with the lowest random keys."""

    def __init__(self, size: int, seed: int) -> None:
        self.batch: Batch | None = None
        self.labels: Array = np.empty(0, dtype=np.int64)
        self._keys: Array = np.empty(0)
        self._size, self._random = size, np.random.default_rng(seed)

    def add(self, batch: Batch, labels: Array) -> None:
        if not self._size:
            return
        keys = np.concatenate([self._keys, self._random.random(len(labels))])
        kept = np.sort(keys.argsort()[: self._size])
        old = kept < len(self._keys)
        pieces = [] if self.batch is None else [self.batch.take(kept[old])]
        self.batch = Batch.join([*pieces, batch.take(kept[~old] - len(self._keys))])
        self.labels, self._keys = np.concatenate([self.labels, labels])[kept], keys[kept]


class Scan:
    """What a model makes of labelled rows. Those of a class it lacks count only in `unseen`."""

    def __init__(self, predictor: Predictor, sample_rows: int, seed: int) -> None:
        self.classes = predictor.classes
        self.tally, self.known, self.unseen = Tally(seed), Strangeness(), Strangeness()
        self.sample = Sample(min(sample_rows, rows_that_fit(predictor.manifest.views)), seed)
        self.confusion = np.zeros((len(self.classes),) * 2, dtype=np.int64)
        self.covered = np.zeros(len(self.classes), dtype=np.int64)
        """For each class, its rows whose prediction set holds it."""
        by_view = np.zeros((4, len(predictor.view_names)))
        self.view_rows, self.view_weights, self.view_ood, self.view_conflict = by_view
        self.unseen_labels: list[Label] = []
        """The first few."""

    def add(self, batch: Batch, labels: Array | None, outputs: Outputs) -> None:
        if labels is None:
            raise DataError("the data has no labels: name them with --label", code="no_labels")
        positions = class_positions(labels, self.classes)
        known = positions >= 0
        if not known.all():
            self.unseen.add({name: values[~known] for name, values in outputs.items()})
            distinct = dict.fromkeys([*self.unseen_labels, *labels[~known].tolist()])
            self.unseen_labels = list(distinct)[: LISTED_LABELS + 1]
            batch, positions = batch.take(known), positions[known]
            outputs = {name: values[known] for name, values in outputs.items()}
        if not len(batch):
            return
        self.tally.add(outputs, positions, batch.present)
        self.known.add(outputs)
        self.sample.add(batch, positions)
        np.add.at(self.confusion, (positions, outputs["label"]), 1)
        covered = outputs["prediction_set"][np.arange(len(batch)), positions]
        np.add.at(self.covered, positions, covered)
        self.view_rows += batch.present.sum(axis=0)
        self.view_weights += outputs["view_weights"].sum(axis=0, dtype=np.float64)
        self.view_ood += outputs["view_ood"].sum(axis=0)
        self.view_conflict += outputs["view_conflict"].sum(axis=0)


def read_pieces(
    predictor: Predictor, source: Source, title: str, progress: Progress, notes: list[str]
) -> Iterator[tuple[Batch, Array | None]]:
    """Decoded rows and their labels, in order. What the reader decided is added to `notes`."""
    if not source.rows:
        raise DataError(f"{title} has no rows")
    views = predictor.manifest.views
    step = piece_rows(views, min(PIECE_ROWS, rows_that_fit(views)))
    pieces = decode_chunks(source.chunks(), predictor.decoder, most=step)
    total = sum(math.ceil(part.rows / step) for part in source.parts)
    said, repairs = dict[str, None](), Counter[str]()
    for piece in progress.track(pieces, f"scoring {title}", total):
        said.update(dict.fromkeys(piece.dataset.notes))
        repairs.update(piece.repairs)
        yield piece.batch, piece.dataset.labels
    notes += [f"{title}: {note}" for note in said]
    notes += [f"{title}: {count:,} {repair}" for repair, count in repairs.items()]


def rows_that_fit(views: Sequence[ViewSpec]) -> int:
    size = sum(math.prod(spec.shape) * np.dtype(spec.dtype).itemsize for spec in views)
    return max(MOST_BYTES // size, 1)


def some(labels: Sequence[Label]) -> str:
    """The first few labels, for a message."""
    more = " and others" if len(labels) > LISTED_LABELS else ""
    return ", ".join(repr(label)[:60] for label in labels[:LISTED_LABELS]) + more

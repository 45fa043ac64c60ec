"""One pass over a source, which keeps sums and bounded samples and lets each row go."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from viewfuse import Predictor
from viewfuse.batch import Array, Batch
from viewfuse.data.dataset import Dataset
from viewfuse.data.labels import class_positions
from viewfuse.data.source import Source
from viewfuse.errors import DataError
from viewfuse.progress import Progress
from viewfuse.schema.record import Label
from viewfuse.schema.views.base import ViewSpec
from viewfuse.scoring.chunks import decode_chunks, piece_rows
from viewfuse_evaluation.answers import ScoredRows
from viewfuse_evaluation.figures import detection_figures
from viewfuse_evaluation.intervals import Jackknife
from viewfuse_evaluation.metrics import Outputs, Tally
from viewfuse_evaluation.protocols import Detection, Protocols, Strangeness

MOST_BYTES = 64 * 2**20
"""The most decoded input in the sample, and in one piece of the pass."""
PIECE_ROWS = 8192
ANSWER_ROWS, ANSWER_CELLS = 100_000, 2**23
"""The most rows, and rows times classes or views, that are kept for the intervals."""
LISTED_LABELS = 5


class Sample:
    """An even sample of the rows that go by, in their order: those with the lowest random keys."""

    def __init__(self, size: int, seed: int) -> None:
        self.columns: dict[str, Array] = {}
        self._keys: Array = np.empty(0)
        self._size, self._random = size, np.random.default_rng(seed)

    def add(self, columns: Mapping[str, Array]) -> None:
        if not self._size:
            return
        keys = np.concatenate([self._keys, self._random.random(len(next(iter(columns.values()))))])
        kept = np.sort(keys.argsort()[: self._size])
        old, new = kept[kept < len(self._keys)], kept[kept >= len(self._keys)] - len(self._keys)
        for name, values in columns.items():
            earlier = self.columns.get(name, values[:0])
            self.columns[name] = np.concatenate([earlier[old], values[new]])
        self._keys = keys[kept]


class StrangeRows(Strangeness):
    """It also keeps a sample of the rows, for the intervals."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._sample, self._seed = Sample(ANSWER_ROWS, seed), seed

    def add(self, outputs: Outputs) -> None:
        super().add(outputs)
        kept = ("ood", "ood_score", "uncertainty", "groups")
        self._sample.add({name: outputs[name] for name in kept if name in outputs})

    def detection(self, scan: "Scan", ordinary: Jackknife) -> Detection | None:
        """Against the scan's known rows, of whose answers `ordinary` is the jackknife."""
        if not (rows := self._sample.columns):
            return None
        both = ordinary.join(Jackknife.of(len(rows["ood"]), rows.get("groups"), self._seed))
        figures = detection_figures(scan.answers().columns, rows, both)
        return replace(self.against(scan.known), figures=figures)


class Scan:
    """What a model makes of labelled rows. Those of a class it lacks count only in `unseen`."""

    def __init__(
        self, classes: Sequence[Label], views: Sequence[ViewSpec], sample_rows: int, seed: int
    ) -> None:
        self.classes = classes
        self.tally, self.known, self.unseen = Tally(seed), Strangeness(), StrangeRows(seed)
        self._inputs = Sample(min(sample_rows, rows_that_fit(views)), seed)
        self._answers = Sample(
            min(ANSWER_ROWS, ANSWER_CELLS // max(len(classes), len(views))), seed
        )
        self.confusion = np.zeros((len(classes),) * 2, dtype=np.int64)
        by_view = np.zeros((4, len(views)))
        self.view_rows, self.view_weights, self.view_ood, self.view_conflict = by_view
        self.unseen_labels: list[Label] = []
        """The first few."""

    def add(self, rows: Dataset, batch: Batch, outputs: Outputs, slices: Array | None) -> None:
        labels = labels_of(rows)
        truth = class_positions(labels, self.classes)
        known = truth >= 0
        scored = ScoredRows.of(outputs, truth, batch.present, rows.groups, slices)
        if not known.all():
            self.unseen.add(scored.take(~known).columns)
            distinct = dict.fromkeys([*self.unseen_labels, *labels[~known].tolist()])
            self.unseen_labels = list(distinct)[: LISTED_LABELS + 1]
            batch, truth, scored = batch.take(known), truth[known], scored.take(known)
            outputs = {name: values[known] for name, values in outputs.items()}
        if not len(batch):
            return
        self.tally.add(outputs, truth, batch.present)
        self.known.add(outputs)
        self._answers.add(scored.columns)
        inputs = {f"view {view}": values for view, values in enumerate(batch.inputs)}
        groups = {} if scored.groups is None else {"groups": scored.groups}
        self._inputs.add({"truth": truth, "present": batch.present, **inputs, **groups})
        np.add.at(self.confusion, (truth, outputs["label"]), 1)
        self.view_rows += batch.present.sum(axis=0)
        self.view_weights += outputs["view_weights"].sum(axis=0, dtype=np.float64)
        self.view_ood += outputs["view_ood"].sum(axis=0)
        self.view_conflict += outputs["view_conflict"].sum(axis=0)

    def answers(self) -> ScoredRows:
        """Those of every row, or of an even sample of very many."""
        return ScoredRows(**self._answers.columns)

    def protocols(
        self, predictor: Predictor, seed: int, progress: Progress, copied: bool = False
    ) -> Protocols | None:
        """On the sample of the inputs. None if none was asked for."""
        if not (sample := self._inputs.columns):
            return None
        views, truth = predictor.manifest.views, sample["truth"]
        batch = Batch(tuple(sample[f"view {v}"] for v in range(len(views))), sample["present"])
        jackknife = Jackknife.of(len(truth), sample.get("groups"), seed, copied)
        return Protocols(predictor.run, views, batch, truth, seed, progress, jackknife)


def labels_of(rows: Dataset) -> Array:
    if rows.labels is None:
        raise DataError("the data has no labels: name them with --label", code="no_labels")
    return rows.labels


def read_pieces(
    predictor: Predictor, source: Source, title: str, progress: Progress, notes: list[str]
) -> Iterator[tuple[Dataset, Batch]]:
    """The rows in order, as read and as decoded. What the reader decided is added to `notes`."""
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
        yield piece.dataset, piece.batch
    notes += [f"{title}: {note}" for note in said]
    notes += [f"{title}: {count:,} {repair}" for repair, count in repairs.items()]


def rows_that_fit(views: Sequence[ViewSpec]) -> int:
    size = sum(math.prod(spec.shape) * np.dtype(spec.dtype).itemsize for spec in views)
    return max(MOST_BYTES // size, 1)


def some(labels: Sequence[Label]) -> str:
    """The first few labels, for a message."""
    more = " and others" if len(labels) > LISTED_LABELS else ""
    return ", ".join(repr(label)[:60] for label in labels[:LISTED_LABELS]) + more

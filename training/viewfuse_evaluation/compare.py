"""Compare two models on the same rows."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from viewfuse import Predictor
from viewfuse.artifact.digests import row_digests
from viewfuse.batch import Array
from viewfuse.data.labels import class_positions
from viewfuse.data.source import Source
from viewfuse.drift.readings import Readings
from viewfuse.errors import DataError
from viewfuse.progress import Progress
from viewfuse.schema.record import Label
from viewfuse_evaluation.disagreement import SLICE_ROWS, Disagreement, class_pairs, clearest_slices
from viewfuse_evaluation.intervals import Change, Jackknife
from viewfuse_evaluation.leakage import Traffic
from viewfuse_evaluation.metrics import row_scores
from viewfuse_evaluation.scan import Sample, labels_of, read_pieces, some

COMPARE_LEVEL = 0.99
"""Several figures can each decide the verdict, so each is held to more than the usual 95%."""
NLL_MARGIN = 0.01
"""Any refit moves the NLL a little, and enough rows would make the least move a clear one."""
RECALL_TOLERANCE = 0.05
"""A better model may trade a little of one class's recall for much of another's."""
LISTED_ROWS = 1000
_TITLES = ("the old model", "the new model")

Outcome = Literal["worse", "better", "unclear"]


class Contender(NamedTuple):
    predictor: Predictor
    source: Source | None
    """The labelled rows, as read for this model's views."""
    learnt: Array | None = None
    traffic: Source | None = None
    """All the rows of a store, labelled or not."""


class _Scores(NamedTuple):
    rows: dict[str, Array]
    """A few values for each row: the answer, and with labels what each figure is the mean of."""
    sample: dict[str, Array]


@dataclass(frozen=True)
class ClassChange:
    label: Label
    rows: int
    recall: Change


@dataclass(frozen=True)
class ChangedRow:
    row: int
    """Counted from 1."""
    id: Label | None
    label: Label
    old: Label
    new: Label


@dataclass(frozen=True)
class ChangedAnswers:
    rows: int
    spoilt: int
    mended: int
    examples: list[ChangedRow]
    """Those that were right come first."""


@dataclass(frozen=True)
class Comparison:
    """The field names are the keys of `viewfuse compare --json`."""

    old: str
    new: str
    rows: int
    """The labelled rows behind the figures."""
    verdict: Outcome
    reasons: list[str]
    figures: dict[str, Change]
    by_class: list[ClassChange]
    changed: ChangedAnswers
    disagreement: Disagreement
    notes: list[str]


def compare(
    old: Contender, new: Contender, progress: Progress | None = None, *, only_unlearnt: bool = False
) -> Comparison:
    """A row of a class that a model lacks counts as its error.

    The NLL is among the classes that both have, or a new class would seem to make it worse.
    """
    notes, progress = list[str](), progress or Progress()
    versions = old.predictor.version, new.predictor.version

    def score(first: Source | None, second: Source | None, labelled: bool) -> list[_Scores]:
        pairs = ((old, first, new), (new, second, old))
        return [
            _score(own, rows, labelled, other.predictor.classes, progress, notes)
            for own, rows, other in pairs
            if rows is not None
        ]

    scores, replayed = score(old.source, new.source, True), score(old.traffic, new.traffic, False)
    if scores and not np.array_equal(scores[0].rows["labels"], scores[1].rows["labels"]):
        raise DataError("the two models read other rows or labels from the data: pass --label")
    disagreement = _disagreement(old.predictor, new.predictor, *(replayed or scores))
    fair = _unlearnt([own.rows for own in scores], only_unlearnt or bool(replayed), notes)
    if not fair.any():
        notes.append("no labelled row is new to both models, so nothing says which is better")
        none = ChangedAnswers(0, 0, 0, [])
        return Comparison(*versions, 0, "unclear", [], {}, [], none, disagreement, notes)
    before, after = ({name: values[fair] for name, values in own.rows.items()} for own in scores)
    if not (before["known"] | after["known"]).any():
        raise DataError(
            f"no label is a class of either model: expected {some(new.predictor.classes)}, "
            f"got {some(np.unique(after['labels']).tolist())}",
            code="unknown_labels",
        )
    for title, own in zip(_TITLES, (before, after), strict=True):
        if unknown := np.unique(own["labels"][~own["known"]]).tolist():
            notes.append(f"{title} has no class {some(unknown)}: those rows count as its errors")
    changed = _changed(before, after, old.predictor.classes, new.predictor.classes)
    traffic = Traffic(after["weights"])
    figures, by_class = _changes(before, after, traffic)
    floors = old.predictor.manifest.calibration.min_recall
    verdict = _verdict(figures, by_class, floors | new.predictor.manifest.calibration.min_recall)
    rows, notes = int(np.count_nonzero(traffic.counts)), notes + traffic.notes()
    return Comparison(*versions, rows, *verdict, figures, by_class, changed, disagreement, notes)


def _unlearnt(scores: list[dict[str, Array]], only: bool, notes: list[str]) -> Array:
    """A mask of the labelled rows that neither has learnt, or without `only` of all if none is."""
    fair = np.atleast_1d(~np.any([own["learnt"] for own in scores], axis=0)) & bool(scores)
    whole = not (fair.any() or only)
    for title, own in zip(_TITLES, scores, strict=False):
        if learnt := own["learnt"].sum():
            effect = "which favours it" if whole else "and they are left out"
            notes.append(f"{title} has learnt {learnt:,} of these rows or more, {effect}")
    return fair | whole


def _disagreement(old: Predictor, new: Predictor, before: _Scores, after: _Scores) -> Disagreement:
    first, second = before.rows["answer"], after.rows["answer"]
    differ = class_positions(old.classes, new.classes)[first] != second
    counts = Traffic(before.rows["weights"]).counts
    weights, referred = counts / counts.sum(), before.rows["refer_rate"] | after.rows["refer_rate"]
    pairs = [old.classes[n] for n in first[differ]], [new.classes[n] for n in second[differ]]
    return Disagreement(
        len(differ),
        float(weights @ differ),
        float(weights @ (differ & ~referred)),
        [pair for pair in class_pairs(*pairs, weights[differ]) if pair.share],
        clearest_slices(
            Readings(old.manifest.views, old.classes).each, before.sample, differ, weights
        ),
    )


def _changes(
    before: dict[str, Array], after: dict[str, Array], traffic: Traffic
) -> tuple[dict[str, Change], list[ClassChange]]:
    copies = np.arange(len(traffic.counts)).repeat(traffic.counts)
    before, after = (
        {name: values[copies] for name, values in own.items()} for own in (before, after)
    )
    labels, both = after["labels"], before["known"] & after["known"]
    groups = (before | after).get("groups", copies if traffic.copied else None)
    jackknife = Jackknife.of(len(labels), groups, copied=traffic.copied)

    def change(name: str, rows: Array, level: float = COMPARE_LEVEL) -> Change | None:
        return jackknife.take(rows).change(before[name][rows], after[name][rows], level)

    every = np.ones(len(labels), dtype=bool)
    names = (
        "accuracy",
        "nll",
        "set_coverage",
        "set_size",
        "ood_rate",
        "conflict_rate",
        "refer_rate",
    )
    among = {"nll": both, "conflict_rate": before["several_views"] & after["several_views"]}
    figures = {name: found for name in names if (found := change(name, among.get(name, every)))}
    classes = np.unique(labels).tolist()
    class_level = 1 - (1 - COMPARE_LEVEL) / len(classes)
    by_class = [
        ClassChange(label, len(np.unique(copies[labels == label])), recall)
        for label in classes
        if (recall := change("accuracy", labels == label, class_level))
    ]
    by_class.sort(key=lambda own: own.recall.difference)
    return figures, by_class


def _score(
    model: Contender,
    source: Source,
    labelled: bool,
    others: tuple[Label, ...],
    progress: Progress,
    notes: list[str],
) -> _Scores:
    predictor, pieces, said, start = model.predictor, [], list[str](), 0
    readings = Readings(predictor.manifest.views, predictor.classes)
    sample = Sample(readings.rows_that_fit(SLICE_ROWS), seed=0)
    shared = class_positions(predictor.classes, others) >= 0
    title = "the data" if labelled else "the traffic"
    for rows, batch in read_pieces(predictor, source, title, progress, said):
        outputs, places, start = (
            predictor.run(batch),
            start + np.arange(len(rows)),
            start + len(rows),
        )
        sample.add({"places": places, "cells": readings.of_cells(batch)})
        columns: dict[str, Array | None] = {
            "places": places,
            "weights": rows.traffic,
            "answer": outputs["label"],
            **{f"{flag}_rate": outputs[flag] for flag in ("ood", "conflict", "refer")},
        }
        if labelled:
            truth, sets = (
                class_positions(labels_of(rows), predictor.classes),
                outputs["prediction_set"],
            )
            chances = np.where(shared, outputs["probabilities"], 0) + 1e-30
            columns |= {
                "labels": rows.labels,
                "ids": rows.ids,
                "groups": rows.groups,
                "learnt": np.isin(row_digests(batch), [] if model.learnt is None else model.learnt),
                "known": truth >= 0,
                "several_views": batch.present.sum(axis=1) > 1,
                "accuracy": outputs["label"] == truth,
                "nll": row_scores(chances / chances.sum(axis=1, keepdims=True), truth).nll,
                "set_coverage": sets[np.arange(len(truth)), truth] & (truth >= 0),
                "set_size": sets.sum(axis=1),
            }
        pieces.append({name: values for name, values in columns.items() if values is not None})
    notes += [note for note in said if note not in notes]
    found = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    return _Scores(found, sample.columns)


def _changed(
    before: dict[str, Array],
    after: dict[str, Array],
    old_classes: tuple[Label, ...],
    new_classes: tuple[Label, ...],
) -> ChangedAnswers:
    same_class = class_positions(old_classes, new_classes)
    rows = np.flatnonzero(same_class[before["answer"]] != after["answer"])
    was_right, is_right = before["accuracy"][rows], after["accuracy"][rows]
    listed = rows[np.argsort(is_right.astype(int) - was_right, kind="stable")][:LISTED_ROWS]
    ids = after["ids"][listed].tolist() if "ids" in after else [None] * len(listed)
    examples = [
        ChangedRow(
            int(after["places"][row]) + 1,
            own,
            after["labels"][row].item(),
            old_classes[before["answer"][row]],
            new_classes[after["answer"][row]],
        )
        for row, own in zip(listed.tolist(), ids, strict=True)
    ]
    return ChangedAnswers(len(rows), int(was_right.sum()), int(is_right.sum()), examples)


def _verdict(
    figures: dict[str, Change], by_class: list[ClassChange], floors: dict[str, float]
) -> tuple[Outcome, list[str]]:
    """Anything that is clearly worse outweighs whatever is better."""
    accuracy = figures["accuracy"].interval
    nll = figures["nll"].interval if "nll" in figures else (0, 0)
    worse = ["Its accuracy is lower."] * (accuracy[1] < 0)
    worse += ["Its NLL is higher."] * (nll[0] > NLL_MARGIN)
    for own in (own for own in by_class if own.recall.interval[1] < 0):
        if own.recall.new < floors.get(str(own.label), 0):
            worse.append(f"Its recall of '{own.label}' is lower, and below min_recall.")
        elif own.recall.difference < -RECALL_TOLERANCE:
            worse.append(f"Its recall of '{own.label}' is lower.")
    better = ["Its accuracy is higher."] * (accuracy[0] > 0)
    better += ["Its NLL is lower."] * (nll[1] < -NLL_MARGIN)
    better += [
        f"Its recall of '{own.label}' is higher."
        for own in by_class
        if own.recall.interval[0] > 0 and own.recall.difference > RECALL_TOLERANCE
    ]
    if worse:
        return "worse", worse
    return ("better", better) if better else ("unclear", [])

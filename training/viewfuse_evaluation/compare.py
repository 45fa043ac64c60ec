"""Compare two models on the same labelled rows."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from viewfuse import Predictor
from viewfuse.artifact.digests import row_digests
from viewfuse.batch import Array
from viewfuse.data.labels import class_positions
from viewfuse.data.source import Source
from viewfuse.errors import DataError
from viewfuse.progress import Progress
from viewfuse.schema.record import Label
from viewfuse_evaluation.intervals import Change, Jackknife
from viewfuse_evaluation.metrics import row_scores
from viewfuse_evaluation.scan import labels_of, read_pieces, some

COMPARE_LEVEL = 0.99
"""Several figures can each decide the verdict, so each is held to more than the usual 95%."""
NLL_MARGIN = 0.01
"""Any refit moves the NLL a little, and enough rows would make the least move a clear one."""
LISTED_ROWS = 1000

Outcome = Literal["worse", "better", "unclear"]


class Contender(NamedTuple):
    predictor: Predictor
    source: Source
    """The data, as read for this model's views."""
    learnt: Array | None = None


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
    verdict: Outcome
    reasons: list[str]
    figures: dict[str, Change]
    by_class: list[ClassChange]
    changed: ChangedAnswers
    notes: list[str]


def compare(old: Contender, new: Contender, progress: Progress | None = None) -> Comparison:
    """A row of a class that a model lacks counts as its error, and not in either model's NLL."""
    notes: list[str] = []
    before = _score(old, "the old model", progress or Progress(), notes)
    after = _score(new, "the new model", progress or Progress(), notes)
    if not np.array_equal(before["labels"], after["labels"]):
        raise DataError("the two models read other rows or labels from the data: pass --label")
    labels, both = after["labels"], before["known"] & after["known"]
    if not (before["known"] | after["known"]).any():
        raise DataError(
            f"no label is a class of either model: expected {some(new.predictor.classes)}, "
            f"got {some(np.unique(labels).tolist())}",
            code="unknown_labels",
        )
    if "sampled" in after and not after["sampled"].all():
        notes.append(
            "some rows were kept because they were flagged, so these are not ordinary rates"
        )
    jackknife = Jackknife.of(len(labels), (before | after).get("groups"))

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
        ClassChange(label, int((labels == label).sum()), recall)
        for label in classes
        if (recall := change("accuracy", labels == label, class_level))
    ]
    by_class.sort(key=lambda own: own.recall.difference)
    versions = old.predictor.version, new.predictor.version
    changed = _changed(before, after, old.predictor.classes, new.predictor.classes)
    verdict, reasons = _verdict(figures, by_class)
    return Comparison(*versions, len(labels), verdict, reasons, figures, by_class, changed, notes)


def _score(model: Contender, title: str, progress: Progress, notes: list[str]) -> dict[str, Array]:
    """A few values for each row: the labels, and what each figure is the mean of."""
    predictor, pieces, learnt, said = model.predictor, [], 0, list[str]()
    for rows, batch in read_pieces(predictor, model.source, "the data", progress, said):
        outputs, truth = predictor.run(batch), class_positions(labels_of(rows), predictor.classes)
        sets = outputs["prediction_set"]
        columns = {
            "labels": rows.labels,
            "ids": rows.ids,
            "groups": rows.groups,
            "sampled": rows.sampled,
            "known": truth >= 0,
            "answer": outputs["label"],
            "several_views": batch.present.sum(axis=1) > 1,
            "accuracy": outputs["label"] == truth,
            "nll": row_scores(outputs["probabilities"], truth).nll,
            "set_coverage": sets[np.arange(len(truth)), truth] & (truth >= 0),
            "set_size": sets.sum(axis=1),
            **{f"{flag}_rate": outputs[flag] for flag in ("ood", "conflict", "refer")},
        }
        pieces.append({name: values for name, values in columns.items() if values is not None})
        if model.learnt is not None:
            learnt += int(np.isin(row_digests(batch), model.learnt).sum())
    found = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    notes += [note for note in said if note not in notes]
    if learnt:
        notes.append(f"{title} has learnt {learnt:,} of these rows or more, which favours it")
    if unknown := np.unique(found["labels"][~found["known"]]).tolist():
        notes.append(f"{title} has no class {some(unknown)}: those rows count as its errors")
    return found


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
            row + 1,
            own,
            after["labels"][row].item(),
            old_classes[before["answer"][row]],
            new_classes[after["answer"][row]],
        )
        for row, own in zip(listed.tolist(), ids, strict=True)
    ]
    return ChangedAnswers(len(rows), int(was_right.sum()), int(is_right.sum()), examples)


def _verdict(figures: dict[str, Change], by_class: list[ClassChange]) -> tuple[Outcome, list[str]]:
    """Anything that is clearly worse outweighs whatever is better."""
    accuracy = figures["accuracy"].interval
    nll = figures["nll"].interval if "nll" in figures else (0, 0)
    worse = ["Its accuracy is lower."] * (accuracy[1] < 0)
    worse += ["Its NLL is higher."] * (nll[0] > NLL_MARGIN)
    worse += [f"Its recall of '{c.label}' is lower." for c in by_class if c.recall.interval[1] < 0]
    better = ["Its accuracy is higher."] * (accuracy[0] > 0)
    better += ["Its NLL is lower."] * (nll[1] < -NLL_MARGIN)
    better += [
        f"Its recall of '{c.label}' is higher." for c in by_class if c.recall.interval[0] > 0
    ]
    if worse:
        return "worse", worse
    return ("better", better) if better else ("unclear", [])

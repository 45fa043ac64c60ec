"""The tables that a claim about a model rests on: the verdict, and figures with intervals."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from viewfuse.data.messages import counted
from viewfuse_evaluation.figures import ClassFindings
from viewfuse_evaluation.findings import Evaluation
from viewfuse_evaluation.intervals import LEVEL, Change
from viewfuse_evaluation.promises import PROMISE_LEVEL, Promise
from viewfuse_evaluation.report.cells import (
    Format,
    TextTable,
    beside_interval,
    number,
    percent,
    printable,
    span,
    with_interval,
)

TERMINAL_CLASSES = 5
LISTED_PROMISES = 3
"""More classes than this that share a verdict of kept or unclear are put on one line."""


class Wording(NamedTuple):
    title: str
    write: Format
    meaning: str = ""


FIGURES = {
    "accuracy": Wording("Accuracy", percent, "Rows that get the right label."),
    "balanced_accuracy": Wording("Balanced accuracy", percent, "The mean recall of the classes."),
    "f1": Wording("F1", number, "Joins precision and recall; the mean over the classes."),
    "nll": Wording("NLL", number, "Surprise at the true class. Lower is better."),
    "brier": Wording("Brier score", number, "Squared error of the probabilities. Lower is better."),
    "ece": Wording("ECE", number, "Gap between confidence and accuracy; chance floor {floor}."),
    "ood_rate": Wording("OOD flag rate", percent, "Rows flagged as unlike the training rows."),
    "conflict_rate": Wording("Conflict flag rate", percent, "Rows whose views disagree."),
    "set_coverage": Wording("Set coverage", percent, "Rows whose set holds the true class."),
    "set_size": Wording("Mean set size", number, "Classes in a set, of {classes}."),
    "refer_rate": Wording("Referred", percent, "Rows left for a person to decide."),
    "answered_error": Wording("Error if answered", percent, "Errors among the rows not referred."),
    "error_auroc": Wording(
        "Uncertainty AUROC", number, "How well uncertainty marks errors; 0.5 is chance."
    ),
}
_CLASS_FIGURES = {
    "recall": Wording("Recall", percent),
    "precision": Wording("Precision", percent),
    "f1": Wording("F1", number),
    "coverage": Wording("Coverage", percent),
    "ood_rate": Wording("OOD", percent),
    "conflict_rate": Wording("Conflict", percent),
    "auroc": Wording("AUROC", number),
    "average_precision": Wording("Average precision", number),
}
_SLICE_FIGURES = ("accuracy", "nll", "set_coverage", "ood_rate")
_PROMISES = {
    "coverage": "Set coverage",
    "ood_rate": "OOD flag rate",
    "conflict_rate": "Conflict flag rate",
    "max_error": "Error if answered",
    "min_recall": "Recall",
}


def tables(found: Evaluation) -> list[TextTable]:
    every = [_verdict(found), _advice(found), _figures(found)]
    if found.validation and found.validation.baseline:
        caption = "The baseline is a logistic regression on the joined views, on the same folds."
        every.append(
            changes("Beside a baseline", ("Baseline", "Model"), found.validation.baseline, caption)
        )
    return [table for table in (*every, *_slices(found)) if table.rows]


def every_class(found: Evaluation) -> TextTable:
    table = _classes(found.by_class, tuple(_CLASS_FIGURES))
    rows = [[*row, _commonest_mistake(found, place)] for place, row in enumerate(table.rows)]
    caption = (
        f"{table.caption} Average precision is the mean precision as the threshold falls past each "
        "of its rows. OOD and conflict are the shares that are flagged."
    )
    return TextTable(table.title, [*table.header, "Taken for"], rows, caption, ("Taken for",))


def weakest_classes(found: Evaluation) -> TextTable:
    """As much of `every_class` as fits in a terminal."""
    scored = [(recall.value, own) for own in found.by_class if (recall := own.figures["recall"])]
    weakest = [own for _, own in sorted(scored, key=lambda pair: pair[0])[:TERMINAL_CLASSES]]
    table = _classes(weakest, ("recall", "precision", "coverage", "ood_rate", "auroc"))
    return table._replace(title="Classes, from the lowest recall")


def changes(
    title: str,
    models: tuple[str, str],
    figures: Mapping[str, Change],
    caption: str,
    level: float = LEVEL,
) -> TextTable:
    rows = [[FIGURES[n].title, *change_cells(c, FIGURES[n].write)] for n, c in figures.items()]
    return TextTable(title, ["Figure", *models, "Change", f"{level:.0%} interval"], rows, caption)


def change_cells(change: Change, write: Format = percent) -> list[str]:
    def signed(value: float) -> str:
        return f"{100 * value:+.2f}" if write is percent else f"{value:+.3f}"

    interval = " to ".join(map(signed, change.interval))
    return [write(change.old), write(change.new), signed(change.difference), interval]


def _classes(classes: Sequence[ClassFindings], figures: Sequence[str]) -> TextTable:
    rows = [
        [
            printable(own.label),
            f"{own.rows:,}",
            *(with_interval(own.figures[name], _CLASS_FIGURES[name].write) for name in figures),
        ]
        for own in classes
    ]
    header = ["Class", "Rows", *(_CLASS_FIGURES[name].title for name in figures)]
    caption = (
        "Recall is the share of a class's rows that get its label, and precision the share of that "
        "label which is right. Coverage is the share whose set holds the class. AUROC says how "
        "well its probability ranks its rows above the others."
    )
    return TextTable("Classes", header, rows, caption)


def _verdict(found: Evaluation) -> TextTable:
    alike: dict[tuple[str, str, bool, bool], list[Promise]] = {}
    for p in found.promises:
        alike.setdefault((p.verdict, p.kind, "." in p.name, p.made), []).append(p)
    rows: list[list[str]] = []
    for (verdict, kind, *_), promises in alike.items():
        if verdict == "broken" or len(promises) <= LISTED_PROMISES:
            rows += map(_promise_row, promises)
        else:
            lowest = min(promises, key=lambda own: (own.measured is None, own.measured))
            title = f"{_PROMISES[kind]} of {len(promises)} classes (the lowest)"
            rows.append([title, *_promise_row(lowest)[1:]])
    counts = Counter(promise.verdict for promise in found.promises)
    caption = (
        "A threshold that is set on few rows can be a little off, which each limit allows for. A "
        "promise is broken when its whole interval is past the limit. It is unclear while the rows "
        "are too few to tell."
    )
    header = ["Promise", "Verdict", "Promised", "Measured", f"{PROMISE_LEVEL:.0%} interval"]
    title = f"Promises: {', '.join(f'{count} {verdict}' for verdict, count in counts.items())}"
    return TextTable(title, header, rows, caption)


def _promise_row(promise: Promise) -> list[str]:
    measured, interval = percent(promise.measured), span(promise.interval, percent)
    return [_title(promise), promise.verdict, _bound(promise), measured, interval]


def _title(promise: Promise) -> str:
    kind, dot, label = promise.name.partition(".")
    return f"{_PROMISES[kind]} of {printable(label)}" if dot else _PROMISES[kind]


def _bound(promise: Promise) -> str:
    bound = f"at {'least' if promise.is_floor else 'most'} {100 * promise.promised:g}%"
    if percent(promise.tolerated) != percent(promise.promised):
        bound += f"\nlimit {percent(promise.tolerated)}"
    return bound if promise.made else "nothing"


def _advice(found: Evaluation) -> TextTable:
    """Once a promise is broken, more test rows for the unclear ones are not the point."""
    by_advice: dict[str, list[str]] = {}
    for promise in found.promises:
        if promise.advice and (promise.verdict == found.verdict or not promise.made):
            by_advice.setdefault(promise.advice, []).append(_title(promise))
    rows = [[_some(titles), printable(advice)] for advice, titles in by_advice.items()]
    return TextTable("What to do", ["For", "Step"], rows, prose=("Step",))


def _some(titles: list[str]) -> str:
    more = len(titles) - LISTED_PROMISES
    return ", ".join(titles[:LISTED_PROMISES]) + (f" and {more:,} more" if more > 0 else "")


def _figures(found: Evaluation) -> TextTable:
    context = {"floor": number(found.clean.ece_floor), "classes": f"{len(found.classes):,}"}
    rows = [
        [title, *beside_interval(found.figures[name], write), meaning.format(**context)]
        for name, (title, write, meaning) in FIGURES.items()
    ]
    model = f"{printable(found.method.upper())} {found.version}"
    if found.validation:
        model = f"{printable(found.method.upper())} in {len(found.validation.fold_accuracy)} folds"
    title = f"{model} on {found.clean.rows:,} rows"
    caption = f"The intervals allow for {counted(found.groups, 'group')}." if found.groups else ""
    header = ["Figure", "Value", f"{LEVEL:.0%} interval", "Meaning"]
    return TextTable(title, header, rows, caption, prose=("Meaning",))


def _slices(found: Evaluation) -> list[TextTable]:
    if found.by is None:
        return []
    rows = [
        [
            printable(part.name),
            f"{part.rows:,}",
            *(with_interval(part.figures[name], FIGURES[name].write) for name in _SLICE_FIGURES),
        ]
        for part in found.by.slices
    ]
    header = ["Slice", "Rows", *(FIGURES[name].title for name in _SLICE_FIGURES)]
    caption = "The least accurate slice comes first. JSON has every figure, also for each class."
    return [TextTable(f"By {printable(found.by.column)}", header, rows, caption)]


def _commonest_mistake(found: Evaluation, position: int) -> str:
    mistakes = [0 if other == position else n for other, n in enumerate(found.confusion[position])]
    most = max(mistakes)
    return f"{printable(found.classes[mistakes.index(most)])} ({most:,})" if most else ""

"""An evaluation as tables of text, for the terminal and the report alike."""

from typing import Any

from viewfuse_evaluation.findings import Evaluation, Robustness
from viewfuse_evaluation.intervals import LEVEL
from viewfuse_evaluation.report import claims
from viewfuse_evaluation.report.cells import (
    TextTable,
    beside_interval,
    number,
    percent,
    printable,
    with_interval,
)
from viewfuse_evaluation.report.drift import drift_table

KINDS = {
    "data": "The data",
    "unseen_classes": "Unseen classes",
    "ood": "The OOD data",
    "far_ood": "Noise on every view",
}
FAULT_TITLES = {
    "stuck_at_zero": "Stuck at zero",
    "frozen": "Frozen",
    "wrong_unit": "Wrong unit",
    "dead_feature": "One dead feature",
    "swapped_views": "Two views swapped",
    "flat_channel": "One flat channel",
    "clipped_channel": "One clipped channel",
    "noisy_channel": "One noisy channel",
    "swapped_axes": "Two axes swapped",
    "silence": "Silence",
}


def summarise(found: Evaluation) -> list[TextTable]:
    """The verdict comes first."""
    drift = [drift_table(found.drift)] if found.drift else []
    return [*claims.tables(found), claims.weakest_classes(found), *details(found), *drift]


def details(found: Evaluation) -> list[TextTable]:
    tables = [_risk(found), _views(found)]
    if found.drivers:
        tables.append(_drivers(found.drivers))
    if found.protocols:
        tables += [_robustness(found.protocols, found.clean.rows), _faults(found.protocols)]
    return [table for table in (*tables, _detection(found)) if table.rows]


def _risk(found: Evaluation) -> TextTable:
    risks = found.risk_coverage.figures
    return TextTable(
        "Risk against coverage",
        ["Figure", *(f"{share} kept" for share in risks)],
        [["Errors", *map(with_interval, risks.values())]],
        "The rows with the highest uncertainty are set aside first.",
    )


def _views(found: Evaluation) -> TextTable:
    rows = [
        [
            printable(name),
            f"{view.rows:,}",
            with_interval(view.figures["weight"], number),
            with_interval(view.figures["ood_rate"]),
            with_interval(view.figures["conflict_rate"]),
            with_interval(view.alone.figures["accuracy"] if view.alone else None),
            with_interval(view.left_out.figures["accuracy"] if view.left_out else None),
        ]
        for name, view in found.views.items()
    ]
    header = ["View", "Rows", "Mean weight", "OOD", "Conflict", "Alone", "Left out"]
    caption = (
        "The weight is how much the model listens to a view. OOD and conflict are the shares of "
        "its rows in which it raises its own flags."
    )
    if found.protocols is None:
        return TextTable("Views", header[:-2], [row[:-2] for row in rows], caption)
    sample = found.protocols.clean
    place = f" on a sample of {sample.rows:,} rows" if sample.rows < found.clean.rows else ""
    caption += (
        f" Alone and left out are accuracies{place}; all views give {percent(sample.accuracy)}."
    )
    return TextTable("Views", header, rows, caption)


def _drivers(ranking: dict[str, Any]) -> TextTable:
    rows = [
        [printable(entry["feature"]), printable(entry["view"]), number(entry["effect"])]
        for entry in ranking["features"]
    ]
    return TextTable(
        "Features that drive the labels",
        ["Feature", "View", "Mean effect"],
        rows,
        "How far the label's log odds move, either way, when the feature is taken away: the mean "
        f"over {ranking['rows']:,} random rows. Features that repeat each other rank low.",
        prose=("View",),
    )


def _robustness(run: Robustness, total: int) -> TextTable:
    noise, missing, conflict = run.noise, run.missing_views, run.conflict
    noisy = f"Noise on {noise.noisy_views} of the views"
    lines: list[tuple[Any, str, str, str]] = [
        (run.clean, "accuracy", "Undamaged", "Accuracy before any damage."),
        (noise, "accuracy", noisy, "Accuracy, over ten levels of noise."),
        (noise, "strongest_accuracy", "Strongest noise", "Accuracy at the highest level."),
        (missing, "accuracy", "Missing views", "Accuracy with about half the views."),
        (missing, "ood_rate", "Missing: OOD flag", "Such rows that are flagged."),
        (missing, "set_coverage", "Missing: coverage", "Such rows whose set holds the class."),
        (conflict, "accuracy", "Conflicting views", "Accuracy if 40% get another class's view."),
        (conflict, "flagged", "Conflict: flag", "Those 40% that are flagged."),
        (conflict, "auroc", "Conflict: AUROC", "How well the score marks them; 0.5 is chance."),
    ]
    rows = [
        [title, *beside_interval(of.figures[name], number if name == "auroc" else percent), meaning]
        for of, name, title, meaning in lines
        if of
    ]
    captions = []
    if run.clean.rows < total:
        captions.append(f"On a random sample of {run.clean.rows:,} of the {total:,} rows.")
    if noise.choices < noise.possible_choices:
        captions.append(
            f"Each row met {noise.choices} of the {noise.possible_choices:,} choices of noisy "
            "views, drawn at random."
        )
    if not missing:
        captions.append("Missing and conflicting views need rows with two views or more.")
    elif not conflict:
        captions.append("Conflicting views need rows of two classes or more.")
    header = ["Protocol", "Value", f"{LEVEL:.0%} interval", "Meaning"]
    return TextTable("Robustness", header, rows, " ".join(captions), prose=("Meaning",))


def _faults(run: Robustness) -> TextTable:
    shown = ("named", "healthy_named", "ood_rate", "accuracy", "undamaged_accuracy")
    rows = [
        [FAULT_TITLES[name], f"{fault.rows:,}", *(with_interval(fault.figures[n]) for n in shown)]
        for name, fault in run.faults.items()
    ]
    return TextTable(
        "Broken views",
        ["Fault", "Rows", "View named", "Others named", "Row flagged", "Accuracy", "Before"],
        rows,
        "A view is named by its own OOD or conflict flag, and a row is flagged by its OOD flag. "
        "Before is the accuracy of the same rows without the fault.",
    )


def _detection(found: Evaluation) -> TextTable:
    far = found.protocols.far_ood if found.protocols else None
    kinds = {"ood": found.ood, "unseen_classes": found.unseen_classes, "far_ood": far}
    shown = (("flagged", percent), ("auroc", number), ("fpr95", percent))
    rows = [
        [KINDS[name], f"{k.rows:,}", *(with_interval(k.figures[n], write) for n, write in shown)]
        for name, k in kinds.items()
        if k
    ]
    return TextTable(
        "Strange rows",
        ["Kind", "Rows", "Flagged", "AUROC", "FPR95"],
        rows,
        "AUROC is the chance that a strange row has a higher OOD score than an ordinary one. FPR95 "
        "is the share of strange rows that pass when 95% of the data passes.",
    )

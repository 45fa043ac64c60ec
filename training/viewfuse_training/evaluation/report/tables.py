"""An evaluation as tables of text, for the terminal and the report alike."""

from typing import Any

from viewfuse_training.evaluation.findings import Evaluation, Robustness
from viewfuse_training.evaluation.report import claims
from viewfuse_training.evaluation.report.cells import TextTable, number, percent, printable

SHOWN_COVERAGES = (1.0, 0.95, 0.9, 0.8, 0.7, 0.5)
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
}


def summarise(found: Evaluation) -> list[TextTable]:
    """The verdict comes first."""
    return [*claims.tables(found), claims.weakest_classes(found), *details(found)]


def details(found: Evaluation) -> list[TextTable]:
    tables = [_risk(found), _views(found)]
    if found.drivers:
        tables.append(_drivers(found.drivers))
    if found.protocols:
        tables += [_robustness(found.protocols, found.clean.rows), _faults(found.protocols)]
    return [table for table in (*tables, _detection(found)) if table.rows]


def _risk(found: Evaluation) -> TextTable:
    curve = found.risk_coverage
    risks = [percent(curve.risk[curve.coverage.index(share)]) for share in SHOWN_COVERAGES]
    return TextTable(
        "Risk against coverage",
        ["Figure", *(f"{share:.0%} kept" for share in SHOWN_COVERAGES)],
        [["Error rate", *risks]],
        "The rows with the highest uncertainty are set aside first.",
    )


def _views(found: Evaluation) -> TextTable:
    rows = [
        [
            printable(name),
            f"{view.rows:,}",
            number(view.weight),
            percent(view.ood_rate),
            percent(view.conflict_rate),
            percent(view.alone.accuracy if view.alone else None),
            percent(view.left_out.accuracy if view.left_out else None),
        ]
        for name, view in found.views.items()
    ]
    header = ["View", "Rows", "Mean weight", "OOD", "Conflict", "Alone", "Left out"]
    if found.protocols is None:
        return TextTable("Views", header[:-2], [row[:-2] for row in rows])
    sample = found.protocols.clean
    place = f" on a sample of {sample.rows:,} rows" if sample.rows < found.clean.rows else ""
    caption = (
        f"Alone and left out are accuracies{place}; all views give {percent(sample.accuracy)}."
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
    rows = [
        ["Undamaged", percent(run.clean.accuracy), ""],
        [
            f"Noise on {noise.noisy_views} of the views",
            percent(noise.accuracy),
            f"{percent(noise.accuracy_by_level[-1])} at the strongest level",
        ],
    ]
    if missing:
        detail = f"OOD flag {percent(missing.ood_rate)}, coverage {percent(missing.set_coverage)}"
        rows.append(["Missing views", percent(missing.accuracy), detail])
    if conflict:
        detail = f"AUROC {number(conflict.auroc)}, flagged {percent(conflict.flagged)}"
        rows.append(["Conflicting views", percent(conflict.accuracy), detail])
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
    return TextTable("Robustness", ["Protocol", "Accuracy", "Also"], rows, " ".join(captions))


def _faults(run: Robustness) -> TextTable:
    rows = [
        [
            FAULT_TITLES[name],
            f"{fault.rows:,}",
            *map(percent, (fault.named, fault.healthy_named, fault.ood_rate)),
            *map(percent, (fault.accuracy, fault.undamaged_accuracy)),
        ]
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
    rows = [
        [KINDS[name], f"{k.rows:,}", percent(k.flagged), number(k.auroc), percent(k.fpr95)]
        for name, k in kinds.items()
        if k
    ]
    return TextTable(
        "Strange rows",
        ["Kind", "Rows", "Flagged", "AUROC", "FPR95"],
        rows,
        "FPR95: the strange rows that pass when 95% of the data passes.",
    )

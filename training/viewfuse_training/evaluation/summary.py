"""An evaluation as tables of text, for the terminal and the report alike."""

import unicodedata
from typing import NamedTuple

from viewfuse_training.evaluation.findings import Evaluation, Robustness

NOTHING = "n/a"
SHOWN_COVERAGES = (1.0, 0.95, 0.9, 0.8, 0.7, 0.5)
_REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
"""The marks that change the order in which the rest of a line is drawn."""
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


class TextTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    caption: str = ""


def summarise(found: Evaluation) -> list[TextTable]:
    tables = [_answers(found), _risk(found), _views(found)]
    if found.protocols:
        tables += [_robustness(found.protocols, found.clean.rows), _faults(found.protocols)]
    return [table for table in (*tables, _detection(found)) if table.rows]


def by_class(found: Evaluation) -> TextTable:
    rows = []
    for position, counts in enumerate(found.confusion):
        right, total = counts[position], sum(counts)
        answered = sum(row[position] for row in found.confusion)
        mistakes = [0 if other == position else count for other, count in enumerate(counts)]
        worst = mistakes.index(max(mistakes))
        mistaken = [printable(found.classes[worst]), f"{mistakes[worst]:,}"]
        rows.append(
            [
                printable(found.classes[position]),
                f"{total:,}",
                _share(right / total if total else None),
                _share(right / answered if answered else None),
                _share(found.class_coverage[position]),
                *(mistaken if total > right else ["", ""]),
            ]
        )
    header = ["Class", "Rows", "Recall", "Precision", "Coverage", "Most often taken for", "Times"]
    return TextTable("Classes", header, rows)


def printable(name: object) -> str:
    """A name with its control characters spelled out, since terminals obey them and XML balks."""
    return "".join(ascii(c)[1:-1] if _is_control(c) else c for c in str(name))


def _is_control(character: str) -> bool:
    kind, direction = unicodedata.category(character), unicodedata.bidirectional(character)
    return kind in ("Cc", "Cs", "Cn", "Zl", "Zp") or direction in _REORDERING


def _answers(found: Evaluation) -> TextTable:
    clean, promised = found.clean, found.promised
    lowest, worst = min((s, c) for c, s in enumerate(found.class_coverage) if s is not None)
    rows = [
        ["Accuracy", _share(clean.accuracy), ""],
        ["NLL", _number(clean.nll), ""],
        ["Brier score", _number(clean.brier), ""],
        ["ECE", _number(clean.ece), f"floor {_number(clean.ece_floor)}"],
        ["OOD flag rate", _share(clean.ood_rate), f"set to {100 * promised.ood_rate:g}%"],
        [
            "Conflict flag rate",
            _share(clean.conflict_rate),
            f"set to {100 * promised.conflict_rate:g}%",
        ],
        ["Set coverage", _share(clean.set_coverage), f"at least {100 * promised.coverage:g}%"],
        [
            f"Lowest coverage: {printable(found.classes[worst])}",
            _share(lowest),
            f"of {sum(found.confusion[worst]):,} rows",
        ],
        ["Mean set size", _number(clean.set_size, 2), f"of {len(found.classes):,} classes"],
        ["Uncertainty AUROC for errors", _number(clean.error_auroc), ""],
    ]
    title = f"{printable(found.method.upper())} {found.version} on {clean.rows:,} rows"
    return TextTable(title, ["Figure", "Value", "Compare with"], rows)


def _risk(found: Evaluation) -> TextTable:
    curve = found.risk_coverage
    risks = [_share(curve.risk[curve.coverage.index(share)]) for share in SHOWN_COVERAGES]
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
            _number(view.weight),
            _share(view.ood_rate),
            _share(view.conflict_rate),
            _share(view.alone.accuracy if view.alone else None),
            _share(view.left_out.accuracy if view.left_out else None),
        ]
        for name, view in found.views.items()
    ]
    header = ["View", "Rows", "Mean weight", "OOD", "Conflict", "Alone", "Left out"]
    if found.protocols is None:
        return TextTable("Views", header[:-2], [row[:-2] for row in rows])
    sample = found.protocols.clean
    place = f" on a sample of {sample.rows:,} rows" if sample.rows < found.clean.rows else ""
    caption = f"Alone and left out are accuracies{place}; all views give {_share(sample.accuracy)}."
    return TextTable("Views", header, rows, caption)


def _robustness(run: Robustness, total: int) -> TextTable:
    noise, missing, conflict = run.noise, run.missing_views, run.conflict
    rows = [
        ["Undamaged", _share(run.clean.accuracy), ""],
        [
            f"Noise on {noise.noisy_views} of the views",
            _share(noise.accuracy),
            f"{_share(noise.accuracy_by_level[-1])} at the strongest level",
        ],
    ]
    if missing:
        detail = f"OOD flag {_share(missing.ood_rate)}, coverage {_share(missing.set_coverage)}"
        rows.append(["Missing views", _share(missing.accuracy), detail])
    if conflict:
        detail = f"AUROC {_number(conflict.auroc)}, flagged {_share(conflict.flagged)}"
        rows.append(["Conflicting views", _share(conflict.accuracy), detail])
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
            *map(_share, (fault.named, fault.healthy_named, fault.ood_rate)),
            *map(_share, (fault.accuracy, fault.undamaged_accuracy)),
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
        [KINDS[name], f"{k.rows:,}", _share(k.flagged), _number(k.auroc), _share(k.fpr95)]
        for name, k in kinds.items()
        if k
    ]
    return TextTable(
        "Strange rows",
        ["Kind", "Rows", "Flagged", "AUROC", "FPR95"],
        rows,
        "FPR95: the strange rows that pass when 95% of the data passes.",
    )


def _share(value: float | None) -> str:
    return NOTHING if value is None else f"{value:.2%}"


def _number(value: float | None, digits: int = 3) -> str:
    return NOTHING if value is None else f"{value:.{digits}f}"

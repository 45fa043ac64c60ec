"""A comparison of two models as tables of text."""

from viewfuse_evaluation.compare import COMPARE_LEVEL, RECALL_TOLERANCE, Comparison
from viewfuse_evaluation.report.cells import TextTable, percent, printable
from viewfuse_evaluation.report.claims import change_cells, changes

SHOWN_ROWS, SHOWN_CLASSES = 10, 20
_HEADLINES = {
    "worse": "The new model is clearly worse",
    "better": "The new model is clearly better",
    "unclear": "Neither model is clearly better",
}


def summarise_comparison(found: Comparison) -> list[TextTable]:
    title = f"{_HEADLINES[found.verdict]}: {found.old} against {found.new}, on {found.rows:,} rows"
    reasons = printable(" ".join(found.reasons))
    tables = [changes(title, ("Old", "New"), found.figures, reasons, COMPARE_LEVEL)]
    return [
        table
        for table in (*tables, _classes(found), *_disagreement(found), _rows(found))
        if table.rows
    ]


def _classes(found: Comparison) -> TextTable:
    rows = [
        [printable(own.label), f"{own.rows:,}", *change_cells(own.recall)]
        for own in found.by_class[:SHOWN_CLASSES]
    ]
    caption = (
        "The class that lost the most comes first. A clear loss counts against the new model if it "
        f"is over {100 * RECALL_TOLERANCE:g} points, or leaves the class below its min_recall."
    )
    if len(rows) < len(found.by_class):
        caption += f" JSON has all {len(found.by_class):,}."
    header = ["Class", "Rows", "Old", "New", "Change", "Interval"]
    return TextTable("Recall of each class", header, rows, caption)


def _disagreement(found: Comparison) -> list[TextTable]:
    own = found.disagreement
    pairs = [["any", "any other", percent(own.share)]]
    pairs += [[printable(p.old), printable(p.new), percent(p.share)] for p in own.classes]
    slices = [
        [
            printable(f"{s.view}.{s.feature}"),
            printable(s.values),
            percent(s.share),
            percent(s.disagreement),
        ]
        for s in own.slices
    ]
    title = (
        f"The models disagree in {percent(own.share)} of the traffic, judged by {own.rows:,} rows"
    )
    caption = f"In {percent(own.unreferred)} they disagree and neither refers the row."
    return [
        TextTable(title, ["Old label", "New label", "Share"], pairs, caption, ("New label",)),
        TextTable(
            "Where they disagree most",
            ["Column", "Values", "Share", "Disagreement"],
            slices,
            prose=("Values",),
        ),
    ]


def _rows(found: Comparison) -> TextTable:
    changed = found.changed
    rows = [
        [
            printable(cell)
            for cell in (row.row if row.id is None else row.id, row.label, row.old, row.new)
        ]
        for row in changed.examples[:SHOWN_ROWS]
    ]
    caption = (
        f"Rows that changed their label: {changed.rows:,}. From right to wrong: "
        f"{changed.spoilt:,}. From wrong to right: {changed.mended:,}. Listed in JSON: "
        f"{len(changed.examples):,}."
    )
    return TextTable("Changed answers", ["Row", "True", "Old", "New"], rows, caption)

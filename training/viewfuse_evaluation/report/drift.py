"""A report of the drift check as a table of text."""

from viewfuse.drift.check import FEWEST_ROWS, Report, drifted
from viewfuse_evaluation.report.cells import TextTable, printable


def drift_table(report: Report) -> TextTable:
    rows = [
        [printable(name), printable(entry["change"]), f"{entry['distance']:.2f}"]
        for name, entry in drifted(report)
    ]
    title = f"{'Drift' if rows else 'No drift'} in {report['rows']:,} rows"
    caption = (
        "A column is listed if it differs from the training rows both clearly and by enough to "
        "matter. The distance goes from 0 to 1."
    )
    if report["rows"] < FEWEST_ROWS:
        title, caption = "Drift was not judged", f"That takes {FEWEST_ROWS} rows drawn at random."
    return TextTable(title, ["Column", "Change", "Distance"], rows, caption, ("Change",))

"""Findings as one HTML page that loads nothing and runs nothing."""

import base64
import os
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

from viewfuse.drift.check import Report
from viewfuse.errors import SettingsError
from viewfuse_evaluation.findings import Evaluation
from viewfuse_evaluation.report import claims
from viewfuse_evaluation.report.cells import TextTable, printable
from viewfuse_evaluation.report.drift import drift_table
from viewfuse_evaluation.report.plots import draw_drift, draw_plots
from viewfuse_evaluation.report.tables import details

PHONE_COLUMNS = 3
"""The most columns that fit side by side on a phone."""

_PROSE = ' class="prose"'
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 15px/1.45 system-ui, sans-serif; color: #1c2330; background: #fff;
       max-width: 72rem; margin: 2rem auto; padding: 0 1rem }}
h1, h2, li, th {{ overflow-wrap: anywhere }}
h1 {{ font-size: 1.5rem }}
h2 {{ font-size: 1.05rem; margin: 0 0 .4rem }}
.plots {{ display: grid; grid-template-columns: repeat(auto-fit, minmax(min(20rem, 100%), 1fr));
         column-gap: 2rem }}
section {{ break-inside: avoid; padding-bottom: 2rem }}
table {{ border-collapse: collapse; width: 100%; font-size: .9rem;
        font-variant-numeric: tabular-nums }}
tr {{ border-bottom: 1px solid #dde2ea }}
th, td {{ padding: .25rem .4rem; text-align: right }}
th:first-child {{ text-align: left }}
thead th {{ overflow-wrap: normal }}
tbody th {{ font-weight: normal; min-width: 5rem }}
.prose {{ text-align: left; overflow-wrap: anywhere }}
small {{ color: #545e70; font-size: .8rem; white-space: nowrap }}
.broken {{ background: #fde7e7 }} .broken td:first-of-type {{ color: #a30d0d; font-weight: 700 }}
.unclear {{ background: #fff7e0 }} .unclear td:first-of-type {{ color: #7a5200; font-weight: 600 }}
.kept td:first-of-type {{ color: #11642e; font-weight: 600 }}
p {{ color: #545e70; font-size: .85rem; margin: .4rem 0 0 }}
ul {{ background: #fff7e0; padding: .6rem 2rem; margin-bottom: 2rem }}
img {{ width: 100%; max-width: 28rem }}
/* On a small screen, a row of a wide table becomes a block, with a heading in each cell. */
@media (max-width: 60rem) {{
  .wide thead, .wide td:empty {{ display: none }}
  .wide tr {{ display: grid; grid-template-columns: repeat(auto-fill, minmax(6.5rem, 1fr));
             padding: .3rem 0 }}
  .wide tbody th {{ grid-column: 1 / -1; font-weight: 600 }}
  .wide .prose {{ grid-column: 1 / -1 }}
  .wide td {{ text-align: left; overflow-wrap: anywhere }}
  .wide td::before {{ content: attr(data-heading); display: block; color: #545e70;
                     font-size: .8rem }}
}}
</style>
</head>
<body>
<h1>{title}</h1>
{notes}
<main>
{tables}
<div class="plots">{plots}</div>
{last}
</main>
</body>
</html>
"""


def render(found: Evaluation, title: str) -> str:
    last = [claims.every_class(found), *([drift_table(found.drift)] if found.drift else [])]
    return render_page(
        title, found.notes, claims.tables(found) + details(found), draw_plots(found), last
    )


def render_drift(report: Report, title: str) -> str:
    return render_page(title, [], [drift_table(report)], draw_drift(report))


def render_page(
    title: str,
    notes: Sequence[str],
    tables: Sequence[TextTable],
    plots: Mapping[str, bytes] | None = None,
    last: Sequence[TextTable] = (),
) -> str:
    figures = [
        f'<section><h2>{name}</h2><img alt="{name}" '
        f'src="data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"></section>'
        for heading, svg in (plots or {}).items()
        for name in [escape(printable(heading))]
    ]
    items = "".join(f"<li>{escape(printable(note))}</li>" for note in notes)
    return _PAGE.format(
        title=escape(printable(title)),
        notes=f"<ul>{items}</ul>" if items else "",
        tables="\n".join(map(_section, tables)),
        plots="\n".join(figures),
        last="\n".join(map(_section, last)),
    )


def check_destination(path: Path) -> None:
    """Refuse a bad path before the work. The suffix keeps a slip from replacing a data file."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise SettingsError(f"--report: expected a file name that ends in .html, got {path}")
    if os.path.isdir(path):  # noqa: PTH112  Path.is_dir raises on a name that is too long.
        raise SettingsError(f"cannot write the report to {path}: it is a folder")
    if not os.access(path.parent, os.W_OK):
        raise SettingsError(
            f"cannot write the report to {path}: the folder {path.parent} is absent or read-only"
        )


def write_report(path: Path, page: str) -> None:
    """Replace the file whole, so that a failure leaves an earlier report as it was."""
    partial = path.with_name(f".viewfuse-report-{os.getpid()}")
    try:
        try:
            partial.write_text(page, encoding="utf-8")
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise SettingsError(f"cannot write the report to {path}: {error.strerror}") from error


def _section(table: TextTable) -> str:
    header = "".join(
        f'<th scope="col"{_PROSE * (cell in table.prose)}>{escape(cell)}</th>'
        for cell in table.header
    )
    rows = "\n".join(_row(table, row) for row in table.rows)
    kind = "wide" if len(table.header) > PHONE_COLUMNS else "narrow"
    caption = f"<p>{escape(table.caption)}</p>" if table.caption else ""
    return (
        f'<section><h2>{escape(table.title)}</h2><table class="{kind}">'
        f"<thead><tr>{header}</tr></thead>\n<tbody>{rows}</tbody></table>{caption}</section>"
    )


def _row(table: TextTable, row: list[str]) -> str:
    cells = "".join(
        f'<td data-heading="{escape(name)}"{_PROSE * (name in table.prose)}>{_cell(cell)}</td>'
        for name, cell in zip(table.header[1:], row[1:], strict=True)
    )
    return f'<tr class="{table.verdict_of(row)}"><th scope="row">{escape(row[0])}</th>{cells}</tr>'


def _cell(text: str) -> str:
    value, _, interval = map(escape, text.partition("\n"))
    return f"{value}<br><small>{interval}</small>" if interval else value

"""What `evaluate`, `validate` and `compare` share: their flags, and how they show findings."""

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from viewfuse.data import ReadOptions

if TYPE_CHECKING:
    from viewfuse_evaluation.compare import Contender
    from viewfuse_evaluation.findings import Evaluation
    from viewfuse_evaluation.report.cells import TextTable

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, not tables.")]
ReportOption = Annotated[
    Path | None, typer.Option(metavar="FILE.html", help="Also write a page with plots.")
]
ByOption = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="Also give the figures for each value of this column."),
]
SampleOption = Annotated[
    int | None,
    typer.Option(
        min=0,
        metavar="ROWS",
        help="The most rows that the robustness protocols damage; 0 skips them.",
        show_default="1000, or 200 with images or text",
    ),
]
StrictOption = Annotated[bool, typer.Option("--strict", help="Exit with 1 if a promise is broken.")]

_COLOURS = {"broken": "bold red", "unclear": "yellow"}


def open_model(path: Path, data: Path, options: ReadOptions, device: str) -> "Contender":
    """A model, and the data as read for it. Rows are grouped by the column that training was."""
    from viewfuse import Predictor
    from viewfuse.artifact.digests import met_digests
    from viewfuse.artifact.store import LEARNT, Artifact
    from viewfuse.data import open_source
    from viewfuse_evaluation.compare import Contender

    artifact = Artifact.open(path)
    manifest = artifact.manifest
    predictor = Predictor.load(f"{artifact.path}@{manifest.version}", device=device)
    views, columns = manifest.views, manifest.columns
    source = open_source(data, options, purpose="evaluate", views=views, columns=columns)
    if LEARNT in manifest.files and not artifact.has(LEARNT):
        print_notes(
            [f"the state of {path} is not here, so nothing checks that these rows are new to it"]
        )
    return Contender(predictor, source, met_digests(artifact))


def check_report(report: Path | None) -> None:
    if report is not None:
        from viewfuse_evaluation.report.page import check_destination

        check_destination(report)


def show(found: "Evaluation", title: str, as_json: bool, report: Path | None, strict: bool) -> None:
    from viewfuse_evaluation.report.tables import summarise

    print_notes(found.notes)
    # The report comes first, so that a reader such as `head` cannot cut it off.
    try:
        if report is not None:
            from viewfuse_evaluation.report.page import render, write_report

            write_report(report, render(found, title))
            print(f"wrote {report}", file=sys.stderr)
    finally:
        print_findings(found.to_json() if as_json else summarise(found))
    if strict and found.verdict == "broken":
        raise typer.Exit(1)


def print_notes(notes: list[str]) -> None:
    from viewfuse_evaluation.report.cells import printable

    for note in notes:
        print(f"note: {printable(note)}", file=sys.stderr)


def print_findings(findings: "dict[str, object] | list[TextTable]") -> None:
    """JSON or tables. A reader that leaves early must not cost `--strict` its exit status."""
    try:
        print(
            json.dumps(findings, allow_nan=False)
            if isinstance(findings, dict)
            else _draw(findings),
            flush=True,
        )
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _draw(tables: "list[TextTable]") -> str:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, emoji=False, highlight=False)
    with console.capture() as drawn:
        for table in tables:
            grid = Table(
                box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
            )
            for position, name in enumerate(table.header):
                figures = position and name not in table.prose
                grid.add_column(name, justify="right" if figures else "left", overflow="fold")
            for row in table.rows:
                grid.add_row(*map(_encodable, row), style=_COLOURS.get(table.verdict_of(row)))
            console.print(_encodable(table.title), style="bold")
            console.print(grid)
            console.print(f"{_encodable(table.caption)}\n" if table.caption else "", style="dim")
    return drawn.get().removesuffix("\n")


def _encodable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)

"""What the commands that judge a model share: their flags, and how they show findings."""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from viewfuse import Predictor
from viewfuse.artifact.digests import met_digests
from viewfuse.artifact.store import LEARNT, Artifact
from viewfuse.data import ReadOptions, open_source
from viewfuse.scoring.chunks import Scored
from viewfuse_evaluation.report.cells import TextTable, printable

if TYPE_CHECKING:
    from viewfuse_evaluation.compare import Contender
    from viewfuse_evaluation.findings import Evaluation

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


def open_model(
    artifact: Artifact, data: Path | None, options: ReadOptions, device: str
) -> "Contender":
    """A model, and the data as read for it. Rows are grouped by the column that training was."""
    from viewfuse_evaluation.compare import Contender

    manifest = artifact.manifest
    predictor = Predictor.load(f"{artifact.path}@{manifest.version}", device=device)
    views, columns = manifest.views, manifest.columns
    source = (
        open_source(data, options, purpose="evaluate", views=views, columns=columns)
        if data
        else None
    )
    if LEARNT in manifest.files and not artifact.has(LEARNT):
        print_notes(
            [
                f"the state of {artifact.path} is not here, so nothing checks that these rows are "
                "new to it"
            ]
        )
    return Contender(predictor, source, met_digests(artifact))


def check_report(report: Path | None) -> None:
    if report is not None:
        from viewfuse_evaluation.report.page import check_destination

        check_destination(report)


def show(found: "Evaluation", title: str, as_json: bool, report: Path | None, strict: bool) -> None:
    from viewfuse_evaluation.report.tables import summarise

    def page() -> str:
        from viewfuse_evaluation.report.page import render

        return render(found, title)

    print_notes(found.notes)
    deliver(found.to_json() if as_json else summarise(found), report, page)
    if strict and found.verdict == "broken":
        raise typer.Exit(1)


def deliver(
    findings: "dict[str, object] | list[TextTable]", report: Path | None, page: Callable[[], str]
) -> None:
    """The report comes first, so that a reader such as `head` cannot cut it off."""
    try:
        if report is not None:
            from viewfuse_evaluation.report.page import write_report

            write_report(report, page())
            print(f"wrote {report}", file=sys.stderr)
    finally:
        print_findings(findings)


def with_notes(chunks: Iterable[Scored]) -> Iterator[Scored]:
    """Pass the chunks on. Each note is printed when first seen, and the repairs at the end."""
    seen, repairs = set[str](), Counter[str]()
    for chunk in chunks:
        print_notes([note for note in chunk.notes if note not in seen])
        seen.update(chunk.notes)
        repairs += chunk.repairs
        yield chunk
    print_notes([f"{count:,} {phrase}" for phrase, count in repairs.items()])


def print_notes(notes: list[str]) -> None:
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
            if table.rows:
                console.print(grid)
            console.print(f"{_encodable(table.caption)}\n" if table.caption else "", style="dim")
    return drawn.get().removesuffix("\n")


def _encodable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)

"""`viewfuse evaluate`: measure a model on labelled rows."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from viewfuse.data import ReadOptions
from viewfuse_cli.data_options import with_read_options
from viewfuse_cli.shared_options import ArtifactArgument, DataArgument, Device, DeviceOption

if TYPE_CHECKING:
    from viewfuse_training.evaluation.summary import TextTable


@with_read_options
def evaluate(
    artifact: ArtifactArgument,
    data: DataArgument,
    ood: Annotated[
        Path | None,
        typer.Option(metavar="DATA", help="Rows that should be flagged: adds AUROC and FPR95."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not tables.")] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write a page with plots.")
    ] = None,
    sample: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="ROWS",
            help="The most rows that the robustness protocols damage; 0 skips them.",
            show_default="1000, or 200 with images or text",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the sample and the damage.")] = 0,
    device: DeviceOption = Device.auto,
    *,
    read_options: ReadOptions,
) -> None:
    """Measure a model's accuracy, calibration and robustness on labelled rows."""
    from viewfuse import Predictor
    from viewfuse.data import open_source
    from viewfuse_training.evaluation.assess import assess
    from viewfuse_training.evaluation.summary import printable, summarise
    from viewfuse_training.progress import ConsoleProgress

    if report is not None:
        from viewfuse_training.evaluation.report import check_destination, render, write_report

        check_destination(report)
    predictor, progress = Predictor.load(artifact, device=device.value), ConsoleProgress()
    views = predictor.manifest.views
    source = open_source(data, read_options, purpose="evaluate", views=views)
    # The OOD data need not have the part of DATA that was asked for.
    ood_options = replace(read_options, split="all" if read_options.split == "all" else None)
    strange = open_source(ood, ood_options, purpose="predict", views=views) if ood else None
    found = assess(predictor, source, ood=strange, sample_rows=sample, seed=seed, progress=progress)
    for note in found.notes:
        progress.note(f"note: {printable(note)}")
    # The report comes first, so that a reader such as `head` cannot cut it off.
    try:
        if report is not None:
            title = f"{artifact.resolve().name} on {data.resolve().name}"
            write_report(report, render(found, title))
            progress.note(f"wrote {report}")
    finally:
        if as_json:
            print(json.dumps(found.to_json(), allow_nan=False))
        else:
            _print_tables(summarise(found))


def _print_tables(tables: "list[TextTable]") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, emoji=False, highlight=False)
    for table in tables:
        grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for position, name in enumerate(table.header):
            grid.add_column(name, justify="right" if position else "left", overflow="fold")
        for row in table.rows:
            grid.add_row(*map(_encodable, row))
        console.print(table.title, style="bold")
        console.print(grid)
        console.print(f"{table.caption}\n" if table.caption else "", style="dim")


def _encodable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)

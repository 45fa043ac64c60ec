"""`viewfuse compare`: two models on the same labelled rows."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from viewfuse.data import ReadOptions
from viewfuse_cli import reporting
from viewfuse_cli.data_options import with_read_options
from viewfuse_cli.shared_options import DataArgument, Device, DeviceOption


@with_read_options
def compare(
    old: Annotated[Path, typer.Argument(help="The old model's folder, or FOLDER@VERSION.")],
    new: Annotated[Path, typer.Argument(help="The new model's folder, or FOLDER@VERSION.")],
    data: DataArgument,
    as_json: reporting.JsonOption = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 1 if the new model is clearly worse.")
    ] = False,
    device: DeviceOption = Device.auto,
    *,
    read_options: ReadOptions,
) -> None:
    """Compare two models on the same labelled rows, and say whether the new one is better."""
    from viewfuse.progress import ConsoleProgress
    from viewfuse_evaluation import compare as comparison
    from viewfuse_evaluation.report.comparison import summarise_comparison

    models = [reporting.open_model(path, data, read_options, device.value) for path in (old, new)]
    found = comparison.compare(models[0], models[1], ConsoleProgress())
    reporting.print_notes(found.notes)
    reporting.print_findings(asdict(found) if as_json else summarise_comparison(found))
    if strict and found.verdict == "worse":
        raise typer.Exit(1)

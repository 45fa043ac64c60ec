"""`viewfuse validate`: cross-validate the whole training."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from viewfuse.data import ReadOptions, read_dataset
from viewfuse.scoring.writers import choose_writer, replacing
from viewfuse_cli import reporting
from viewfuse_cli.data_options import with_read_options
from viewfuse_cli.shared_options import DataArgument, Device, DeviceOption
from viewfuse_cli.train import ConfigOption, MethodOption, SeedOption, training_settings


@with_read_options
def validate(
    data: DataArgument,
    folds: Annotated[int, typer.Option(min=2, help="How many models to train.")] = 5,
    method: MethodOption = None,
    seed: SeedOption = None,
    config: ConfigOption = None,
    by: reporting.ByOption = None,
    as_json: reporting.JsonOption = False,
    report: reporting.ReportOption = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the out-of-fold answers, as predict does."),
    ] = None,
    strict: reporting.StrictOption = False,
    sample: reporting.SampleOption = None,
    device: DeviceOption = Device.auto,
    *,
    read_options: ReadOptions,
) -> None:
    """Cross-validate training on labelled rows, beside a logistic regression."""
    from viewfuse.progress import ConsoleProgress
    from viewfuse_evaluation.slices import read_slices

    settings = training_settings(config, method, seed=seed, keep_state=False)
    reporting.check_report(report)
    write = None if out is None else choose_writer(out, data)
    rows = read_dataset(data, read_options, purpose="train")
    slices = read_slices(data, by, read_options, "train") if by else None

    from viewfuse_evaluation.validation import run

    found, answers, judged = run.validate(
        rows,
        settings,
        folds,
        slices=slices,
        sample_rows=sample,
        device=device.value,
        progress=ConsoleProgress(),
    )
    try:
        if out and write:
            with replacing(out) as file:
                write([(answers, None if rows.ids is None else rows.ids[judged])], file)
            print(f"wrote {out}", file=sys.stderr)
    finally:
        reporting.show(found, f"Cross-validation on {data.resolve().name}", as_json, report, strict)

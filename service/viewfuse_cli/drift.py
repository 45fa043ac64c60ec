"""`viewfuse drift`: compare the rows of a file with a model's training rows."""

from typing import Annotated

import numpy as np
import typer

from viewfuse.artifact.store import Artifact
from viewfuse.data import ReadOptions, open_source
from viewfuse.drift.check import FEWEST_ROWS, DriftCheck, no_summary
from viewfuse.errors import DataError
from viewfuse.scoring.chunks import Scorer, score_source
from viewfuse_cli import reporting
from viewfuse_cli.data_options import with_read_options
from viewfuse_cli.shared_options import ArtifactArgument, DataArgument, Device, DeviceOption


@with_read_options
def drift(
    artifact: ArtifactArgument,
    data: DataArgument,
    as_json: reporting.JsonOption = False,
    report: reporting.ReportOption = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 1 if a column drifted.")
    ] = False,
    device: DeviceOption = Device.auto,
    *,
    read_options: ReadOptions,
) -> None:
    """Say which columns of a file differ from the model's training rows, and how."""
    from viewfuse_evaluation.report.drift import drift_table

    reporting.check_report(report)
    model = Artifact.open(artifact)
    manifest, files = model.manifest, model.served_files()
    if (check := DriftCheck.of(manifest, files)) is None:
        raise no_summary(manifest.version)
    views, columns = manifest.views, manifest.columns
    source = open_source(data, read_options, purpose="predict", views=views, columns=columns)
    chunks = score_source(Scorer(manifest, files, device.value, source.rows), source, None)
    values = np.concatenate([chunk.readings for chunk in reporting.with_notes(chunks)])
    if len(values) < FEWEST_ROWS:
        raise DataError(
            f"drift takes {FEWEST_ROWS} rows that were drawn at random, "
            f"and {data} gives {len(values)}",
            code="too_few_rows",
        )
    found = check.judge(values)

    def page() -> str:
        from viewfuse_evaluation.report.page import render_drift

        title = f"{artifact.resolve().name} on {data.resolve().name}"
        return render_drift(check.judge(values, plots=True), title)

    reporting.deliver(found if as_json else [drift_table(found)], report, page)
    if strict and found["drifted"]:
        raise typer.Exit(1)

"""`viewfuse evaluate`: measure a model on labelled rows."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from viewfuse.artifact.store import Artifact
from viewfuse.data import ReadOptions, open_source
from viewfuse_cli import reporting
from viewfuse_cli.data_options import with_read_options
from viewfuse_cli.shared_options import ArtifactArgument, DataArgument, Device, DeviceOption


@with_read_options
def evaluate(
    artifact: ArtifactArgument,
    data: DataArgument,
    ood: Annotated[
        Path | None,
        typer.Option(metavar="DATA", help="Rows that should be flagged: adds AUROC and FPR95."),
    ] = None,
    by: reporting.ByOption = None,
    as_json: reporting.JsonOption = False,
    report: reporting.ReportOption = None,
    strict: reporting.StrictOption = False,
    sample: reporting.SampleOption = None,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the sample and the damage.")] = 0,
    device: DeviceOption = Device.auto,
    *,
    read_options: ReadOptions,
) -> None:
    """Measure a model on labelled rows, and say whether it keeps its promises."""
    from viewfuse.progress import ConsoleProgress
    from viewfuse_evaluation.assess import assess
    from viewfuse_evaluation.slices import read_slices

    reporting.check_report(report)
    model = reporting.open_model(Artifact.open(artifact), data, read_options, device.value)
    predictor, source, learnt, _ = model
    assert source is not None
    views, columns = predictor.manifest.views, predictor.manifest.columns
    # The OOD data need not have the part of DATA that was asked for.
    ood_options = replace(read_options, split="all" if read_options.split == "all" else None)
    found = assess(
        predictor,
        source,
        ood=open_source(ood, ood_options, purpose="predict", views=views) if ood else None,
        slices=read_slices(data, by, read_options, "evaluate", views, columns) if by else None,
        learnt=learnt,
        sample_rows=sample,
        seed=seed,
        progress=ConsoleProgress(),
    )
    title = f"{artifact.resolve().name} on {data.resolve().name}"
    reporting.show(found, title, as_json, report, strict)

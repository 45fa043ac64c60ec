"""`viewfuse predict`."""

import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from viewfuse.artifact.store import Artifact, split_version
from viewfuse.batch import Array
from viewfuse.data import ReadOptions, open_source
from viewfuse.data.messages import counted
from viewfuse.drift.check import DriftCheck, drifted
from viewfuse.scoring.chunks import Scored, Scorer, score_source
from viewfuse.scoring.writers import Answers, choose_writer, replacing, write_json_lines
from viewfuse_cli.data_options import with_read_options
from viewfuse_cli.reporting import print_notes, with_notes
from viewfuse_cli.shared_options import (
    ArtifactArgument,
    DataArgument,
    Device,
    DeviceOption,
    SchedulerOption,
)

LISTED_COLUMNS = 10


@with_read_options
def predict(
    artifact: ArtifactArgument,
    data: DataArgument,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .csv, .tsv, .parquet or .jsonl file to write."),
    ] = None,
    device: DeviceOption = Device.auto,
    scheduler: SchedulerOption = None,
    *,
    read_options: ReadOptions,
) -> None:
    """Predict for every row of a file or folder, as JSON Lines unless --out is given."""
    write = (
        write_json_lines if out is None else choose_writer(out, data, split_version(artifact)[0])
    )
    model = Artifact.open(artifact)
    views, columns = model.manifest.views, model.manifest.columns
    source = open_source(data, read_options, purpose="predict", views=views, columns=columns)
    scorer, readings = (
        Scorer(model.manifest, model.served_files(), device.value, source.rows),
        list[Array](),
    )
    with ExitStack() as stack:
        runner = None
        if scheduler is not None:
            from viewfuse.scoring.runner import open_runner

            runner = stack.enter_context(open_runner(scheduler))
        file = sys.stdout.buffer if out is None else stack.enter_context(replacing(out))
        write(_answers(score_source(scorer, source, runner), readings), file)
        file.flush()
    if out is not None:
        print(f"wrote {counted(source.rows, 'prediction')} to {out}", file=sys.stderr)
    if readings and (check := DriftCheck.of(scorer.manifest, scorer.files)):
        changes = drifted(check.judge(np.concatenate(readings)))
        notes = [f"drift in {name}: {entry['change']}" for name, entry in changes[:LISTED_COLUMNS]]
        if more := len(changes[LISTED_COLUMNS:]):
            notes.append(f"drift in {more:,} more, which `viewfuse drift` lists")
        print_notes(notes)


def _answers(chunks: Iterable[Scored], readings: list[Array]) -> Answers:
    for chunk in with_notes(chunks):
        readings += [] if chunk.readings is None else [chunk.readings]
        yield chunk.predictions, chunk.ids

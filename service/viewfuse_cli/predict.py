"""`viewfuse predict`."""

import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from viewfuse.artifact.store import Artifact, split_version
from viewfuse.data import ReadOptions, open_source
from viewfuse.data.messages import counted
from viewfuse.scoring.chunks import Scored, Scorer, score_source
from viewfuse.scoring.writers import Answers, choose_writer, replacing, write_json_lines
from viewfuse_cli.data_options import with_read_options
from viewfuse_cli.shared_options import (
    ArtifactArgument,
    DataArgument,
    Device,
    DeviceOption,
    SchedulerOption,
)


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
    scorer = Scorer(model.manifest, model.served_files(), device.value)
    source = open_source(data, read_options, purpose="predict", views=views, columns=columns)
    with ExitStack() as stack:
        runner = None
        if scheduler is not None:
            from viewfuse.scoring.runner import open_runner

            runner = stack.enter_context(open_runner(scheduler))
        file = sys.stdout.buffer if out is None else stack.enter_context(replacing(out))
        write(_with_notes(score_source(scorer, source, runner)), file)
        file.flush()
    if out is not None:
        print(f"wrote {counted(source.rows, 'prediction')} to {out}", file=sys.stderr)


def _with_notes(chunks: Iterable[Scored]) -> Answers:
    """Pass the answers on. Each note is printed when first seen, and the repairs at the end."""
    seen, repairs = set[str](), Counter[str]()
    for chunk in chunks:
        for note in chunk.notes:
            if note not in seen:
                seen.add(note)
                print(f"note: {note}", file=sys.stderr)
        repairs += chunk.repairs
        yield chunk.predictions, chunk.ids
    for phrase, count in repairs.items():
        print(f"note: {count:,} {phrase}", file=sys.stderr)

"""`viewfuse explain`."""

import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import orjson
import typer

from viewfuse import Predictor
from viewfuse.artifact.store import split_version
from viewfuse.data import ReadOptions, open_source
from viewfuse.data.messages import counted, shown
from viewfuse.errors import SettingsError
from viewfuse.explain.explainer import TOP
from viewfuse.explain.ranking import FeatureRanking
from viewfuse.scoring.chunks import decode_chunks
from viewfuse.scoring.writers import choose_writer, replacing
from viewfuse_cli.data_options import with_read_options
from viewfuse_cli.shared_options import ArtifactArgument, DataArgument, Device, DeviceOption

_ENDINGS = (".jsonl", ".ndjson", ".json")


@with_read_options
def explain(
    artifact: ArtifactArgument,
    data: DataArgument,
    top: Annotated[int, typer.Option(min=1, help="The most features to list for a row.")] = TOP,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .jsonl file to write.")
    ] = None,
    device: DeviceOption = Device.auto,
    *,
    read_options: ReadOptions,
) -> None:
    """Say which views and features drove the label of every row, as JSON Lines."""
    if out is not None:
        if out.suffix.lower() not in _ENDINGS or out.is_dir():
            raise SettingsError(
                f"--out: expected a file that ends in .jsonl, got {shown(out, 200)}"
            )
        choose_writer(out, data, split_version(artifact)[0])  # It guards the data and the model.
    predictor = Predictor.load(artifact, device=device.value)
    views, columns = predictor.manifest.views, predictor.manifest.columns
    source = open_source(data, read_options, purpose="predict", views=views, columns=columns)
    chunks = (chunk for part in source.parts for chunk in part.chunks())
    ranking, notes, repairs = FeatureRanking(), set[str](), Counter[str]()
    with nullcontext(sys.stdout.buffer) if out is None else replacing(out) as file:
        for piece in decode_chunks(chunks, predictor.decoder):
            for note in piece.dataset.notes:
                if note not in notes:
                    notes.add(note)
                    print(f"note: {note}", file=sys.stderr)
            repairs += piece.repairs
            ids = None if piece.dataset.ids is None else piece.dataset.ids.tolist()
            for found in predictor.explainer.explain(predictor.run, piece.batch, top, ids):
                ranking.add(found)
                file.write(orjson.dumps(found, option=orjson.OPT_APPEND_NEWLINE))
        file.flush()
    for phrase, count in repairs.items():
        print(f"note: {count:,} {phrase}", file=sys.stderr)
    if out is not None:
        print(f"wrote {counted(ranking.rows, 'explanation')} to {out}", file=sys.stderr)
        print("the largest effects on the log odds, on average over the rows:", file=sys.stderr)
        for entry in ranking.summary(top)["features"]:
            name = shown(f"{entry['view']}.{entry['feature']}")
            print(f"  {entry['effect']:7.3f}  {name}", file=sys.stderr)

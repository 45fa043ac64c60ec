"""`viewfuse train`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from viewfuse.artifact.store import check_destination
from viewfuse.data import ReadOptions, open_source
from viewfuse_cli.data_options import with_read_options
from viewfuse_cli.shared_options import (
    DataArgument,
    Device,
    DeviceOption,
    OutOption,
    SchedulerOption,
)
from viewfuse_cli.summary import saved_line


class Method(StrEnum):
    mgp = "mgp"
    etp = "etp"


@with_read_options
def train(
    data: DataArgument,
    out: OutOption,
    method: Annotated[Method | None, typer.Option(show_default="mgp")] = None,
    seed: Annotated[int | None, typer.Option(show_default="0")] = None,
    device: DeviceOption = Device.auto,
    config: Annotated[
        Path | None, typer.Option(help="Settings in TOML. Flags win over it.", metavar="FILE")
    ] = None,
    no_state: Annotated[
        bool, typer.Option("--no-state", help="Leave out the rows and sums that update needs.")
    ] = False,
    scheduler: SchedulerOption = None,
    *,
    read_options: ReadOptions,
) -> None:
    """Train a model on labelled rows, and save it as an artifact."""
    from viewfuse_training.progress import ConsoleProgress
    from viewfuse_training.settings import parse_settings, read_settings

    fields = read_settings(config).model_dump(exclude_unset=True) if config else {}
    flags = {
        "method": method and method.value,
        "seed": seed,
        "keep_state": False if no_state else None,
    }
    settings = parse_settings(fields | {k: v for k, v in flags.items() if v is not None})
    check_destination(out)
    source = open_source(data, read_options, purpose="train")

    from viewfuse_training import pipeline

    trained = pipeline.train(
        source, settings, device=device.value, progress=ConsoleProgress(), scheduler=scheduler
    )
    print(saved_line(trained.save(out)))

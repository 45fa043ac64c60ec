"""`viewfuse train`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from viewfuse.artifact.store import check_destination
from viewfuse.data import ReadOptions, open_source
from viewfuse.data.infer.description import describe_schema
from viewfuse.errors import SettingsError
from viewfuse_cli.data_options import with_read_options
from viewfuse_cli.shared_options import (
    DataArgument,
    Device,
    DeviceOption,
    OutOption,
    SchedulerOption,
)
from viewfuse_cli.summary import saved_line

if TYPE_CHECKING:
    from viewfuse_training.settings import Settings


class Method(StrEnum):
    mgp = "mgp"
    etp = "etp"


MethodOption = Annotated[Method | None, typer.Option(show_default="mgp")]
SeedOption = Annotated[int | None, typer.Option(show_default="0")]
ConfigOption = Annotated[
    Path | None, typer.Option(help="Settings in TOML. Flags win over it.", metavar="FILE")
]


def training_settings(config: Path | None, method: Method | None, **flags: object) -> "Settings":
    """The settings of a file, under the flags that were given."""
    from viewfuse_training.settings import parse_settings, read_settings

    fields = read_settings(config).model_dump(exclude_unset=True) if config else {}
    flags["method"] = method and method.value
    return parse_settings(fields | {k: v for k, v in flags.items() if v is not None})


@with_read_options
def train(
    data: DataArgument,
    out: Annotated[Path | None, get_args(OutOption)[1]] = None,
    method: MethodOption = None,
    seed: SeedOption = None,
    device: DeviceOption = Device.auto,
    config: ConfigOption = None,
    no_state: Annotated[
        bool, typer.Option("--no-state", help="Leave out the rows and sums that update needs.")
    ] = False,
    scheduler: SchedulerOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print what each column is taken for, and stop.")
    ] = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Train a model on labelled rows, and save it as an artifact."""
    if out is None and not dry_run:
        raise SettingsError("--out: expected the folder to save the model in, or --dry-run")
    settings = training_settings(config, method, seed=seed, keep_state=False if no_state else None)
    if out is not None:
        check_destination(out)
    source = open_source(data, read_options, purpose="train")
    first = next(source.chunks())
    print(describe_schema(first), file=sys.stdout if dry_run else sys.stderr)
    if dry_run or out is None:
        sys.stderr.writelines(f"note: {note}\n" for note in first.notes)
        return

    from viewfuse.progress import ConsoleProgress
    from viewfuse_training import pipeline

    trained = pipeline.train(
        source, settings, device=device.value, progress=ConsoleProgress(), scheduler=scheduler
    )
    print(saved_line(trained.save(out)))

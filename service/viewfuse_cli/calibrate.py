"""`viewfuse calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from viewfuse.artifact.store import Artifact, check_destination, check_parent, write_artifact
from viewfuse.data import ReadOptions, open_source
from viewfuse_cli.data_options import with_read_options
from viewfuse_cli.shared_options import (
    ArtifactArgument,
    DataArgument,
    Device,
    DeviceOption,
    OutOption,
)
from viewfuse_cli.summary import saved_line


@with_read_options
def calibrate(
    artifact: ArtifactArgument,
    data: DataArgument,
    out: OutOption,
    config: Annotated[
        Path | None, typer.Option(help="New rates or decision settings, in TOML.", metavar="FILE")
    ] = None,
    device: DeviceOption = Device.auto,
    *,
    read_options: ReadOptions,
) -> None:
    """Fit the thresholds again on labelled rows that the model has not learnt."""
    parent = Artifact.open(artifact)
    check_destination(out)
    check_parent(out, parent)

    from viewfuse.progress import ConsoleProgress
    from viewfuse_training.recalibration import recalibrate
    from viewfuse_training.settings import read_settings

    changes = read_settings(config).model_dump(exclude_unset=True) if config else {}
    views, columns = parent.manifest.views, parent.manifest.columns
    source = open_source(data, read_options, purpose="update", views=views, columns=columns)
    manifest, files = recalibrate(parent, source, changes, device.value, ConsoleProgress())
    print(saved_line(write_artifact(out, manifest, files, parent=parent)))

"""`viewfuse update`."""

from viewfuse.artifact.store import Artifact, check_destination, check_parent, write_artifact
from viewfuse.data import ReadOptions, open_source
from viewfuse_cli.data_options import with_read_options
from viewfuse_cli.shared_options import (
    ArtifactArgument,
    DataArgument,
    Device,
    DeviceOption,
    OutOption,
    SchedulerOption,
)
from viewfuse_cli.summary import saved_line


@with_read_options
def update(
    artifact: ArtifactArgument,
    data: DataArgument,
    out: OutOption,
    device: DeviceOption = Device.auto,
    scheduler: SchedulerOption = None,
    *,
    read_options: ReadOptions,
) -> None:
    """Fold newly labelled rows, of old or new classes, into an MGP."""
    parent = Artifact.open(artifact)
    check_destination(out)
    check_parent(out, parent)

    from viewfuse.progress import ConsoleProgress
    from viewfuse_training import pipeline

    pipeline.check_updatable(parent)
    views, columns = parent.manifest.views, parent.manifest.columns
    source = open_source(data, read_options, purpose="update", views=views, columns=columns)
    trained = pipeline.update(
        parent, source, device=device.value, progress=ConsoleProgress(), scheduler=scheduler
    )
    print(saved_line(write_artifact(out, trained.manifest, trained.files, parent=parent)))

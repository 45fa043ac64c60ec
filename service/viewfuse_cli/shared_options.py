"""Arguments and flags that several commands take."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Device(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"


ArtifactArgument = Annotated[Path, typer.Argument(help="The model's folder, or FOLDER@VERSION.")]
DataArgument = Annotated[Path, typer.Argument(help="A data file, or a folder of them.")]
OutOption = Annotated[
    Path, typer.Option(help="A new or empty folder, or an artifact to replace.", metavar="DIR")
]
DeviceOption = Annotated[Device, typer.Option(help="auto takes CUDA where it works.")]
SchedulerOption = Annotated[
    str | None,
    typer.Option(help="A Dask scheduler whose workers read the parts.", metavar="ADDRESS"),
]

"""`viewfuse inspect`."""

from typing import Annotated

import typer

from viewfuse.artifact.store import Artifact
from viewfuse_cli.shared_options import ArtifactArgument
from viewfuse_cli.summary import summary


def inspect(
    artifact: ArtifactArgument,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole manifest.")] = False,
) -> None:
    """Check an artifact's files, and say what it holds."""
    opened = Artifact.open(artifact)
    for role in opened.manifest.files:
        opened.read(role)
    print(opened.manifest.model_dump_json(indent=1) if as_json else summary(opened))

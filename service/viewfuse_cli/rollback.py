"""`viewfuse rollback`."""

from typing import Annotated

import typer

from viewfuse.artifact.versions import roll_back
from viewfuse_cli.shared_options import ArtifactArgument


def rollback(
    artifact: ArtifactArgument,
    to: Annotated[
        str | None,
        typer.Option(
            help="A version that `viewfuse versions` lists.",
            metavar="VERSION",
            show_default="the one that the current version replaced",
        ),
    ] = None,
) -> None:
    """Make an earlier version of an artifact current. A server follows with no restart."""
    restored = roll_back(artifact, to)
    print(f"{restored.path} is at version {restored.manifest.version}")

"""`viewfuse versions`."""

import json
import sys
from datetime import UTC
from typing import Annotated

import typer

from viewfuse.artifact.history import DEFAULT_KEEP
from viewfuse.artifact.versions import keep_versions, list_versions, unpurged
from viewfuse_cli.shared_options import ArtifactArgument


def versions(
    artifact: ArtifactArgument,
    as_json: Annotated[bool, typer.Option("--json", help="Print a list in JSON.")] = False,
    keep: Annotated[
        int | None,
        typer.Option(
            help="Keep this many versions from now on, and delete any others.",
            show_default=str(DEFAULT_KEEP),
        ),
    ] = None,
) -> None:
    """List the versions that an artifact keeps, newest first."""
    if keep is not None and (removed := keep_versions(artifact, keep)):
        print(f"deleted {', '.join(removed)}", file=sys.stderr)
    if keep is not None and (problem := unpurged(artifact)):
        print(f"warning: {problem}", file=sys.stderr)
    found = [
        version._asdict() | {"time": f"{version.time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"}
        for version in list_versions(artifact)
    ]
    if as_json:
        print(json.dumps(found, indent=1))
        return
    print(f"{'version':<10}{'parent':<10}time")
    for row in found:
        mark = "  current" if row["current"] else ""
        print(f"{row['version']:<10}{row['parent'] or '-':<10}{row['time']}{mark}")

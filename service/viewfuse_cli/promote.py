"""`viewfuse promote`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from viewfuse import Predictor
from viewfuse.artifact import versions
from viewfuse.artifact.folder import current_version
from viewfuse.artifact.store import PRIVATE, Artifact, split_version
from viewfuse.data import ReadOptions
from viewfuse.errors import SettingsError
from viewfuse_cli import reporting
from viewfuse_cli.compare import ROWS_HELP, ModelOption, compare_on
from viewfuse_cli.data_options import with_read_options
from viewfuse_cli.shared_options import Device, DeviceOption


@with_read_options
def promote(
    candidate: Annotated[Path, typer.Argument(help="The new model's folder, or FOLDER@VERSION.")],
    live: Annotated[Path, typer.Argument(help="The folder that is served.")],
    check: Annotated[
        str | None,
        typer.Option(
            metavar="DATA|STORE_URL", help=f"Refuse a candidate that is clearly worse. {ROWS_HELP}"
        ),
    ] = None,
    model: ModelOption = None,
    device: DeviceOption = Device.auto,
    *,
    read_options: ReadOptions,
) -> None:
    """Make a candidate the current version, as it is. A server follows with no restart."""
    if split_version(live)[1]:
        raise SettingsError(f"expected the folder that is served, with no version, got {live}")
    new, before = Artifact.open(candidate), current_version(live)
    if before == new.manifest.version:
        print(f"{live} is at version {before} already")
        return
    if check is None:
        Predictor(new.manifest, new.served_files(), device=device.value)  # It must load.
    else:
        _check(
            Artifact.open(f"{live}@{before}" if before else live),
            new,
            check,
            model,
            read_options,
            device,
        )
    notes = [] if before else [f"{live} held no model, so a server shows this one under a new name"]
    if before and _interface(Artifact.open(live)) != _interface(new):
        notes.append(
            "its views or classes differ from the last version's, so clients may have to change"
        )
    versions.promote(new, live, before)
    if any(role in new.manifest.files and not new.has(role) for role in PRIVATE):
        notes.append(f"the state of {candidate} is not here, so this version cannot be updated")
    if before and new.manifest.parent not in (None, before):
        notes.append(
            f"it was made from version {new.manifest.parent}, and lacks whatever only "
            f"{before} has learnt"
        )
    reporting.print_notes(notes)
    print(f"{live} is at version {new.manifest.version}" + f", and was at {before}" * bool(before))


def _interface(model: Artifact) -> object:
    return model.manifest.classes, [(view.name, view.width) for view in model.manifest.views]


def _check(
    old: Artifact, new: Artifact, data: str, model: str | None, options: ReadOptions, device: Device
) -> None:
    from viewfuse_evaluation.report.comparison import summarise_comparison

    found = compare_on(old, new, data, model, options, device, only_unlearnt=True)
    reporting.print_findings(summarise_comparison(found))
    if found.verdict == "worse" or not found.rows:
        cause = (
            "the candidate is clearly worse"
            if found.rows
            else "no labelled row that is new to both models could check it"
        )
        print(f"nothing was promoted: {cause}", file=sys.stderr)
        raise typer.Exit(1)

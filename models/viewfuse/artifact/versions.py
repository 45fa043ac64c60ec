"""List an artifact's versions, promote one, roll back, and choose how many are kept."""

import os
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from viewfuse.artifact.folder import (
    MANIFEST,
    commit,
    current_version,
    locked,
    read_bytes,
    read_history,
    remove_outdated,
    state_folder,
)
from viewfuse.artifact.history import History, kept_manifest, kept_manifests
from viewfuse.artifact.store import (
    PRIVATE,
    Artifact,
    check_destination,
    save_version,
    split_version,
)
from viewfuse.errors import ArtifactError, SettingsError


class Version(NamedTuple):
    version: str
    parent: str | None
    time: datetime
    current: bool


def list_versions(path: str | os.PathLike[str]) -> list[Version]:
    """The versions that can be opened, newest first."""
    folder = _folder(path)
    current, found = current_version(folder), []
    for entry in read_history(folder).entries:
        with suppress(ArtifactError):  # A writer may just have removed it.
            parent = Artifact.open(_at(folder, entry.version)).manifest.parent
            found.append(Version(entry.version, parent, entry.time, entry.version == current))
    return sorted(found, key=lambda version: version.time, reverse=True)


def roll_back(path: str | os.PathLike[str], to: str | None = None) -> Artifact:
    """Make `to` current, or else the version that the current one replaced. That one is kept."""
    folder, named = _folder(path), split_version(path)[1]
    if to is not None and named not in (None, to):
        raise SettingsError(f"--to: expected {named}, which {path} names, got {to}")
    with locked(folder):
        history, current = read_history(folder), current_version(folder)
        version = next((v for v in (to, named) if v is not None), None)
        if version is None:
            version = _earlier(folder, history, current)
        target = Artifact.open(_at(folder, version))
        for role in target.manifest.files.keys() - PRIVATE:
            target.read(role)
        if version != current and (entry := history.find(version)):
            history.make_current(entry)
            # The bytes go back as they were: written anew, an older format's hash would change.
            commit(folder, history, read_bytes(kept_manifest(folder, version)), {})
    return target


def promote(candidate: Artifact, path: str | os.PathLike[str], over: str | None = None) -> None:
    """Make `candidate` the current version at `path`, byte for byte, and copy its state there.

    With `over`, nothing changes unless that is still the current version.
    """
    folder, manifest = Path(path), candidate.manifest
    check_destination(folder)
    roles = [role for role in manifest.files if candidate.has(role) or role not in PRIVATE]
    contents = {role: candidate.read(role) for role in roles}
    with locked(folder):
        if over not in (None, current := current_version(folder)):
            raise ArtifactError(
                f"nothing was promoted: {folder} went from version {over} to {current} during the "
                "check, so run it again",
                code="stale_parent",
            )
        save_version(folder, manifest, candidate.manifest_bytes, contents)


def keep_versions(path: str | os.PathLike[str], count: int) -> list[str]:
    """Keep `count` versions from now on, the current one included. Returns those deleted now."""
    if count < 1:
        raise SettingsError(f"--keep: expected 1 or more, got {count}")
    folder = _folder(path)
    with locked(folder):
        Artifact.open(folder)  # While the current version is damaged, the others are the way back.
        history = read_history(folder)
        removed = [entry.version for entry in history.entries[count:]]
        history.keep, history.entries = count, history.entries[:count]
        commit(folder, history, read_bytes(folder / MANIFEST), {})
        remove_outdated(folder, history)  # Here a file that will not go is an error.
    return removed


def unpurged(path: str | os.PathLike[str]) -> str | None:
    """Where training rows may remain although their versions are gone."""
    folder = _folder(path)
    artifact, own = Artifact.open(folder), state_folder(folder)
    if any(role in artifact.manifest.files and not artifact.has(role) for role in PRIVATE):
        return f"the state is not at {own}, so none was deleted: delete it where it lies"
    texts = b"".join(map(read_bytes, [folder / MANIFEST, *kept_manifests(folder).values()]))
    if left := sorted(file.name for file in own.glob("*-*.*") if file.name.encode() not in texts):
        return (
            f"{own} also holds {', '.join(left)}, which no version here uses. Delete them, unless "
            "they belong to a model that had this name"
        )
    return None


def _earlier(folder: Path, history: History, current: str | None) -> str:
    entry = history.find(current)
    others = [other.version for other in history.entries if other is not entry]
    if entry and entry.replaced in others:
        return str(entry.replaced)
    if entry is None and others:  # The current manifest is damaged.
        return others[0]
    choice = f": choose one of {', '.join(others)} with --to" if others else ""
    raise ArtifactError(f"{folder} keeps no version before {current}{choice}", code="no_earlier")


def _folder(path: str | os.PathLike[str]) -> Path:
    folder = split_version(path)[0]
    if not ((folder / MANIFEST).exists() and kept_manifests(folder)):
        Artifact.open(folder)  # This words the error.
    return folder


def _at(folder: Path, version: str) -> str:
    return f"{folder}/@{version}"

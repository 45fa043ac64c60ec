"""Open and save artifacts, so that a reader sees either the old version or the new one."""

import hashlib
import os
import threading
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from viewfuse.artifact.folder import (
    HASHED_NAME,
    LOCK,
    MANIFEST,
    commit,
    current_version,
    is_own,
    locked,
    parse_manifest,
    read_bytes,
    read_history,
    state_folder,
    store_state,
    version_of,
)
from viewfuse.artifact.history import HISTORY, Entry, kept_manifest, kept_manifests
from viewfuse.artifact.manifest import Manifest, StoredFile
from viewfuse.errors import ArtifactError

GRAPH, SUMMARY = "graph.onnx", "summary.json"
STATE, LEARNT, SITE = PRIVATE = ("state.safetensors", "learnt.bin", "site.npz")
"""What `update` needs, the digests of the training rows, and the rows that `calibrate` was given.
These files are training data, and lie in the artifact's `state_folder`."""


class _OpenFiles:
    """Files that stay readable when a writer deletes their version."""

    def __init__(self, paths: Mapping[str, Path]) -> None:
        self.files: dict[str, BinaryIO] = {}
        self._turn = threading.Lock()
        for role, path in paths.items():
            with suppress(
                OSError
            ):  # A file that nobody reads may be absent, as the state often is.
                self.files[role] = path.open("rb")
                weakref.finalize(self, self.files[role].close)

    def read(self, role: str) -> bytes:
        with self._turn:
            self.files[role].seek(0)
            return self.files[role].read()


@dataclass(frozen=True)
class Artifact:
    """One version in a folder. Its manifest has been checked, and each file is when it is read."""

    path: Path
    """The folder, without any @VERSION."""
    manifest: Manifest
    _held: _OpenFiles = field(default=_OpenFiles({}), repr=False, compare=False)

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Artifact":
        """The current version at `path`, or the one that `PATH@VERSION` names."""
        folder, version = split_version(path)
        if not folder.is_dir():
            problem = (
                "is a file, and an artifact is a folder" if folder.exists() else "is not there"
            )
            raise ArtifactError(f"{folder} {problem}", code="no_artifact")
        if not (folder / MANIFEST).exists():
            raise ArtifactError(
                f"{folder} is no artifact: it has no {MANIFEST}", code="no_artifact"
            )
        while True:
            before = _identity(folder / MANIFEST)
            manifest = _find_manifest(folder, version)
            held = _OpenFiles({role: _path_of(folder, manifest, role) for role in manifest.files})
            # A file that went while a writer swapped the manifest was outdated, not lost.
            if len(held.files) == len(manifest.files) or before == _identity(folder / MANIFEST):
                return cls(folder, manifest, held)

    @property
    def manifest_bytes(self) -> bytes:
        """As they are stored. Written anew, an older format's hash would change."""
        version = self.manifest.version
        for path in (self.path / MANIFEST, kept_manifest(self.path, version)):
            with suppress(ArtifactError):
                content = read_bytes(path)
                if parse_manifest(path, content).version == version:
                    return content
        raise ArtifactError(f"{self.path} no longer has version {version}", code="unknown_version")

    def served_files(self) -> dict[str, bytes]:
        """What prediction needs, by role."""
        roles = [GRAPH, *(role for view in self.manifest.views for role in view.files)]
        roles += [SUMMARY] * (SUMMARY in self.manifest.files)
        return {role: self.read(role) for role in roles}

    def has(self, role: str) -> bool:
        """Whether the file can be read. A copy of an artifact lacks its state."""
        return role in self._held.files

    def require(self, role: str) -> None:
        if not self.has(role):
            raise ArtifactError(
                f"cannot read the state of {self.path}, which lies apart from it: expected "
                f"{_path_of(self.path, self.manifest, role)}. Copy that folder too, and run this "
                "as its owner",
                code="not_updatable",
            )

    def read(self, role: str) -> bytes:
        stored = self.manifest.files.get(role)
        if stored is None:
            raise ArtifactError(f"{self.path / MANIFEST} lists no {role}")
        path = _path_of(self.path, self.manifest, role)
        try:
            content = read_bytes(path)
        except ArtifactError:
            if role not in self._held.files:
                raise
            content = self._held.read(role)
        if len(content) != stored.size:
            raise ArtifactError(
                f"{path} is cut or damaged: expected {stored.size:,} bytes, found {len(content):,}"
            )
        if hashlib.sha256(content).hexdigest() != stored.sha256:
            raise ArtifactError(f"{path} is damaged: its SHA-256 checksum is not the manifest's")
        return content


def _lies_apart(manifest: Manifest, role: str) -> bool:
    """Formats 1 and 2 hold their own state."""
    return role in PRIVATE and manifest.format > 2


def _path_of(folder: Path, manifest: Manifest, role: str) -> Path:
    home = state_folder(folder) if _lies_apart(manifest, role) else folder
    return home / manifest.files[role].name


def split_version(path: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The folder and the version of `PATH@VERSION`. A folder with an @ in its name is itself."""
    whole = Path(path)
    name, at, version = whole.name.rpartition("@")
    folder = whole.parent / name
    if at and not os.path.lexists(whole) and os.path.lexists(folder / MANIFEST):
        return folder, version
    return whole, None


def _find_manifest(folder: Path, version: str | None) -> Manifest:
    if version is None:
        return parse_manifest(folder / MANIFEST)
    # The current one is looked at first, since a writer copies it aside before it replaces it.
    with suppress(ArtifactError):
        if (current := parse_manifest(folder / MANIFEST)).version == version:
            return current
    if version not in kept_manifests(folder):
        kept = ", ".join(entry.version for entry in read_history(folder).entries) or "none"
        raise ArtifactError(
            f"{folder} has no version {version!r}: it keeps {kept}", code="unknown_version"
        )
    return parse_manifest(kept_manifest(folder, version))


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


def check_destination(path: str | os.PathLike[str]) -> None:
    """Refuse to write anywhere but a new folder, an empty one or an artifact."""
    folder, version = split_version(path)
    if version is not None:
        raise ArtifactError(f"cannot write to {path}: a version never changes, so name {folder}")
    try:
        nearest = next(p for p in (folder, *folder.absolute().parents) if p.exists())
        if not nearest.is_dir():
            raise ArtifactError(f"cannot write an artifact to {folder}: {nearest} is a file")
        if not os.access(nearest, os.W_OK):
            raise ArtifactError(f"cannot write an artifact to {folder}: {nearest} is read-only")
        names = [entry.name for entry in folder.iterdir()] if folder.exists() else []
    except OSError as error:
        raise ArtifactError(f"cannot write an artifact to {folder}: {error.strerror}") from error
    hashed = any(HASHED_NAME.fullmatch(name) for name in names)
    # A writer stores its record after its files, so a file of that name alone is a user's.
    foreign = [n for n in names if not is_own(n) or (n == HISTORY and not hashed)]
    if foreign and not (hashed and MANIFEST in names):
        raise ArtifactError(
            f"{folder} is not empty and is no artifact (it holds {min(foreign)}): "
            "choose a new or empty folder"
        )
    if MANIFEST in names:
        try:
            parse_manifest(folder / MANIFEST)
        except ArtifactError as error:
            raise ArtifactError(
                f"nothing was saved, since the version in {folder} would be lost: {error}. Choose "
                "another folder, or go back with `viewfuse rollback`",
                code=error.code,
            ) from error


def check_parent(path: str | os.PathLike[str], parent: Artifact) -> None:
    """Refuse to put a child of `parent` over a later version in the parent's own folder."""
    folder, version = Path(path), parent.manifest.version
    if folder.resolve() == parent.path.resolve():
        current = current_version(folder)
        if current not in (version, None):
            raise ArtifactError(
                f"nothing was saved: this started from version {version}, and {folder} is now at "
                f"{current}, which would be lost. Run it again on {folder}, or roll back to "
                f"{version} first, or choose another --out",
                code="stale_parent",
            )


def write_artifact(
    path: str | os.PathLike[str],
    manifest: Manifest,
    files: Mapping[str, bytes],
    *,
    parent: Artifact | None = None,
) -> Artifact:
    """Save `files`, given by role, as the current version. `parent` is what it was made from."""
    folder = Path(path)
    check_destination(folder)
    manifest = seal(manifest, files)
    created = not folder.exists()
    try:
        with locked(folder):
            if parent:
                check_parent(folder, parent)
            save_version(folder, manifest, manifest.model_dump_json(indent=1).encode(), files)
            return Artifact.open(folder)
    except ArtifactError:
        with suppress(OSError):
            if created and not (folder / MANIFEST).exists():
                (folder / LOCK).unlink(missing_ok=True)
                folder.rmdir()
        raise


def save_version(folder: Path, manifest: Manifest, text: bytes, files: Mapping[str, bytes]) -> None:
    """Hold the folder's lock for this. `text` is the manifest's file, and `files` are by role."""
    history, current = read_history(folder), current_version(folder)
    if current != manifest.version:
        now = datetime.now(UTC)
        history.make_current(Entry(version=manifest.version, time=now, replaced=current))
    own, state = dict[str, bytes](), dict[str, bytes]()
    for role, content in files.items():
        (state if _lies_apart(manifest, role) else own)[manifest.files[role].name] = content
    if state:
        store_state(folder, state)
    commit(folder, history, text, own)


def seal(manifest: Manifest, files: Mapping[str, bytes]) -> Manifest:
    """The manifest with the names and checksums of `files`, and the version they give."""
    stored = {}
    for role, content in files.items():
        digest = hashlib.sha256(content).hexdigest()
        stem, suffix = role.rsplit(".", 1)
        name = f"{stem}-{digest[:16]}.{suffix}"
        stored[role] = StoredFile(name=name, sha256=digest, size=len(content))
    manifest = manifest.model_copy(update={"files": stored})
    return manifest.model_copy(update={"version": version_of(manifest.model_dump(mode="json"))})

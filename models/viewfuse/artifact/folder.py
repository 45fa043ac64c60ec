"""The files of an artifact folder, and the one way in which they change."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from viewfuse.artifact.history import HISTORY, KEPT_MANIFEST, History, kept_manifest, kept_manifests
from viewfuse.artifact.manifest import FORMAT, Manifest
from viewfuse.artifact.migrations.manifest import migrate_manifest
from viewfuse.errors import ArtifactError

MANIFEST = "manifest.json"
LOCK = ".viewfuse-lock"
STAGING = ".viewfuse-staging-"
HASHED_NAME = re.compile(
    r"(graph|state|learnt|(tokenizer|encoder)\w*)-[0-9a-f]{16}\.(onnx|safetensors|json|bin)"
)

_LOCK_SECONDS = 600
"""A writer holds the lock only while it copies files, and loses it if it dies."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait for other writers of `folder`. Readers take no lock."""
    from filelock import FileLock, Timeout  # It loads asyncio, which a reader can do without.

    try:
        missing = [path for path in (folder, *folder.absolute().parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        for path in missing:
            _sync_names(path.parent)
        with FileLock(folder / LOCK, timeout=_LOCK_SECONDS):
            yield
    except Timeout as error:
        raise ArtifactError(
            f"another process has been writing to {folder} for {_LOCK_SECONDS} seconds",
            code="locked",
        ) from error
    except OSError as error:
        raise ArtifactError(f"cannot write an artifact to {folder}: {error.strerror}") from error


def current_version(folder: Path) -> str | None:
    """None if there is none, or if its manifest cannot be read."""
    try:
        return parse_manifest(folder / MANIFEST).version
    except ArtifactError:
        return None


def read_history(folder: Path) -> History:
    current = current_version(folder)
    manifests = kept_manifests(folder) | ({current: folder / MANIFEST} if current else {})
    return History.read(folder, manifests, current)


def commit(folder: Path, history: History, manifest: bytes, files: Mapping[str, bytes]) -> None:
    """Make `manifest` current, and keep just the versions of `history`. Hold the lock for this.

    The last rename is the only step that a reader of the current version can notice, so a writer
    that is killed at any point leaves the folder whole. So does a power cut: each rename is on disk
    before the next, and the last before anything is deleted.
    """
    contents = dict(files)
    outgoing = history.find(current_version(folder))
    if outgoing and outgoing is not history.entries[0]:
        contents[kept_manifest(folder, outgoing.version).name] = read_bytes(folder / MANIFEST)
    contents |= {HISTORY: history.model_dump_json(indent=1).encode(), MANIFEST: manifest}
    with tempfile.TemporaryDirectory(prefix=STAGING, dir=folder) as staging:
        for name, content in contents.items():
            _write_durably(Path(staging, name), content)
        for name in contents:
            Path(staging, name).replace(folder / name)
            _sync_names(folder)
    # The new version is whole by now, so a file that will not go is no reason to fail.
    with suppress(OSError):
        remove_outdated(folder, history)


def remove_outdated(folder: Path, history: History) -> None:
    """Delete the versions that are not in `history`, and the files that only they used."""
    manifests = [folder / MANIFEST]
    for version, path in kept_manifests(folder).items():
        if history.find(version):
            manifests.append(path)
        else:
            path.unlink()
    # A search of the text also spares the files of a manifest that is damaged or too new.
    texts = b"".join(path.read_bytes() for path in manifests)
    for entry in folder.iterdir():
        if entry.name.startswith(STAGING):
            shutil.rmtree(entry)
        elif HASHED_NAME.fullmatch(entry.name) and entry.name.encode() not in texts:
            entry.unlink()


def is_own(name: str) -> bool:
    """Whether a writer that was stopped before its first manifest could have left this file."""
    return (
        name in (LOCK, HISTORY)
        or name.startswith(STAGING)
        or bool(HASHED_NAME.fullmatch(name) or KEPT_MANIFEST.fullmatch(name))
    )


def version_of(fields: Mapping[str, object]) -> str:
    # Hashing the stored fields, not the parsed ones, keeps a version valid as the schema grows.
    content = {key: value for key, value in fields.items() if key != "version"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8]


def parse_manifest(path: Path) -> Manifest:
    try:
        fields = json.loads(read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise ArtifactError(f"{path} is cut or damaged: it is not valid JSON ({error})") from error
    found = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(found, int) and found > FORMAT:
        raise ArtifactError(
            f"{path} has format {found}, and this release reads up to format {FORMAT}: "
            "upgrade viewfuse",
            code="newer_format",
        )
    current = fields
    with suppress(KeyError, TypeError, AttributeError):  # Validation names what is damaged.
        current = migrate_manifest(fields)
    try:
        manifest = Manifest.model_validate(current)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the top level"
        raise ArtifactError(f"{path} is damaged at {place}: {first['msg']}") from error
    if manifest.version != version_of(fields):
        raise ArtifactError(
            f"{path} is damaged or was edited: its content does not match the checksum in 'version'"
        )
    return manifest


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ArtifactError(f"cannot read {path}: {error.strerror}") from error


def _write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _sync_names(folder: Path) -> None:
    """Syncing a file does not sync its name. Windows and some mounts cannot sync a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

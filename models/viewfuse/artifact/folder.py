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
    r"(graph|summary|state|learnt|site|(tokenizer|encoder)\w*)-[0-9a-f]{16}"
    r"\.(onnx|safetensors|json|bin|npz)"
)
UNREAD = "manifest-unread-"
"""Begins the name of a manifest that a rollback replaced and could not read. Its files stay."""
STATE_ROOT = "VIEWFUSE_STATE_DIR"

_LOCK_SECONDS = 600
"""A writer holds the lock only while it copies files, and loses it if it dies."""


def state_folder(folder: Path) -> Path:
    """`NAME.state` beside the artifact, or that whole path below the folder in `STATE_ROOT`."""
    whole = folder.resolve()
    beside = whole.parent / f"{whole.name}.state"
    root = os.environ.get(STATE_ROOT)
    return Path(root, *beside.parts[1:]) if root else beside


def store_state(folder: Path, files: Mapping[str, bytes]) -> None:
    """Only the owner can read these. They go first, so that no manifest names a file too early."""
    own = state_folder(folder)
    try:
        own.mkdir(0o700, parents=True, exist_ok=True)
        own.chmod(0o700)
        _sync_names(own.parent)
        _place(own, files, 0o600)
    except OSError as error:
        raise ArtifactError(
            f"cannot write the state to {own}: {error.strerror}. Set {STATE_ROOT} to a folder "
            "that can be written, or train with --no-state"
        ) from error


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
    current = current_version(folder)
    outgoing = history.find(current)
    leaving = read_bytes(folder / MANIFEST) if (folder / MANIFEST).exists() else b""
    if outgoing and outgoing is not history.entries[0]:
        contents[kept_manifest(folder, outgoing.version).name] = leaving
    elif leaving and current is None:
        contents[f"{UNREAD}{hashlib.sha256(leaving).hexdigest()[:8]}.json"] = leaving
    contents |= {HISTORY: history.model_dump_json(indent=1).encode(), MANIFEST: manifest}
    _place(folder, contents)
    # The new version is whole by now, so a file that will not go is no reason to fail.
    with suppress(OSError):
        remove_outdated(folder, history, leaving)


def remove_outdated(folder: Path, history: History, leaving: bytes = b"") -> None:
    """Delete the versions that are not in `history`, and the files that only they used.

    A state that neither they nor the manifest that is `leaving` name is spared: it may be that of
    an artifact which had this name, and was moved.
    """
    manifests, removed = [folder / MANIFEST, *folder.glob(f"{UNREAD}*")], leaving
    outdated = []
    for version, path in kept_manifests(folder).items():
        if history.find(version):
            manifests.append(path)
        else:
            removed += path.read_bytes()
            outdated.append(path)
    # A search of the text also spares the files of a manifest that is damaged or too new.
    texts, own = b"".join(path.read_bytes() for path in manifests), state_folder(folder)
    states = list(own.iterdir()) if own.is_dir() else []
    for entry in (*folder.iterdir(), *states):
        name = entry.name.encode()
        foreign = entry in states and name not in removed
        if entry.name.startswith(STAGING):
            shutil.rmtree(entry)
        elif HASHED_NAME.fullmatch(entry.name) and name not in texts and not foreign:
            entry.unlink()
    for path in outdated:  # These go last, so that a run which fails above can be repeated.
        path.unlink()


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


def parse_manifest(path: Path, content: bytes | None = None) -> Manifest:
    try:
        fields = json.loads(content or read_bytes(path))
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


def _place(folder: Path, contents: Mapping[str, bytes], mode: int = 0o666) -> None:
    """Write all files whole, and then rename them in order."""
    with tempfile.TemporaryDirectory(prefix=STAGING, dir=folder) as staging:
        for name, content in contents.items():
            Path(staging, name).touch(mode)
            _write_durably(Path(staging, name), content)
        for name in contents:
            Path(staging, name).replace(folder / name)
            _sync_names(folder)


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

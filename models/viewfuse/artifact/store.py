"""Read and write artifact folders, so that a reader sees either the old one or the new one."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from viewfuse.artifact.manifest import FORMAT, Manifest, StoredFile
from viewfuse.errors import ArtifactError

MANIFEST = "manifest.json"
GRAPH = "graph.onnx"
STATE = "state.safetensors"

_STAGING = ".viewfuse-staging-"
_HASHED_NAME = re.compile(r"(graph|state|tokenizer\w*)-[0-9a-f]{16}\.(onnx|safetensors|json)")


@dataclass(frozen=True)
class Artifact:
    """A folder whose manifest has been checked. Each file is checked when it is read."""

    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Artifact":
        folder = Path(path)
        if not folder.is_dir():
            problem = (
                "is a file, and an artifact is a folder" if folder.exists() else "is not there"
            )
            raise ArtifactError(f"{folder} {problem}", code="no_artifact")
        if not (folder / MANIFEST).exists():
            raise ArtifactError(
                f"{folder} is no artifact: it has no {MANIFEST}", code="no_artifact"
            )
        return cls(folder, _parse_manifest(folder / MANIFEST))

    def read(self, role: str) -> bytes:
        stored = self.manifest.files.get(role)
        if stored is None:
            raise ArtifactError(f"{self.path / MANIFEST} lists no {role}")
        path = self.path / stored.name
        content = _read_bytes(path)
        if len(content) != stored.size:
            raise ArtifactError(
                f"{path} is cut or damaged: expected {stored.size:,} bytes, found {len(content):,}"
            )
        if hashlib.sha256(content).hexdigest() != stored.sha256:
            raise ArtifactError(f"{path} is damaged: its SHA-256 checksum is not the manifest's")
        return content


def check_destination(path: str | os.PathLike[str]) -> None:
    """Refuse to write anywhere but a new folder, an empty one or an artifact."""
    folder = Path(path)
    try:
        nearest = next(p for p in (folder, *folder.absolute().parents) if p.exists())
        if not nearest.is_dir():
            raise ArtifactError(f"cannot write an artifact to {folder}: {nearest} is a file")
        if not os.access(nearest, os.W_OK):
            raise ArtifactError(f"cannot write an artifact to {folder}: {nearest} is read-only")
        names = [entry.name for entry in folder.iterdir()] if folder.exists() else []
    except OSError as error:
        raise ArtifactError(f"cannot write an artifact to {folder}: {error.strerror}") from error
    hashed = any(_HASHED_NAME.fullmatch(name) for name in names)
    foreign = [n for n in names if not (_HASHED_NAME.fullmatch(n) or n.startswith(_STAGING))]
    if foreign and not (hashed and MANIFEST in names):
        raise ArtifactError(
            f"{folder} is not empty and is no artifact (it holds {min(foreign)}): "
            "choose a new or empty folder"
        )


def write_artifact(
    path: str | os.PathLike[str], manifest: Manifest, files: Mapping[str, bytes]
) -> Artifact:
    """Store `files`, given by role, under content-hashed names, and then swap the manifest in."""
    folder = Path(path)
    check_destination(folder)
    manifest = seal(manifest, files)
    contents = {manifest.files[role].name: content for role, content in files.items()}
    contents[MANIFEST] = manifest.model_dump_json(indent=1).encode()
    created = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_STAGING, dir=folder) as staging:
            for name, content in contents.items():
                _write_durably(Path(staging, name), content)
            for name in contents:  # The manifest is last.
                Path(staging, name).replace(folder / name)
    except OSError as error:
        if created:
            shutil.rmtree(folder, ignore_errors=True)
        raise ArtifactError(f"cannot write an artifact to {folder}: {error.strerror}") from error
    _remove_outdated(folder, keep=set(contents))
    return Artifact(folder, manifest)


def seal(manifest: Manifest, files: Mapping[str, bytes]) -> Manifest:
    """The manifest with the names and checksums of `files`, and the version they give."""
    stored = {}
    for role, content in files.items():
        digest = hashlib.sha256(content).hexdigest()
        stem, suffix = role.rsplit(".", 1)
        name = f"{stem}-{digest[:16]}.{suffix}"
        stored[role] = StoredFile(name=name, sha256=digest, size=len(content))
    manifest = manifest.model_copy(update={"files": stored})
    return manifest.model_copy(update={"version": _version(manifest.model_dump(mode="json"))})


def _version(fields: Mapping[str, object]) -> str:
    # Hashing the stored fields, not the parsed ones, keeps a version valid as the schema grows.
    content = {key: value for key, value in fields.items() if key != "version"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8]


def _parse_manifest(path: Path) -> Manifest:
    try:
        fields = json.loads(_read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise ArtifactError(f"{path} is cut or damaged: it is not valid JSON ({error})") from error
    found = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(found, int) and found > FORMAT:
        raise ArtifactError(
            f"{path} has format {found}, and this release reads up to format {FORMAT}: "
            "upgrade viewfuse",
            code="newer_format",
        )
    try:
        manifest = Manifest.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the top level"
        raise ArtifactError(f"{path} is damaged at {place}: {first['msg']}") from error
    if manifest.version != _version(fields):
        raise ArtifactError(
            f"{path} is damaged or was edited: its content does not match the checksum in 'version'"
        )
    return manifest


def _read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ArtifactError(f"cannot read {path}: {error.strerror}") from error


def _write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _remove_outdated(folder: Path, keep: set[str]) -> None:
    # The new artifact is whole by now, so a file that will not go is no reason to fail.
    with suppress(OSError):
        for entry in folder.iterdir():
            if entry.name.startswith(_STAGING):
                shutil.rmtree(entry)
            elif _HASHED_NAME.fullmatch(entry.name) and entry.name not in keep:
                entry.unlink()

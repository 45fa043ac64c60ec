"""The record of the versions that an artifact folder keeps.

`manifest.json` alone says which version is current, and `manifest-VERSION.json` that an earlier one
is kept. The record adds only times and order, so a folder is whole without it.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

HISTORY = "versions.json"
KEPT_MANIFEST = re.compile(r"manifest-([0-9a-f]{8})\.json")
DEFAULT_KEEP = 5
"""Enough to step back over a few bad updates. Each version takes the room of a whole model."""


class Entry(BaseModel):
    version: str
    time: AwareDatetime
    """When it was saved."""
    replaced: str | None = None
    """The version that was current until then, to which a rollback returns."""


class History(BaseModel):
    keep: int = Field(default=DEFAULT_KEEP, ge=1)
    entries: list[Entry] = []
    """The current version, and then the others from the one that was current last."""

    @classmethod
    def read(cls, folder: Path, manifests: dict[str, Path], current: str | None) -> "History":
        """The record of the versions in `manifests`. One that it lacks gets its file's time."""
        history = cls()
        with suppress(OSError, ValidationError):
            history = cls.model_validate_json((folder / HISTORY).read_bytes())
        entries = {entry.version: entry for entry in history.entries if entry.version in manifests}
        unrecorded = []
        for version in manifests.keys() - entries.keys():
            with suppress(FileNotFoundError):
                saved = datetime.fromtimestamp(manifests[version].stat().st_mtime, UTC)
                unrecorded.append(Entry(version=version, time=saved))
        history.entries = [*entries.values(), *sorted(unrecorded, key=lambda e: e.time)[::-1]]
        history.entries.sort(key=lambda entry: entry.version != current)
        return history

    def find(self, version: str | None) -> Entry | None:
        return next((entry for entry in self.entries if entry.version == version), None)

    def make_current(self, entry: Entry) -> None:
        """Put `entry` first, and forget the versions beyond `keep`."""
        others = [other for other in self.entries if other.version != entry.version]
        self.entries = [entry, *others][: self.keep]


def kept_manifest(folder: Path, version: str) -> Path:
    return folder / f"manifest-{version}.json"


def kept_manifests(folder: Path) -> dict[str, Path]:
    """The manifests of earlier versions, by version."""
    found = (KEPT_MANIFEST.fullmatch(entry.name) for entry in folder.iterdir())
    return {match[1]: folder / match[0] for match in found if match}

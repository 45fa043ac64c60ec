"""Keep the served models in step with the artifacts on disk."""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from viewfuse.artifact.folder import MANIFEST
from viewfuse.artifact.store import GRAPH, Artifact, split_version
from viewfuse.errors import ArtifactError, DeviceError, ViewfuseError
from viewfuse_service.inference.memory import return_free_memory
from viewfuse_service.inference.model import ServedModel

Fingerprint = frozenset[tuple[str, int, int, int]]

_MOST_LOOKS_BETWEEN_TRIES = 64
"""A load can fail for a passing cause, but a damaged artifact should cost little."""

logger = logging.getLogger("viewfuse")


@dataclass
class _Attempt:
    """The files that a model was last loaded from, or failed to load from."""

    fingerprint: Fingerprint
    failures: int = 0
    looks_to_wait: int = 0


class Registry:
    """Fills `models` from `root`, an artifact or a folder of them. `load` checks and warms one."""

    def __init__(
        self,
        root: Path,
        models: dict[str, ServedModel],
        load: Callable[[str, Path], ServedModel],
        count: Callable[[str], None],
    ) -> None:
        self.models = models
        root, self._version = split_version(root)
        # Links stay unresolved, so that pointing one elsewhere replaces the model of that name.
        self._root = Path(os.path.normpath(root.absolute()))
        self._load, self._count = load, count
        self._single = False
        self._tried: dict[str, _Attempt] = {}
        self._absent: set[str] = set()

    def start(self) -> None:
        """Load what is there. It is an error if there are artifacts and none of them works."""
        try:
            if not self._root.is_dir():
                Artifact.open(self._root)  # This words the error.
            found = self._scan()
        except OSError as error:
            raise ArtifactError(f"cannot read {self._root}: {error.strerror}") from error
        failures = {}
        for name, (folder, fingerprint) in found.items():
            self._tried[name] = _Attempt(fingerprint)
            try:
                self._swap_in(self._load(name, self._pinned(folder)))
            except DeviceError:
                raise
            except ViewfuseError as error:
                failures[name] = error
        if failures and not self.models:
            raise next(iter(failures.values()))
        for name, failure in failures.items():
            self._report(name, failure)
        if not found:
            logger.warning("%s holds no artifact: not ready until one appears", self._root)
        return_free_memory()

    async def follow(self, seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            try:
                await self.refresh()
            except Exception:
                logger.exception("looking for new artifacts failed")

    async def refresh(self) -> None:
        try:
            found = await asyncio.to_thread(self._scan)
        except OSError:
            return  # A volume that fails for a moment says nothing about the models on it.
        # Replacing a folder by hand takes two steps, so one look does not prove it is gone.
        absent = self._tried.keys() - found.keys()
        for name in absent & self._absent:
            del self._tried[name]
            if self.models.pop(name, None):
                self._count("removed")
                logger.info("model removed", extra={"fields": {"model": name}})
        self._absent = absent
        for name, (folder, fingerprint) in found.items():
            attempt = self._tried.get(name)
            if attempt is None or attempt.fingerprint != fingerprint:
                self._tried[name] = _Attempt(fingerprint)
                await self._reload(name, folder, fingerprint)
            elif attempt.looks_to_wait:
                attempt.looks_to_wait -= 1
                if not attempt.looks_to_wait:
                    await self._reload(name, folder, fingerprint)

    async def _reload(self, name: str, folder: Path, fingerprint: Fingerprint) -> None:
        try:
            model = await asyncio.to_thread(self._load_if_new, name, self._pinned(folder))
        except Exception as error:
            # If the folder changed meanwhile it was being written, and the next look tries again.
            if await asyncio.to_thread(_fingerprint, folder) in (fingerprint, None):
                self._report(name, error)
            return
        if model:
            self._swap_in(model)
            self._count("loaded")
            await asyncio.to_thread(return_free_memory)

    def _load_if_new(self, name: str, folder: Path) -> ServedModel | None:
        artifact, current = Artifact.open(folder), self.models.get(name)
        if current is None or current.predictor.version != artifact.manifest.version:
            return self._load(name, folder)
        artifact.served_files()  # Damage should be known before the next restart.
        return None

    def _pinned(self, folder: Path) -> Path:
        return folder if self._version is None else folder / f"@{self._version}"

    def _swap_in(self, model: ServedModel) -> None:
        if old := self.models.get(model.name):
            model.metrics.carry_on_from(old.metrics)
        self.models[model.name] = model
        predictor = model.predictor
        fields = {"model": model.name, "version": predictor.version, "device": predictor.device}
        logger.info("model loaded", extra={"fields": fields})

    def _report(self, name: str, error: Exception) -> None:
        attempt = self._tried[name]
        if not attempt.failures:
            self._count("failed")
            logger.error("model %r was not loaded: %s", name, error)
        attempt.looks_to_wait = min(2**attempt.failures, _MOST_LOOKS_BETWEEN_TRIES)
        attempt.failures += 1

    def _scan(self) -> dict[str, tuple[Path, Fingerprint]]:
        if not self._root.exists():
            return {}
        # While models are served the root's kind is settled, so a stray manifest changes nothing.
        if not self.models:
            self._single = self._version is not None or self._is_one_artifact()
        found = {}
        for folder in [self._root] if self._single else self._subfolders():
            fingerprint, attempt = _fingerprint(folder), self._tried.get(folder.name)
            if fingerprint is None:  # What cannot be read for now counts as unchanged.
                fingerprint = attempt.fingerprint if attempt else frozenset()
            # A model that loses its manifest is damaged, and only one without files is gone.
            if (fingerprint and attempt) or any(file == MANIFEST for file, *_ in fingerprint):
                found[folder.name] = folder, fingerprint
        return found

    def _is_one_artifact(self) -> bool:
        if not (self._root / MANIFEST).exists():
            return False
        with suppress(ViewfuseError):
            Artifact.open(self._root).read(GRAPH)
            return True
        return not any(self._root.glob(f"[!.]*/{MANIFEST}"))

    def _subfolders(self) -> list[Path]:
        return sorted(entry for entry in self._root.iterdir() if not entry.name.startswith("."))


def _fingerprint(folder: Path) -> Fingerprint | None:
    """Changes when any file does. It is None if the folder cannot be read."""
    files = set()
    try:
        for entry in folder.iterdir():
            if not entry.name.startswith("."):
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    files.add((entry.name, status.st_size, status.st_ctime_ns, status.st_ino))
    except (FileNotFoundError, NotADirectoryError):
        return frozenset()
    except OSError:
        return None
    return frozenset(files)

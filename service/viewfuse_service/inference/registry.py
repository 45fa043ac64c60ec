"""Keep the served models in step with the artifacts on disk."""

import asyncio
import ctypes
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from viewfuse.artifact.store import MANIFEST, Artifact
from viewfuse.errors import ArtifactError, DeviceError, ViewfuseError
from viewfuse_service.inference.model import ServedModel

Fingerprint = frozenset[tuple[str, int, int, int]]

logger = logging.getLogger("viewfuse")


class Registry:
    """`root` is an artifact or a folder of them. `load` verifies and warms one."""

    def __init__(
        self, root: Path, load: Callable[[str, Path], ServedModel], count: Callable[[str], None]
    ) -> None:
        self.models: dict[str, ServedModel] = {}
        # Links stay unresolved, so that pointing one elsewhere replaces the model of that name.
        self._root = Path(os.path.normpath(root.absolute()))
        self._load, self._count = load, count
        self._single = False
        self._tried: dict[str, Fingerprint] = {}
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
        for name, (folder, self._tried[name]) in found.items():
            try:
                self._swap_in(self._load(name, folder))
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
            if self._tried.get(name) != fingerprint:
                self._tried[name] = fingerprint
                await self._reload(name, folder, fingerprint)

    async def _reload(self, name: str, folder: Path, fingerprint: Fingerprint) -> None:
        try:
            model = await asyncio.to_thread(self._load_if_new, name, folder)
        except Exception as error:
            # If the folder changed meanwhile it was being written, and the next look tries again.
            if await asyncio.to_thread(_fingerprint, folder) == fingerprint:
                self._report(name, error)
            return
        if model:
            self._swap_in(model)
            self._count("loaded")
            await asyncio.to_thread(_return_free_memory)

    def _load_if_new(self, name: str, folder: Path) -> ServedModel | None:
        artifact, current = Artifact.open(folder), self.models.get(name)
        if current is None or current.predictor.version != artifact.manifest.version:
            return self._load(name, folder)
        for role in artifact.manifest.files:  # Damage should be known before the next restart.
            artifact.read(role)
        return None

    def _swap_in(self, model: ServedModel) -> None:
        if old := self.models.get(model.name):
            model.metrics.carry_on_from(old.metrics)
        self.models[model.name] = model
        predictor = model.predictor
        fields = {"model": model.name, "version": predictor.version, "device": predictor.device}
        logger.info("model loaded", extra={"fields": fields})

    def _report(self, name: str, error: Exception) -> None:
        self._count("failed")
        logger.error("model %r was not loaded: %s", name, error)

    def _scan(self) -> dict[str, tuple[Path, Fingerprint]]:
        if not self._root.exists():
            return {}
        self._single = self._single or (self._root / MANIFEST).exists()
        folders = [self._root] if self._single else sorted(self._root.iterdir())
        found = {}
        for folder in folders:
            if self._single or not folder.name.startswith("."):
                fingerprint = _fingerprint(folder)
                # A model that loses its manifest is damaged, and only one without files is gone.
                known = fingerprint and folder.name in self._tried
                if known or any(file == MANIFEST for file, *_ in fingerprint):
                    found[folder.name] = folder, fingerprint
        return found


def _fingerprint(folder: Path) -> Fingerprint:
    """Changes when any file does, so that a copy that was cut short is tried again once whole."""
    files = set()
    try:
        names = [entry.name for entry in folder.iterdir() if not entry.name.startswith(".")]
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return frozenset()
    for name in names:
        with suppress(OSError):
            status = (folder / name).stat()
            files.add((name, status.st_size, status.st_ctime_ns, status.st_ino))
    return frozenset(files)


def _return_free_memory() -> None:
    """glibc keeps what a load has freed, in each thread's own pool, so reloads would add up."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)

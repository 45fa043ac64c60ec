"""Predict with an artifact."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from viewfuse.artifact.manifest import Manifest
from viewfuse.artifact.migrations.graph import run_earlier
from viewfuse.artifact.store import GRAPH, Artifact
from viewfuse.batch import Array, Batch
from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.apply.frames import as_records
from viewfuse.data.apply.records import read_records
from viewfuse.drift.check import DriftCheck
from viewfuse.errors import ArtifactError
from viewfuse.explain.explainer import TOP, Explainer, Explanation
from viewfuse.predictions import Predictions
from viewfuse.runtime.cuda import GPU_BYTES
from viewfuse.runtime.session import Session
from viewfuse.schema.record import Label

PROBE_TOLERANCE = 1e-3
_RUN_ROWS = {"cpu": 256, "cuda": 4096}
_MEDIA_RUN_ROWS = {"cpu": 32, "cuda": 256}
"""An image or text encoder can need megabytes for each row."""


class Predictor:
    """A verified model on a device. It is safe to share between threads."""

    def __init__(
        self,
        manifest: Manifest,
        files: Mapping[str, bytes],
        *,
        device: str = "auto",
        threads: int | None = None,
        gpu_bytes: int = GPU_BYTES,
    ) -> None:
        self.manifest, self.files = manifest, files
        self.view_names = tuple(spec.name for spec in manifest.views)
        self.decoder = Decoder(manifest.views, files, manifest.columns)
        probes = self.decoder.from_instances([probe.instance for probe in manifest.probes])
        run_rows = (
            _RUN_ROWS if all(spec.has_columns for spec in manifest.views) else _MEDIA_RUN_ROWS
        )
        # A graph from before format 3 may branch, or take its shapes from its rows' values.
        sizes = _captured_sizes(run_rows["cuda"]) if manifest.graph_takes_gaps else []
        self.session = Session(files[GRAPH], probes, device, threads, sizes, gpu_bytes)
        self._run_rows = run_rows[self.device]
        for used in self.session.devices:
            self._replay_probes(probes, used)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        device: str = "auto",
        threads: int | None = None,
        gpu_bytes: int = GPU_BYTES,
    ) -> "Predictor":
        """Open the artifact at `path` on `device`: "auto", "cpu" or "cuda".

        `gpu_bytes` bounds what its weights and working memory take of a card.
        """
        artifact = Artifact.open(path)
        files = artifact.served_files()
        return cls(artifact.manifest, files, device=device, threads=threads, gpu_bytes=gpu_bytes)

    @property
    def classes(self) -> tuple[Label, ...]:
        return self.manifest.classes

    @property
    def version(self) -> str:
        return self.manifest.version

    @property
    def device(self) -> str:
        """The device really in use: "cpu", or "cuda" if batches of any size run there."""
        return self.session.devices[-1]

    @property
    def device_lost(self) -> bool:
        """Whether CUDA has failed for good. Only a new process can use it again."""
        return bool(self.session.cuda and self.session.cuda.lost)

    def predict(self, views: Any) -> Predictions:
        """Answer for a dict of views, a list of instances, or a data frame of all the columns.

        A dict has an array or a list for each view, with None or all NaN in a row that lacks it.
        Rows that name their cells are read as `viewfuse predict` reads a file.
        """
        return self.predict_batch(*self._read(views))

    def predict_batch(
        self,
        batch: Batch,
        ids: Sequence[Any] | None = None,
        outputs: Mapping[str, Array] | None = None,
    ) -> Predictions:
        """`outputs` are those of `run`, if the caller has them already."""
        names, gaps = self.view_names, self.decoder.gaps(batch)
        return Predictions.from_outputs(
            outputs or self.run(batch), batch.present, self.classes, names, ids, gaps
        )

    def explain(self, views: Any, *, top: int = TOP) -> list[Explanation]:
        """For each row that `predict` would answer, a dict that says what drove its label.

        It has `label`, `views`, the `top` `features` and, for a flagged row, `strange`.
        """
        batch, ids = self._read(views)
        return list(self.explainer.explain(self.run, batch, top, ids))

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.manifest, self.decoder)

    @cached_property
    def drift(self) -> DriftCheck | None:
        """None for an artifact with no summary of its training rows."""
        return DriftCheck.of(self.manifest, self.files)

    def run(self, batch: Batch, max_rows: int | None = None) -> dict[str, Array]:
        """The graph's outputs, by name. Batches over `max_rows` run in pieces, to bound memory."""
        step = max_rows or self._run_rows
        if len(batch) <= step:
            return self._start(batch)()
        starts = range(0, len(batch), step)
        running = [self._start(batch.take(slice(start, start + step))) for start in starts]
        pieces = [result() for result in running]
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}

    def _start(self, batch: Batch) -> Callable[[], dict[str, Array]]:
        if self.manifest.graph_takes_gaps:
            return self.session.start(batch)
        return run_earlier(self.session.run, self.manifest.views, batch).copy

    def _read(self, rows: Any) -> tuple[Batch, Sequence[Any] | None]:
        if isinstance(rows, Mapping):
            return self.decoder.from_views(rows), None
        found = read_records(self.decoder, as_records(rows), from_table=hasattr(rows, "columns"))
        for note in found.warnings:
            warnings.warn(note, stacklevel=3)
        return found.batch, found.ids

    def _replay_probes(self, batch: Batch, device: str) -> None:
        found, probes = self.session.run(batch, device), self.manifest.probes
        error = np.abs(found["probabilities"] - [probe.probabilities for probe in probes]).max()
        if not error <= PROBE_TOLERANCE:
            raise ArtifactError(
                f"model {self.version} fails its probes on {device}: a probability is off by "
                f"{error:.2g}, and the limit is {PROBE_TOLERANCE}",
                code="probe_failed",
            )


def _captured_sizes(most: int) -> list[int]:
    """Each is an eighth of the next. A GPU runs a few rows in the time of one."""
    return [most // 8**power for power in range(4) if most >= 8**power]

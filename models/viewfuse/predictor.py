"""Predict with an artifact."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from viewfuse.artifact.manifest import Label, Manifest
from viewfuse.artifact.store import GRAPH, Artifact
from viewfuse.batch import Array, Batch
from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.apply.frames import as_records, as_rows
from viewfuse.data.apply.records import RecordReader
from viewfuse.errors import ArtifactError
from viewfuse.explain.explainer import TOP, Explainer, Explanation
from viewfuse.predictions import Predictions, complete_outputs
from viewfuse.runtime.session import Session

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
    ) -> None:
        self.manifest, self.files = manifest, files
        self.view_names = tuple(spec.name for spec in manifest.views)
        tokenizers = {v.tokenizer: files[v.tokenizer] for v in manifest.views if v.tokenizer}
        self.decoder = Decoder(manifest.views, tokenizers, manifest.columns)
        self._session = Session(files[GRAPH], device, threads)
        vectors_only = all(spec.kind == "vector" for spec in manifest.views)
        self._run_rows = (_RUN_ROWS if vectors_only else _MEDIA_RUN_ROWS)[self.device]
        for used in self._session.devices:
            self._replay_probes(used)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, device: str = "auto", threads: int | None = None
    ) -> "Predictor":
        """Open the artifact at `path` on `device`: "auto", "cpu" or "cuda"."""
        artifact = Artifact.open(path)
        roles = [GRAPH, *(view.tokenizer for view in artifact.manifest.views if view.tokenizer)]
        files = {role: artifact.read(role) for role in roles}
        return cls(artifact.manifest, files, device=device, threads=threads)

    @property
    def classes(self) -> tuple[Label, ...]:
        return self.manifest.classes

    @property
    def version(self) -> str:
        return self.manifest.version

    @property
    def device(self) -> str:
        """The device really in use: "cpu", or "cuda" if batches of any size run there."""
        return self._session.device

    @property
    def device_lost(self) -> bool:
        """Whether CUDA has failed for good. Only a new process can use it again."""
        return self._session.lost

    def predict(self, views: Any) -> Predictions:
        """Answer for a dict of views, a list of instances, or a data frame of all the columns.

        A dict has an array or a list for each view, with None or all NaN in a row that lacks it.
        Rows that name their cells are read as `viewfuse predict` reads a file.
        """
        if isinstance(views, Mapping):
            return self.predict_batch(self.decoder.from_views(views))
        found = self._records.read(as_records(views), from_table=hasattr(views, "columns"))
        return self.predict_batch(found.batch, ids=found.ids, filled=found.filled)

    def predict_batch(
        self,
        batch: Batch,
        *,
        ids: Sequence[Any] | None = None,
        filled: Sequence[Sequence[str]] | None = None,
    ) -> Predictions:
        return Predictions.from_outputs(
            self.run(batch), batch.present, self.classes, self.view_names, ids, filled
        )

    def explain(self, views: Any, *, top: int = TOP) -> list[Explanation]:
        """For each row that `predict` would answer, a dict that says what drove its label.

        It has `label`, `views`, the `top` `features` and, for a flagged row, `strange`.
        """
        if isinstance(views, Mapping):
            batch, ids = self.decoder.from_views(views), None
            for spec in self.manifest.views:
                if spec.kind == "text" and views.get(spec.name) is not None:
                    batch.keep_originals(spec.name, as_rows(spec.name, views[spec.name], None))
        else:
            found = self._records.read(as_records(views), from_table=hasattr(views, "columns"))
            batch, ids = found.batch, found.ids
        return list(self.explainer.explain(self.run, batch, top, ids))

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.manifest, self.decoder)

    @cached_property
    def _records(self) -> RecordReader:
        return RecordReader(self.decoder)

    def run(self, batch: Batch, max_rows: int | None = None) -> dict[str, Array]:
        """The graph's outputs, by name. Batches over `max_rows` run in pieces, to bound memory."""
        step = max_rows or self._run_rows
        if len(batch) <= step:
            return complete_outputs(self._session.run(batch), batch.present)
        starts = range(0, len(batch), step)
        pieces = [self.run(batch.take(slice(start, start + step)), step) for start in starts]
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}

    def _replay_probes(self, device: str) -> None:
        probes = self.manifest.probes
        batch = self.decoder.from_instances([probe.instance for probe in probes])
        found = self._session.run(batch, device)
        error = np.abs(found["probabilities"] - [probe.probabilities for probe in probes]).max()
        if not error <= PROBE_TOLERANCE:
            raise ArtifactError(
                f"model {self.version} fails its probes on {device}: a probability is off by "
                f"{error:.2g}, and the limit is {PROBE_TOLERANCE}",
                code="probe_failed",
            )

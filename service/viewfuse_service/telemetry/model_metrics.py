"""What one model has answered, counted in bulk so that a request pays next to nothing for it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

from viewfuse import Predictor
from viewfuse.batch import Array, Batch
from viewfuse.drift.check import Report
from viewfuse_service.telemetry.drift import DriftWindow

SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)

_COUNTERS = {
    "predictions": (None, "Rows answered."),
    "ood": (None, "Rows flagged as out of distribution."),
    "conflict": (None, "Rows whose views conflict."),
    "refer": (None, "Rows referred to a person."),
    "expected_correct": (None, "The sum of each answer's probability for its own label."),
    "version_predictions": ("version", "Rows answered, by the version that answered."),
    "version_ood": ("version", "Rows flagged as out of distribution, by version."),
    "version_conflict": ("version", "Rows whose views conflict, by version."),
    "version_refer": ("version", "Rows referred to a person, by version."),
    "class_predictions": ("class", "Rows answered, by the predicted class."),
    "view_weight": ("view", "The sum of a view's weights over all rows."),
    "view_missing": ("view", "Rows that lack a view."),
    "view_ood": ("view", "Rows in which a view is flagged as out of distribution."),
    "view_conflict": ("view", "Rows in which a view is sure, and contradicts the rest."),
    "view_filled": ("view", "Cells of a view that were empty or unknown."),
}
_HISTOGRAMS = {
    "queue_wait_seconds": (SECONDS, "Time from a request's entering the queue to its first run."),
    "run_duration_seconds": (SECONDS, "Time of one run of the graph."),
    "batch_size": (tuple(2**power for power in range(13)), "Rows in one run of the graph."),
    "uncertainty": ((1e-4, 3e-4, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3), "Each row's uncertainty."),
}
_FLAGS = ("ood", "conflict", "refer", "view_ood", "view_conflict")
"""Outputs that are counted under their own names."""
_OUTPUTS = ("label", "probabilities", "uncertainty", "view_weights", "view_ood_score", *_FLAGS)
_PENDING_ROWS, _PENDING_BYTES = 256, 1 << 20


class ModelMetrics:
    """Used on the event loop only. A model's new version carries on from the old one's totals."""

    def __init__(self, name: str, predictor: Predictor, drift_rows: int = 0) -> None:
        self.drift = (
            DriftWindow(predictor.drift, drift_rows) if predictor.drift and drift_rows else None
        )
        manifest, cuda = predictor.manifest, predictor.session.cuda
        self._name, self._manifest, self._device = name, manifest, predictor.device
        self._captured = {rows: rows in cuda.captured for rows in cuda.sizes} if cuda else {}
        self._labels: dict[str | None, list[str]] = {
            None: [""],
            "version": [manifest.version],
            "class": [str(label) for label in manifest.classes],
            "view": [view.name for view in manifest.views],
        }
        self._totals: dict[str, Counter[str]] = {name: Counter() for name in _COUNTERS}
        self._buckets = {name: np.zeros(len(h[0]) + 2) for name, h in _HISTOGRAMS.items()}
        self._pending: list[tuple[Mapping[str, Array], Batch]] = []
        self._pending_runs: list[tuple[int, float, Sequence[float]]] = []
        self._pending_rows = self._pending_bytes = 0
        self._replaced = False

    def carry_on_from(self, old: "ModelMetrics") -> None:
        old._settle()
        old._replaced = True
        self._totals, self._buckets = old._totals, old._buckets
        # The version before stays on show, or its rows since the last scrape would never be seen.
        self._labels["version"].append(old._manifest.version)

    def count_run(self, rows: int, seconds: float, waits: Sequence[float]) -> None:
        self._pending_runs.append((rows, seconds, waits))
        if len(self._pending_runs) >= _PENDING_ROWS or self._replaced:
            self._settle()

    def count_rows(self, outputs: Mapping[str, Array], batch: Batch) -> None:
        """Count rows whose answer is ready, for a client that is still there."""
        self._pending.append((outputs, batch))
        self._pending_rows += len(batch)
        self._pending_bytes += batch.nbytes
        full = self._pending_rows >= _PENDING_ROWS or self._pending_bytes >= _PENDING_BYTES
        if full or self._replaced:
            self._settle()

    async def drift_report(self) -> Report | None:
        self._settle()
        return await self.drift.report() if self.drift else None

    def collect(self) -> Iterator[Metric]:
        self._settle()
        model, manifest = {"model": self._name}, self._manifest
        facts = {"version": manifest.version, "method": manifest.method, "device": self._device}
        yield _gauge("model_info", "A model that is served, and its device.", model | facts, 1)
        expected = "The share of in-distribution rows that the OOD flag is calibrated to mark."
        yield _gauge("ood_expected_ratio", expected, model, manifest.calibration.ood_rate)
        text = "1 if the CUDA graph for this many rows is in use, and 0 if it was dropped."
        for rows, kept in self._captured.items():
            yield _gauge("cuda_graph", text, model | {"rows": str(rows)}, kept)
        if self.drift:
            text = "The columns of a view that have drifted in the latest rows."
            gauge = GaugeMetricFamily("viewfuse_drifted_columns", text, labels=["model", "view"])
            counts = Counter(own["view"] for own in self.drift.latest["columns"] if own["drifted"])
            for view in self._labels["view"]:
                gauge.add_metric([self._name, view], counts[view])
            yield gauge
        for name, (label, text) in _COUNTERS.items():
            names = ["model", label] if label else ["model"]
            counter = CounterMetricFamily(f"viewfuse_{name}", text, labels=names)
            for value in dict.fromkeys(self._labels[label]):
                counter.add_metric([self._name, value], self._totals[name][value])
            yield counter
        for name, (edges, text) in _HISTOGRAMS.items():
            histogram = HistogramMetricFamily(f"viewfuse_{name}", text, labels=["model"])
            _add_buckets(histogram, self._name, edges, self._buckets[name])
            yield histogram

    def _settle(self) -> None:
        if self._pending_runs:
            sizes, seconds, waits = zip(*self._pending_runs, strict=True)
            self._pending_runs = []
            self._observe("queue_wait_seconds", [wait for run in waits for wait in run])
            self._observe("run_duration_seconds", seconds)
            self._observe("batch_size", sizes)
        if not self._pending:
            return
        answers, batches = zip(*self._pending, strict=True)
        self._pending, self._pending_rows, self._pending_bytes = [], 0, 0
        found = {name: np.concatenate([answer[name] for answer in answers]) for name in _OUTPUTS}
        batch = Batch.join(batches)
        present, views = batch.present, zip(self._manifest.views, batch.inputs, strict=True)
        gaps = (spec.gaps(own) for spec, own in views)
        self._add("view_filled", [0 if mask is None else int(mask.sum()) for mask in gaps])
        self._add("predictions", [len(present)])
        for flag in _FLAGS:
            self._add(flag, np.atleast_1d(found[flag].sum(axis=0)).tolist())
        chances = found["probabilities"][np.arange(len(present)), found["label"]]
        if self.drift:
            self.drift.add(batch, found, chances)
        self._add("expected_correct", [float(np.nansum(chances, dtype=float))])
        self._add("version_predictions", [len(present)])
        for flag in ("ood", "conflict", "refer"):
            self._add(f"version_{flag}", [int(found[flag].sum())])
        self._add("class_predictions", np.bincount(found["label"]).tolist())
        self._add("view_weight", np.nansum(found["view_weights"], axis=0, dtype=float).tolist())
        self._add("view_missing", (~present).sum(axis=0).tolist())
        self._observe("uncertainty", found["uncertainty"])

    def _add(self, name: str, amounts: Sequence[Any]) -> None:
        for value, amount in zip(self._labels[_COUNTERS[name][0]], amounts, strict=False):
            self._totals[name][value] += amount

    def _observe(self, name: str, values: Any) -> None:
        edges, buckets = _HISTOGRAMS[name][0], self._buckets[name]
        buckets[:-1] += np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1)
        buckets[-1] += np.nansum(values, dtype=float)


def _add_buckets(
    histogram: HistogramMetricFamily, label: str, edges: Sequence[float], buckets: Iterable[float]
) -> None:
    """`buckets` has the count up to each edge, the count past the last, and the sum."""
    *counts, total = buckets
    bounds = [*map(floatToGoString, edges), "+Inf"]
    histogram.add_metric([label], list(zip(bounds, np.cumsum(counts), strict=True)), total)


def _gauge(name: str, text: str, labels: Mapping[str, str], value: float) -> Metric:
    gauge = GaugeMetricFamily(f"viewfuse_{name}", text, labels=list(labels))
    gauge.add_metric(list(labels.values()), value)
    return gauge

"""The server's Prometheus metrics, in a registry of its own."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from viewfuse_service.telemetry.model_metrics import SECONDS, ModelMetrics

PREDICT_ROUTE = "/v1/models/{name}:predict"
EXPLAIN_ROUTE = "/v1/models/{name}:explain"
PARSE_ROUTE = "/v1/models/{name}:parse"
INFER_ROUTE = "/v2/models/{name}/infer"


class ServerMetrics(Collector):
    def __init__(self, models: Callable[[], Iterable[ModelMetrics]]) -> None:
        self._models = models
        self._registry = CollectorRegistry()
        ProcessCollector(namespace="viewfuse", registry=self._registry)
        registry, text = self._registry, "Time from a request's headers to its answer."
        requests = Counter(
            "viewfuse_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        times = Histogram(
            "viewfuse_request_duration_seconds", text, ["route"], buckets=SECONDS, registry=registry
        )
        self._requests, self._durations = cache(requests.labels), cache(times.labels)
        self._reloads = Counter(
            "viewfuse_reloads",
            "Changes found under the served folder.",
            ["result"],
            registry=self._registry,
        )
        # A series that first appears at 1 shows no increase, so alerts would miss the first fault.
        for result in ("loaded", "failed", "removed"):
            self._reloads.labels(result)
        for route in (PREDICT_ROUTE, INFER_ROUTE):
            self._durations(route)
            for status in (200, 422, 503):
                self._requests(route, status)

    def expect_faults(self, routes: Iterable[str]) -> None:
        for route in (*routes, PREDICT_ROUTE, INFER_ROUTE, EXPLAIN_ROUTE, PARSE_ROUTE, "other"):
            self._requests(route, 500)

    def watch(self, name: str, text: str, read: Callable[[], float]) -> None:
        Gauge(f"viewfuse_{name}", text, registry=self._registry).set_function(read)

    def add(self, collector: Any) -> None:
        """Show what the collector's `collect` yields, too."""
        self._registry.register(collector)

    def count_reload(self, result: str) -> None:
        self._reloads.labels(result).inc()

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests(route, status).inc()
        self._durations(route).observe(seconds)

    def collect(self) -> Iterable[Metric]:
        families = {family.name: family for family in self._registry.collect()}
        for family in families.values():
            family.samples = [s for s in family.samples if not s.name.endswith("_created")]
        for model in self._models():
            for family in model.collect():
                if families.setdefault(family.name, family) is not family:
                    families[family.name].samples += family.samples
        return families.values()

    def render(self) -> bytes:
        return generate_latest(self)

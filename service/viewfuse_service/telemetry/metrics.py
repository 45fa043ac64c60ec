"""The server's Prometheus metrics, in a registry of its own."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from viewfuse_service.telemetry.model_metrics import SECONDS, ModelMetrics, add_buckets

PREDICT_ROUTE = "/v1/models/{name}:predict"
EXPLAIN_ROUTE = "/v1/models/{name}:explain"
PARSE_ROUTE = "/v1/models/{name}:parse"
INFER_ROUTE = "/v2/models/{name}/infer"


class ServerMetrics(Collector):
    def __init__(self, models: Callable[[], Iterable[ModelMetrics]]) -> None:
        self._models = models
        self._registry = CollectorRegistry()
        ProcessCollector(namespace="viewfuse", registry=self._registry)
        # Only the event loop counts requests, which spares each the library's locks.
        self._requests: defaultdict[tuple[str, int], int] = defaultdict(int)
        self._durations: defaultdict[str, list[float]] = defaultdict(_no_durations)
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
            self._durations[route] = _no_durations()
            for status in (200, 422, 500, 503):
                self._requests[route, status] = 0

    def watch(self, name: str, text: str, read: Callable[[], float]) -> None:
        Gauge(f"viewfuse_{name}", text, registry=self._registry).set_function(read)

    def add(self, collector: Any) -> None:
        """Show what the collector's `collect` yields, too."""
        self._registry.register(collector)

    def count_reload(self, result: str) -> None:
        self._reloads.labels(result).inc()

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests[route, status] += 1
        buckets = self._durations[route]
        buckets[bisect_left(SECONDS, seconds)] += 1
        buckets[-1] += seconds

    def collect(self) -> Iterable[Metric]:
        own = (*self._registry.collect(), *self._collect_requests())
        families = {family.name: family for family in own}
        for family in families.values():
            family.samples = [s for s in family.samples if not s.name.endswith("_created")]
        for model in self._models():
            for family in model.collect():
                if families.setdefault(family.name, family) is not family:
                    families[family.name].samples += family.samples
        return families.values()

    def render(self) -> bytes:
        return generate_latest(self)

    def _collect_requests(self) -> Iterator[Metric]:
        text = "Requests answered."
        requests = CounterMetricFamily("viewfuse_requests", text, labels=["route", "status"])
        for (route, status), count in self._requests.items():
            requests.add_metric([route, str(status)], count)
        yield requests
        text = "Time from a request's headers to its answer."
        times = HistogramMetricFamily("viewfuse_request_duration_seconds", text, labels=["route"])
        for route, buckets in self._durations.items():
            add_buckets(times, route, SECONDS, buckets)
        yield times


def _no_durations() -> list[float]:
    return [0.0] * (len(SECONDS) + 2)

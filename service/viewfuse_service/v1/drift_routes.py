"""The route of the drift check."""

from typing import Any

from fastapi import APIRouter
from fastapi.responses import JSONResponse

from viewfuse.drift.check import no_summary
from viewfuse_service.errors import RequestError
from viewfuse_service.inference.service import Service
from viewfuse_service.openapi import errors
from viewfuse_service.v1.schemas import Schema


class DriftPlot(Schema):
    bins: list[str]
    training: list[float]
    recent: list[float]


class DriftEntry(Schema):
    view: str | None
    feature: str | None
    """Null for a view that is judged as a whole."""
    drifted: bool
    distance: float
    """From 0 to 1."""
    change: str
    plot: DriftPlot | None = None


class Accuracy(Schema):
    expected: float | None
    """The mean probability of the window's labels."""
    measured: float | None
    """On this version's traffic, as far as the store has labels that stand for it."""
    interval: tuple[float, float] | None
    labelled_rows: int


class DriftReport(Schema):
    rows: int
    drifted: bool
    columns: list[DriftEntry]
    """The largest distance comes first."""
    classes: DriftEntry
    """The mix of predicted classes."""
    accuracy: Accuracy | None = None


def drift_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["Rows"])

    @router.get(
        "/v1/models/{name}/drift",
        summary="Which columns have drifted?",
        responses={200: {"model": DriftReport}, **errors(400, 401, 404)},
    )
    async def drift(name: str, details: bool = False) -> Any:
        """Compare the latest rows with the training rows. `details` adds plots and the accuracy."""
        model = service.find(name)
        if model.predictor.drift is None:
            raise RequestError(str(no_summary(model.predictor.version)), code="no_summary")
        if not (window := model.metrics.drift):
            raise RequestError("this server was started with --drift-rows 0", code="no_summary")
        report = await model.metrics.drift_report() or {}
        if not details:
            columns = [_without_plot(entry) for entry in report["columns"]]
            return JSONResponse(
                report | {"columns": columns, "classes": _without_plot(report["classes"])}
            )
        found = service.store and service.store.quality_of(name, model.predictor.version)
        accuracy = {
            "expected": window.expected_accuracy,
            "measured": found.accuracy if found else None,
            "interval": (found.accuracy_low, found.accuracy_high) if found else None,
            "labelled_rows": found.rows if found else 0,
        }
        return JSONResponse(report | {"accuracy": accuracy})

    return router


def _without_plot(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if key != "plot"}

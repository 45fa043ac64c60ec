"""The routes under /v1."""

from typing import Any

from fastapi import APIRouter
from fastapi.responses import JSONResponse

from viewfuse.schema.views.base import ViewSpec
from viewfuse_service.inference.explanations import max_explain_rows
from viewfuse_service.inference.model import ServedModel
from viewfuse_service.inference.service import Service
from viewfuse_service.openapi import body_of, errors
from viewfuse_service.telemetry.metrics import EXPLAIN_ROUTE, PARSE_ROUTE, PREDICT_ROUTE
from viewfuse_service.v1.schemas import (
    ExplainResponse,
    ModelDetail,
    ModelList,
    ParseRequest,
    ParseResponse,
    PredictRequest,
    PredictResponse,
    View,
)


def v1_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["Rows"], responses=errors(401))

    @router.get("/v1/models", summary="List the models", response_model=ModelList)
    async def list_models() -> Any:
        return {"models": [_summary(model) for _, model in sorted(service.models.items())]}

    @router.get(
        "/v1/models/{name}",
        summary="Describe a model",
        responses={200: {"model": ModelDetail}, **errors(404, 405)},
    )
    async def describe_model(name: str) -> Any:
        """Its views, classes and device, and under `example` a request body that works."""
        model = service.find(name)
        manifest = model.predictor.manifest
        # The example goes out as stored: validation would turn an image's integers into floats.
        return JSONResponse(
            _summary(model)
            | {
                "ready": service.ready,
                "classes": manifest.classes,
                "calibration": manifest.calibration.model_dump(),
                "views": list(map(_described, manifest.views)),
                "max_rows": model.max_rows,
                "max_explain_rows": max_explain_rows(model),
                "example": model.example,
            }
        )

    return router


def v1_described() -> APIRouter:
    """What `middleware.predict` answers, for the OpenAPI document alone."""
    router = APIRouter(tags=["Rows"])

    @router.post(
        PREDICT_ROUTE,
        summary="Predict",
        response_model=PredictResponse,
        responses=errors(400, 401, 404, 413, 415, 422, 503),
        openapi_extra=body_of(PredictRequest),
    )
    def predict(name: str) -> None:
        """Classify rows, and say how far to trust each answer."""

    @router.post(
        EXPLAIN_ROUTE,
        summary="Explain",
        response_model=ExplainResponse,
        responses=errors(400, 401, 404, 413, 415, 422, 503),
        openapi_extra=body_of(PredictRequest),
    )
    def explain(name: str) -> None:
        """Say which views and features drove the label of up to `max_explain_rows` rows."""

    @router.post(
        PARSE_ROUTE,
        summary="Read a pasted row",
        response_model=ParseResponse,
        responses=errors(400, 401, 404, 413, 415, 422, 503),
        openapi_extra=body_of(ParseRequest),
    )
    def parse(name: str) -> None:
        """Turn text from a spreadsheet or a file into an instance, as the page at `/` does."""

    return router


def _described(spec: ViewSpec) -> dict[str, Any]:
    fields = {name: getattr(spec, name, None) for name in View.model_fields}
    kinds = {position: column.kind for position, column in getattr(spec, "columns", {}).items()}
    return fields | {"kinds": kinds}


def _summary(model: ServedModel) -> dict[str, Any]:
    predictor = model.predictor
    return {
        "name": model.name,
        "version": predictor.version,
        "method": predictor.manifest.method,
        "device": predictor.device,
    }

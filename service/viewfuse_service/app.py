"""The FastAPI app: every route, and the OpenAPI document that describes them.

The gateway answers the two prediction routes without passing through here, by the same calls.
"""

from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from viewfuse.errors import ViewfuseError
from viewfuse_service.errors import error_response, refusal
from viewfuse_service.inference.service import Service
from viewfuse_service.openapi import complete, errors, to_fastapi
from viewfuse_service.page import add_pages
from viewfuse_service.v1.routes import v1_routes
from viewfuse_service.v1.schemas import PredictRequest
from viewfuse_service.v2.routes import v2_routes
from viewfuse_service.v2.schemas import InferRequest

_SUMMARY = "Classify a thing seen in several views, and say how far to trust the answer."


class Live(BaseModel):
    live: bool = True


class Ready(BaseModel):
    ready: bool = True


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="viewfuse",
        summary=_SUMMARY,
        version=version("viewfuse"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    for routes in (v1_routes, v2_routes, _operation_routes):
        app.include_router(routes(service))
    add_pages(app)

    @app.exception_handler(ViewfuseError)
    async def refuse(_: Request, error: ViewfuseError) -> Response:
        return to_fastapi(error_response(error))

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        if error.status_code != 405:
            return to_fastapi(refusal("not_found", "there is no such route: /docs lists them"))
        allowed = {name.lower(): value for name, value in (error.headers or {}).items()}["allow"]
        text = f"expected {allowed} on this route, got {request.method}"
        response = to_fastapi(refusal("method_not_allowed", text))
        response.headers["allow"] = allowed
        return response

    @cache
    def openapi() -> dict[str, Any]:
        keyed = bool(service.settings.api_key or service.settings.api_key_file)
        return complete(FastAPI.openapi(app), [PredictRequest, InferRequest], keyed=keyed)

    app.openapi = openapi  # type: ignore[method-assign]
    return app


def _operation_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["Operations"])

    @router.get("/v2/health/live", summary="Is the process alive?")
    @router.get("/health/live", summary="Is the process alive?")
    async def live() -> Live:
        return Live()

    @router.get("/v2/health/ready", summary="Does it want requests?", responses=errors(503))
    @router.get("/health", summary="Does it want requests?", responses=errors(503))
    @router.get("/health/ready", summary="Does it want requests?", responses=errors(503))
    async def ready() -> Ready:
        service.require_ready()
        return Ready()

    @router.get(
        "/metrics",
        summary="Prometheus metrics",
        response_class=PlainTextResponse,
        responses={401: {"description": "The API key is missing or wrong."}},
    )
    async def metrics() -> Response:
        media_type = "text/plain; version=0.0.4; charset=utf-8"
        return Response(service.metrics.render(), media_type=media_type)

    return router

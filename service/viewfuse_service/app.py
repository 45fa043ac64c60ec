"""The whole service as one ASGI app: its middleware, its routes and its lifespan."""

import os
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.utils import get_openapi
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.types import ASGIApp

from viewfuse.errors import ViewfuseError
from viewfuse_service.errors import error_response, refusal, wrong_method
from viewfuse_service.inference.service import Service
from viewfuse_service.middleware.auth import RequireKey, read_key
from viewfuse_service.middleware.exchange import EXCHANGE
from viewfuse_service.middleware.limits import Limits
from viewfuse_service.middleware.observe import Observe
from viewfuse_service.middleware.predict import Predict
from viewfuse_service.middleware.same_site import SameSite
from viewfuse_service.openapi import complete, errors
from viewfuse_service.page import add_pages
from viewfuse_service.settings import ServerSettings
from viewfuse_service.v1.drift_routes import drift_routes
from viewfuse_service.v1.routes import v1_described, v1_routes
from viewfuse_service.v1.schemas import ParseRequest, PredictRequest
from viewfuse_service.v1.store_routes import FeedbackRequest, store_routes
from viewfuse_service.v2.routes import v2_described, v2_routes
from viewfuse_service.v2.schemas import InferRequest

_SUMMARY = "Classify a thing seen in several views, and say how far to trust the answer."


class Live(BaseModel):
    live: bool = True


class Ready(BaseModel):
    ready: bool = True


def create_app(path: str | os.PathLike[str] | None = None, **options: Any) -> FastAPI:
    """An ASGI app that serves the artifacts at `path`, with the key, limits and metrics.

    `options` are those of `viewfuse serve`, such as `max_rows=100`, and also `api_key`. What is
    not given comes from the VIEWFUSE_* variables. The app's lifespan loads the models. Where
    nothing runs the lifespan, as in a mounted app, the first request does.
    """
    service = Service(ServerSettings.from_options(path=path, **options))
    return _routes(service, _middleware(service))


def bare_app(service: Service) -> ASGIApp:
    """The same app for `viewfuse serve`, where nobody adds to it.

    The middleware stands outside FastAPI's own, which would add a tenth to a prediction's cost.
    """
    app: ASGIApp = _routes(service, [])
    for layer in reversed(_middleware(service)):
        app = layer.cls(app, *layer.args, **layer.kwargs)
    return app


def _middleware(service: Service) -> list[Middleware]:
    key = read_key(service.settings)
    return [
        Middleware(Observe, service),
        *([Middleware(RequireKey, key)] if key else []),
        *([Middleware(SameSite, bool(key))] if service.store else []),
        Middleware(Limits, service),
        Middleware(Predict, service),
    ]


def _routes(service: Service, middleware: list[Middleware]) -> FastAPI:
    app = FastAPI(
        title="viewfuse",
        summary=_SUMMARY,
        version=version("viewfuse"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        lifespan=lambda _: service.running(),
        middleware=middleware,
        exception_handlers=dict.fromkeys(
            (ViewfuseError, HTTPException, RequestValidationError), _refuse
        ),
    )
    for routes in (v1_routes, drift_routes, store_routes, v2_routes, _operation_routes):
        app.include_router(router := routes(service))
        service.metrics.expect_faults(getattr(route, "path", "other") for route in router.routes)
    service.metrics.expect_faults(add_pages(app))

    @cache
    def openapi() -> dict[str, Any]:
        routes = [*v1_described().routes, *app.routes, *v2_described().routes]
        document = get_openapi(
            title=app.title, version=app.version, summary=app.summary, routes=routes
        )
        keyed = bool(service.settings.api_key or service.settings.api_key_file)
        bodies = (PredictRequest, ParseRequest, FeedbackRequest, InferRequest)
        return complete(document, bodies, keyed=keyed)

    app.openapi = openapi  # type: ignore[method-assign]
    return app


async def _refuse(
    request: Request, error: ViewfuseError | HTTPException | RequestValidationError
) -> Response:
    if isinstance(error, ViewfuseError):
        answer = error_response(error)
    elif isinstance(error, RequestValidationError):
        first = error.errors()[0]  # FastAPI parses no body here, only queries.
        answer = refusal("bad_query", f"{first['loc'][-1]}: {first['msg']}")
    elif error.status_code == 405:
        headers = {name.lower(): value for name, value in (error.headers or {}).items()}
        answer = wrong_method(headers["allow"], request.method)
    else:
        answer = refusal("not_found", "there is no such route: /docs lists them")
    request.scope[EXCHANGE].code = answer.code
    headers = {name.decode(): value.decode() for name, value in answer.headers}
    return Response(answer.body, answer.status, headers)


def _operation_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["Operations"])

    @router.get("/v2/health/live", summary="Is the process alive?", responses=errors(503))
    @router.get("/health/live", summary="Is the process alive?", responses=errors(503))
    async def live() -> Live:
        service.require_live()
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

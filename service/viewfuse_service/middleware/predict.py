"""Answer the routes that run a model, without the cost of FastAPI's routing and validation."""

import logging
from collections.abc import Awaitable

from starlette.types import ASGIApp, Receive, Scope, Send

from viewfuse.errors import ViewfuseError
from viewfuse_service.errors import error_response, wrong_method
from viewfuse_service.inference.model import Answer
from viewfuse_service.inference.service import Service
from viewfuse_service.middleware.exchange import EXCHANGE, Exchange
from viewfuse_service.telemetry.metrics import (
    EXPLAIN_ROUTE,
    INFER_ROUTE,
    PARSE_ROUTE,
    PREDICT_ROUTE,
)

logger = logging.getLogger("viewfuse")


class Predict:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service
        self._handlers = {
            PREDICT_ROUTE: self._predict,
            INFER_ROUTE: self._infer,
            PARSE_ROUTE: self._parse,
            EXPLAIN_ROUTE: self._explain,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange: Exchange | None = scope.get(EXCHANGE)
        if exchange is None or exchange.route is None:
            return await self._app(scope, receive, send)
        if scope["method"] != "POST":
            return await exchange.answer(wrong_method("POST", scope["method"]), send)
        try:
            response, exchange.answer_lease = await self._handlers[exchange.route](exchange)
        except ViewfuseError as error:
            response = error_response(error)
            if response.status == 500:
                logger.error("%s", error, extra={"fields": {"request_id": exchange.id.decode()}})
        await exchange.answer(response, send)

    def _predict(self, exchange: Exchange) -> Awaitable[Answer]:
        return self._service.find(exchange.model).predict(exchange.body)

    def _parse(self, exchange: Exchange) -> Awaitable[Answer]:
        return self._service.find(exchange.model).parse(exchange.body)

    def _explain(self, exchange: Exchange) -> Awaitable[Answer]:
        return self._service.explanations.explain(self._service.find(exchange.model), exchange.body)

    def _infer(self, exchange: Exchange) -> Awaitable[Answer]:
        model = self._service.find(exchange.model, exchange.version)
        return model.infer(exchange.body, exchange.headers.get(b"inference-header-content-length"))

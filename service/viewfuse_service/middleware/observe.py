"""Give each request an id, a log line and a place in the metrics, and hide faults from clients."""

import logging
from collections.abc import Awaitable
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from viewfuse_service.errors import refusal, release
from viewfuse_service.inference.service import Service
from viewfuse_service.middleware.exchange import EXCHANGE, Exchange

CLIENT_LEFT = 499
"""nginx's status for a request that was never answered."""

_FAULT = refusal("server_fault", "the server failed: its log has this request's id")
_CLOSE = (b"connection", b"close")

logger = logging.getLogger("viewfuse")


class Observe:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        service = self._service
        if not service.started:
            await service.start_unmanaged()
        exchange = scope[EXCHANGE] = Exchange(scope)
        exchange.id = request_id = service.requests.identify(exchange.headers.get(b"x-request-id"))
        scope.pop("route", None)  # That of an app in which this one is mounted.
        method, status, answered = scope["method"], CLIENT_LEFT, 0.0
        if method == "HEAD":  # The server leaves out the body, going by the scope that it made.
            scope = {**scope, "method": "GET"}

        def send_with_id(message: Message) -> Awaitable[None]:
            nonlocal status, answered
            if not answered:
                status, answered = message["status"], perf_counter()
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id)]
                if exchange.closing or service.draining:
                    message["headers"].append(_CLOSE)
            return send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except Exception as error:
            fields = {"request_id": request_id.decode()}
            logger.exception("the request failed", extra={"fields": fields})
            release(error)
            if not answered:
                await exchange.answer(_FAULT, send_with_id)
        finally:
            route = exchange.route or getattr(scope.get("route"), "path", "other")
            code = exchange.code if answered else "client_left"
            seconds = (answered or perf_counter()) - exchange.started
            facts = request_id, method, exchange.path, route, status, code, seconds
            service.requests.record_soon(facts)

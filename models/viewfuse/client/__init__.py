"""Clients for a viewfuse server, which take and return what `Predictor` does."""

import asyncio
import random
import re
import ssl
import time
from collections.abc import Generator, Mapping, Sequence
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
import numpy as np
import orjson

from viewfuse.client.codec import (
    Encoded,
    decode_answers,
    encode_labels,
    encode_records,
    encode_views,
    needs_description,
    without_rows,
)
from viewfuse.errors import InputError, SettingsError, ViewfuseError
from viewfuse.predictions import Predictions

__all__ = ["AsyncClient", "Client"]

_REQUEST_ROWS = 256
_REQUEST_BYTES = 2**20
_LONGEST_WAIT = 60.0
_REQUEST_LABELS = 1000
_RESTARTS = 3
_LISTS = {"predict": "predictions", "explain": "explanations"}
_PLAIN_BODY = b'{"instances":[%b]}'
_PARTIAL_BODY = b'{"instances":[%b],"parameters":{"partial":true}}'
# What a replica that is starting or stopping causes. Every request is safe to repeat.
_PASSING_FAULTS = (httpx.NetworkError, httpx.RemoteProtocolError)

T = TypeVar("T")
_Call = Generator[httpx.Request | float, Any, T]
"""A call with no I/O, so that both clients share it. It yields requests, and seconds to sleep."""


class _Calls:
    _http: httpx.Client | httpx.AsyncClient

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        api_key: str | None = None,
        timeout: float = 60.0,
        retries: int = 5,
        verify: ssl.SSLContext | bool = True,
    ) -> None:
        """`timeout` is in seconds a request; `retries` counts the tries after the first."""
        if not re.match(r"https?://[^/]", url, re.IGNORECASE):
            raise SettingsError("expected a URL that starts with http:// or https:// and a host")
        key = (api_key or "").strip()
        if not key.isprintable():  # httpx would refuse it, and quote it in its message.
            raise SettingsError("expected an API key of one line, got control characters")
        headers = {b"Authorization": f"Bearer {key}".encode()} if key else {}
        self._retries = retries
        try:
            self._connect(base_url=url, headers=headers, timeout=timeout, verify=verify)
        except httpx.InvalidURL as error:
            raise SettingsError(f"the server's URL is not valid: {error}") from error

    def _connect(self, **options: Any) -> None:
        raise NotImplementedError

    def _models(self) -> _Call[list[str]]:
        return [
            model["name"] for model in (yield from self._json("/v1/models", "models"))["models"]
        ]

    def _describe(self, model: str) -> _Call[dict[str, Any]]:
        return (yield from self._json(_path(model), "views"))

    def _predict(self, model: str, views: Any) -> _Call[Predictions]:
        if answers := (yield from self._of_one_version(model, views, partial=False)):
            return decode_answers(answers)
        # The server takes no empty request. Its example shows what the arrays are like.
        [example] = (yield from self._describe(model))["example"]["instances"]
        body = orjson.dumps({"instances": [example], "parameters": {"trial": True}})
        response = yield from self._send(f"{_path(model)}:predict", body)
        return without_rows(decode_answers([_parse(response, "predictions")]))

    def _predict_partial(self, model: str, views: Any) -> _Call[list[dict[str, Any]]]:
        answers = yield from self._of_one_version(model, views, partial=True)
        return [record for answer in answers for record in answer["predictions"]]

    def _explain(self, model: str, views: Any) -> _Call[list[dict[str, Any]]]:
        answers = yield from self._of_one_version(model, views, partial=False, verb="explain")
        return [record for answer in answers for record in answer["explanations"]]

    def _of_one_version(
        self, model: str, views: Any, partial: bool, verb: str = "predict"
    ) -> _Call[list[dict[str, Any]]]:
        encode = encode_views if isinstance(views, Mapping) else encode_records
        for _ in range(_RESTARTS):
            versions, own = set(), ()
            if needs_description(views):
                described = yield from self._describe(model)
                versions.add(described["version"])
                own = described["views"]
            instances = encode(views, own)
            answers = yield from self._answers(model, instances, partial, verb)
            if len(versions | {answer["version"] for answer in answers}) <= 1:
                return answers
        raise ViewfuseError(
            f"model '{model}' changed its version during each of {_RESTARTS} tries",
            code="model_changed",
        )

    def _answers(
        self, model: str, encoded: Sequence[Encoded], partial: bool, verb: str = "predict"
    ) -> _Call[list[dict[str, Any]]]:
        unsent = {row: error for row, error in enumerate(encoded) if isinstance(error, InputError)}
        if unsent and not partial:
            raise unsent[min(unsent)]
        # The server refuses null, which so keeps the place of a row that cannot be sent.
        instances = [row if isinstance(row, bytes) else b"null" for row in encoded]
        form = _PARTIAL_BODY if partial else _PLAIN_BODY
        answers: list[dict[str, Any]] = []
        start, most = 0, _REQUEST_ROWS
        while start < len(instances):
            sizes = np.cumsum([len(instance) for instance in instances[start : start + most]])
            rows = max(1, int((sizes <= _REQUEST_BYTES).sum()))
            body = form % b",".join(instances[start : start + rows])
            response = yield from self._send(f"{_path(model)}:{verb}", body)
            if response.status_code == 413 and rows > 1:
                most = rows // 2
                continue
            answers.append(_parse(response, _LISTS[verb], first_row=start))
            for row, record in enumerate(answers[-1][_LISTS[verb]], start):
                if row in unsent:
                    record.update(error=str(unsent[row]), code=unsent[row].code)
                elif "error" in record:
                    record["error"] = _counted_from(start, row - start, record["error"])
            start += rows
        return answers

    def _feedback(self, model: str, labels: Any, new_class: bool) -> _Call[dict[str, Any]]:
        given = encode_labels(labels)
        found: dict[str, Any] = {"stored": 0, "unknown": []}
        starts = range(0, len(given), _REQUEST_LABELS)
        # Each request stores all of its labels or none. So must several, which are tried first.
        for more in ({"dry_run": True}, {}) if len(starts) > 1 else ({},):
            for start in starts:
                body = {"labels": given[start : start + _REQUEST_LABELS], "new_class": new_class}
                response = yield from self._send(
                    f"{_path(model)}:feedback", orjson.dumps(body | more)
                )
                answer = _parse(response, "stored", first_row=start)
                found = found if more else {name: own + answer[name] for name, own in found.items()}
        return found

    def _drift(self, model: str) -> _Call[dict[str, Any]]:
        return (yield from self._json(f"{_path(model)}/drift", "drifted"))

    def _json(self, path: str, field: str) -> _Call[dict[str, Any]]:
        return _parse((yield from self._send(path)), field)

    def _send(self, path: str, body: bytes | None = None) -> _Call[httpx.Response]:
        method, headers = ("POST", {"Content-Type": "application/json"}) if body else ("GET", {})
        request = self._http.build_request(method, path, content=body, headers=headers)
        tries = 0
        while True:
            wait = 0.1 * 2 ** min(tries, 10)
            try:
                response: httpx.Response = yield request
            except httpx.RequestError as error:
                if tries >= self._retries or not isinstance(error, _PASSING_FAULTS):
                    code = "timeout" if isinstance(error, httpx.TimeoutException) else "unreachable"
                    place = request.url.netloc.decode()
                    message = f"no answer from {place}: {str(error) or code}"
                    raise ViewfuseError(message, code=code) from error
            else:
                if tries >= self._retries or response.status_code != 503:
                    return response
                if (asked := response.headers.get("Retry-After", "")).isdecimal():
                    wait = max(wait, float(asked))
            tries += 1
            # Clients that were refused together should not come back together.
            yield min(wait, _LONGEST_WAIT) * random.uniform(1, 1.25)


class Client(_Calls):
    """A connection pool to one server. It is safe to share between threads."""

    _http: httpx.Client

    def models(self) -> list[str]:
        """The names of the served models."""
        return self._run(self._models())

    def describe(self, model: str) -> dict[str, Any]:
        """A model's version, views, classes and example request."""
        return self._run(self._describe(model))

    def predict(self, model: str, views: Any) -> Predictions:
        """As `Predictor.predict`. Every row is answered by the same version of `model`."""
        return self._run(self._predict(model, views))

    def predict_partial(self, model: str, views: Any) -> list[dict[str, Any]]:
        """A dict for each row, as `to_records` gives. A bad row's has only `error` and `code`."""
        return self._run(self._predict_partial(model, views))

    def explain(self, model: str, views: Any) -> list[dict[str, Any]]:
        """As `Predictor.explain`, with ten features at most for a row."""
        return self._run(self._explain(model, views))

    def feedback(self, model: str, labels: Any, *, new_class: bool = False) -> dict[str, Any]:
        """Label stored rows. Returns how many were `stored`, and the `unknown` ids.

        `labels` is a dict or Series from id to label, pairs of the two, or rows with both.
        """
        return self._run(self._feedback(model, labels, new_class))

    def drift(self, model: str) -> dict[str, Any]:
        """Which columns of the server's latest rows differ from the training rows, and how."""
        return self._run(self._drift(model))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self, **options: Any) -> None:
        self._http = httpx.Client(**options)

    def _run(self, call: _Call[T]) -> T:
        try:
            step = next(call)
            while True:
                if isinstance(step, float):
                    time.sleep(step)
                    step = next(call)
                    continue
                try:
                    response = self._http.send(step)
                except httpx.RequestError as error:
                    step = call.throw(error)
                else:
                    step = call.send(response)
        except StopIteration as end:
            return end.value


class AsyncClient(_Calls):
    """`Client` for asyncio."""

    _http: httpx.AsyncClient

    async def models(self) -> list[str]:
        return await self._run(self._models())

    async def describe(self, model: str) -> dict[str, Any]:
        return await self._run(self._describe(model))

    async def predict(self, model: str, views: Any) -> Predictions:
        return await self._run(self._predict(model, views))

    async def predict_partial(self, model: str, views: Any) -> list[dict[str, Any]]:
        return await self._run(self._predict_partial(model, views))

    async def explain(self, model: str, views: Any) -> list[dict[str, Any]]:
        return await self._run(self._explain(model, views))

    async def feedback(self, model: str, labels: Any, *, new_class: bool = False) -> dict[str, Any]:
        return await self._run(self._feedback(model, labels, new_class))

    async def drift(self, model: str) -> dict[str, Any]:
        return await self._run(self._drift(model))

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _connect(self, **options: Any) -> None:
        self._http = httpx.AsyncClient(**options)

    async def _run(self, call: _Call[T]) -> T:
        try:
            step = next(call)
            while True:
                try:
                    result = await (
                        asyncio.sleep(step) if isinstance(step, float) else self._http.send(step)
                    )
                except httpx.RequestError as error:
                    step = call.throw(error)
                else:
                    step = call.send(result)
        except StopIteration as end:
            return end.value


def _path(model: str) -> str:
    return f"/v1/models/{quote(model, safe='')}"


def _parse(response: httpx.Response, field: str, first_row: int = 0) -> dict[str, Any]:
    """The body of a good answer, which has `field`; or the server's error with its code."""
    try:
        body = orjson.loads(response.content)
    except orjson.JSONDecodeError:
        body = None
    if isinstance(body, dict) and response.is_success and field in body:
        return body
    if not (isinstance(body, dict) and {"error", "code"} <= body.keys()):
        raise ViewfuseError(
            f"expected a viewfuse answer from {response.url.netloc.decode()}, got another with "
            f"status {response.status_code}",
            code="bad_response",
        )
    kind = InputError if response.status_code in (400, 413, 422) else ViewfuseError
    row = response.headers.get("x-error-row", "")
    text = _counted_from(first_row, int(row), body["error"]) if row.isdecimal() else body["error"]
    raise kind(text, code=body["code"])


def _counted_from(first_row: int, row: int, message: str) -> str:
    """The server counts within one request, and the caller within the whole batch."""
    return message.replace(str(row), str(first_row + row), 1)

"""Both clients against a scripted server, for the faults that a real one shows only by chance."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

from viewfuse import ViewfuseError
from viewfuse import client as module
from viewfuse.client import AsyncClient, Client
from viewfuse.errors import SettingsError

RECORD = {
    **dict.fromkeys(["uncertainty", "ood_score", "conflict_score"], 0.1),
    **{"label": 5, "probabilities": [0.25, 0.75], "variance": [0.05, 0.05]},
    **{"ood": False, "conflict": False, "prediction_set": [5], "view_weights": {"a": 1.0}},
    "views": {"a": {"label": 5, "ood": False, "ood_score": 0.1, "conflict": False}},
    "refer": False,
}
BUSY = (503, {"Retry-After": "3"}, '{"error": "the queue is full", "code": "overloaded"}')


class Scripted(BaseHTTPRequestHandler):
    """Each step is a response, a model version to answer with, None to hang up, or an Event."""

    def do_POST(self):
        rows = len(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["instances"])
        self.server.requests.append((self.path, rows))
        step = self.server.script.pop(0)
        if isinstance(step, threading.Event):
            step.wait(30)
        if isinstance(step, str):
            answer = {"version": step, "classes": [1, 5], "predictions": [RECORD] * rows}
            step = (200, {}, json.dumps(answer))
        if isinstance(step, tuple):
            self.send_response_only(step[0])
            for header in step[1].items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(step[2].encode())


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def waits(monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(module, "time", SimpleNamespace(sleep=waits.append))
    monkeypatch.setattr(module, "asyncio", SimpleNamespace(sleep=sleep))
    return waits


@pytest.fixture(params=[Client, AsyncClient])
def predict(request, server, waits):
    def predict(script, shape=(1, 2), **options):
        server.script = list(script)
        url = f"http://127.0.0.1:{server.server_port}/prefix"
        client = request.param(url, verify=False, **options)
        views = {"a": np.full(shape, 0.123456789)}
        if isinstance(client, Client):
            with client:
                return client.predict("m", views)

        async def ask():
            async with client:
                return await client.predict("m", views)

        return asyncio.run(ask())

    return predict


def code_of(call, *arguments, **options):
    with pytest.raises(ViewfuseError) as error:
        call(*arguments, **options)
    return error.value.code


def test_it_waits_as_told_and_backs_off_where_it_is_not(predict, server, waits):
    dated = (503, {"Retry-After": "Fri, 31 Dec 1999 23:59:59 GMT"}, "<html>")
    endless = (503, {"Retry-After": "9" * 400}, "")
    assert predict([BUSY, None, dated, endless, "v1"]).label.tolist() == [5]
    assert server.requests == [("/prefix/v1/models/m:predict", 1)] * 5
    for wait, least in zip(waits, [3, 0.2, 0.4, 60], strict=True):
        assert least <= wait <= 1.25 * least


@pytest.mark.parametrize(
    ("step", "code", "requests"),
    [
        (BUSY, "overloaded", 3),
        (None, "unreachable", 3),
        ((500, {}, '{"error": "no device", "code": "device_fault"}'), "device_fault", 1),
        ((413, {}, '{"error": "too large", "code": "too_large"}'), "too_large", 1),
        ((502, {}, "<html>"), "bad_response", 1),
        ((200, {}, "<html>"), "bad_response", 1),
        ((200, {}, '{"status": "ok"}'), "bad_response", 1),
    ],
)
def test_what_is_retried_and_the_error_when_it_gives_up(predict, server, step, code, requests):
    assert code_of(predict, [step] * 3, retries=2) == code
    assert len(server.requests) == requests


def test_a_timeout_is_not_retried(predict, waits):
    release = threading.Event()
    assert code_of(predict, [release], timeout=0.1) == "timeout"
    release.set()
    assert waits == []


def test_one_batch_never_mixes_two_versions(predict, server):
    assert len(predict(["old", "new", "new", "new"], shape=(300, 2))) == 300
    assert [rows for _, rows in server.requests] == [256, 44, 256, 44]
    assert code_of(predict, ["old", "new"] * 3, shape=(300, 2)) == "model_changed"


def test_wide_rows_are_split_by_size(predict, server):
    assert len(predict(["v1"] * 2, shape=(3, 40_000))) == 3
    assert [rows for _, rows in server.requests] == [2, 1]


@pytest.mark.parametrize(
    "options",
    [{"url": "localhost:8000"}, {"url": "http://127.0.0.1:port"}, {"api_key": "secret\nmore"}],
)
def test_bad_settings_are_refused_without_showing_the_key(options):
    with pytest.raises(SettingsError) as error:
        Client(**options)
    assert "secret" not in str(error.value)

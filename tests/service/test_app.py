"""`create_app` under plain uvicorn, and inside another app."""

import asyncio
import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from fastapi import Request
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient

from tests.service.toy import ROW
from tests.service.wire import INFER, PREDICT, assert_error, roughly, scrape, solo
from tests.support.server import wait_until
from viewfuse_service import create_app

KEY = {"Authorization": "Bearer k3y"}


@contextmanager
def plain_uvicorn(factory, folder, log, *options):
    variables = {"PATH": str(folder), "API_KEY": "k3y", "MAX_BODY_BYTES": "1000", "DEVICE": "cpu"}
    command = [sys.executable, "-m", "uvicorn", "--factory", factory, "--port", "0", *options]
    with log.open("wb") as file:
        process = subprocess.Popen(
            command,
            env=os.environ | {f"VIEWFUSE_{name}": value for name, value in variables.items()},
            cwd=Path(__file__).parents[2],
            stdout=file,
            stderr=file,
        )
    try:
        yield wait_until(lambda: re.search(r"http://127.0.0.1:\d+", log.read_text()))[0]
    finally:
        process.terminate()
        process.wait(60)
    assert "Traceback" not in log.read_text()


def check_the_key_limits_and_metrics(client, toy):
    for path in (PREDICT, INFER):
        assert_error(client.post(path, json={}), 401, "unauthorized")
    assert_error(client.get("/metrics"), 401, "unauthorized")
    assert client.get("/health/ready").status_code == 200
    client.headers.update(KEY)
    answer = client.post(PREDICT, json={"instances": [ROW]})
    assert answer.json()["predictions"] == roughly(solo(toy, [ROW]))
    assert answer.headers["x-request-id"]
    assert client.get("/v1/models/toy").json()["ready"] is True
    assert_error(client.post(PREDICT, content=bytes(1001)), 413, "too_large")
    assert_error(client.get("/absent"), 404, "not_found")
    total = scrape(client)
    assert total("predictions_total", model="toy") == 1
    assert total("requests_total", route="/v1/models/{name}:predict") == 3
    assert total("requests_total", route="/v1/models/{name}") == 1


def test_plain_uvicorn_serves_what_the_variables_describe(models_folder, toy, tmp_path):
    with (
        plain_uvicorn("viewfuse_service:create_app", models_folder, tmp_path / "log") as url,
        httpx.Client(base_url=url, trust_env=False) as client,
    ):
        check_the_key_limits_and_metrics(client, toy)


def test_mounted_in_an_app_whose_middleware_sees_predictions(models_folder, toy, tmp_path):
    factory, log = "tests.service.host_app:mounted", tmp_path / "log"
    with (
        plain_uvicorn(factory, models_folder, log, "--http", "h11") as url,
        httpx.Client(base_url=f"{url}/ml", trust_env=False) as client,
    ):
        assert client.get(f"{url}/own").json() == "mine"
        check_the_key_limits_and_metrics(client, toy)
        assert_error(client.post(PREDICT, json={"instances": [ROW] * 4}), 413, "too_many_rows")
        for path in (PREDICT, INFER):
            assert client.post(path, json={}, headers={"deny": "1"}).status_code == 403


@pytest.mark.filterwarnings("ignore:.*httpx")
def test_the_lifespan_frees_every_thread_and_can_run_again(models_folder):
    app, before = create_app(models_folder, device="cpu", threads=1), set(threading.enumerate())
    for _ in range(2):
        with TestClient(app) as client:
            assert client.post(PREDICT, json={"instances": [ROW] * 2000}).status_code == 200
            assert {"log", "model_0", "slow_0"} <= {t.name for t in threading.enumerate()}
        assert set(threading.enumerate()) <= before


@pytest.mark.filterwarnings("ignore:.*httpx")
def test_an_added_route_gets_its_body_once_and_then_waits_for_the_client(models_folder):
    app = create_app(models_folder, device="cpu", threads=1)

    @app.post("/own")
    async def own(request: Request):
        body = await request.body()
        # A streamed answer asks in a loop, and would never give way if it got a body each time.
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(request.receive(), 0.1)
        return StreamingResponse(iter([body, b"!"]))

    with TestClient(app) as client:
        assert client.post("/own", content=b"mine").text == "mine!"

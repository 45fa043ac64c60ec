import asyncio
import json
import threading
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from tests.service.wire import assert_error, client_of
from tests.support.server import serving
from viewfuse import Predictor
from viewfuse.client import AsyncClient, Client
from viewfuse_service.app import create_app
from viewfuse_service.inference import explanations
from viewfuse_service.v1.schemas import ExplainResponse

FOLDER = Path(__file__).parents[2] / "formats" / "1"
ROWS = {m: json.loads((FOLDER / f"{m}.json").read_text())["instances"] for m in ("mgp", "etp")}


@pytest.fixture(scope="module")
def server():
    with serving(FOLDER) as server:
        yield server


@pytest.mark.parametrize("model", ROWS)
def test_the_route_and_the_clients_explain_as_the_predictor_does(server, client, model):
    rows = [{"id": f"r{number}", **row} for number, row in enumerate(ROWS[model])]
    expected = Predictor.load(FOLDER / model, device="cpu", threads=1).explain(rows)
    with Client(server.url) as remote:
        assert remote.explain(model, rows) == expected
        assert remote.explain(model, []) == []
    assert asyncio.run(AsyncClient(server.url).explain(model, rows[:1])) == expected[:1]
    answer = client.post(f"/v1/models/{model}:explain", json={"instances": rows[-1:]})
    assert ExplainResponse.model_validate_json(answer.content).explanations[0].strange


def test_a_bad_row_is_refused_or_set_aside(client):
    body = {"instances": [{"sound": [1]}, ROWS["mgp"][0]]}
    assert_error(client.post("/v1/models/mgp:explain", json=body), 422, "wrong_width")
    body |= {"parameters": {"partial": True}, "tpo": 3}
    answer = client.post("/v1/models/mgp:explain", json=body).json()
    assert answer["explanations"][0]["code"] == "wrong_width"
    assert answer["explanations"][1]["features"]
    assert "tpo" in answer["warnings"][0]


def test_the_stated_limit_holds_and_the_client_keeps_under_it(server):
    with client_of(server) as client, Client(server.url) as remote:
        rows = [{"note": "a wren"}] * (remote.describe("etp")["max_explain_rows"] + 1)
        answer = client.post("/v1/models/etp:explain", json={"instances": rows})
        assert_error(answer, 413, "too_many_rows")
        assert len(remote.explain("etp", rows)) == len(rows)


def test_a_full_queue_of_explanations_holds_up_no_prediction(monkeypatch):
    gate = SimpleNamespace(reached=threading.Event(), opened=threading.Event())
    monkeypatch.setattr(explanations, "WAITING_COST", 1)
    monkeypatch.setattr(
        explanations, "require_finite", lambda _: (gate.reached.set(), gate.opened.wait(60))
    )
    app = create_app(FOLDER, device="cpu", threads=1, access_log=False)

    async def scenario():
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as http:

            def post(model, verb, times=1):
                body = {"instances": ROWS[model][:1] * times}
                return asyncio.create_task(http.post(f"/v1/models/{model}:{verb}", json=body))

            held = post("mgp", "explain")
            try:
                assert await asyncio.to_thread(gate.reached.wait, 60)
                other = post("etp", "explain")
                assert_error(await post("mgp", "explain"), 503, "overloaded")
                for times in (1, 600):
                    assert (await post("mgp", "predict", times)).status_code == 200
                assert not held.done()
            finally:
                gate.opened.set()
            assert [(await task).status_code for task in (held, other)] == [200, 200]
            assert (await post("mgp", "explain")).status_code == 200

    asyncio.run(scenario())

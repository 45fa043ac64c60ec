"""A refusal comes before parsing, and leaves nothing behind."""

import asyncio
import gc
import json
import tracemalloc

import pytest

from tests.service.inference.test_shared_runs import in_process
from tests.service.toy import ROW, VECTORS, write_toy
from tests.service.wire import INFER, PREDICT
from viewfuse.data.apply.decoder import Decoder
from viewfuse_service.v1.reader import InstanceReader

MODEL, MANY = "/v1/models/toy", 60_000
TENSOR = {"name": "c", "datatype": "FP32", "shape": [1, 1], "data": [0.5] * MANY}
FAULTY = {
    "paste": (f"{MODEL}:parse", {"text": "12," * MANY}),
    "row": (PREDICT, {"instances": [{"c": [0.5] * MANY}]}),
    "partial": (
        PREDICT,
        {"instances": [{"c.0": "x", "z": "x" * 4 * MANY}], "parameters": {"partial": True}},
    ),
    "explain": (f"{MODEL}:explain", {"instances": [{"c": [0.5] * MANY}]}),
    "tensor": (INFER, {"inputs": [TENSOR]}),
    "feedback": (f"{MODEL}:feedback", {"labels": [123] * MANY}),
}


@pytest.mark.parametrize("kind", FAULTY)
def test_refusals_keep_no_memory_even_if_the_collector_never_runs(tmp_path, kind):
    write_toy(tmp_path / "toy")
    path, body = FAULTY[kind][0], json.dumps(FAULTY[kind][1]).encode()

    async def scenario(client):
        async def held_after(count):
            for _ in range(count):
                assert '"code"' in (await client.post(path, content=body)).text
            return tracemalloc.get_traced_memory()[0]

        while "viewfuse_feedback_rows{" not in (await client.get("/metrics")).text:
            await asyncio.sleep(0.05)  # The store is still opening, which takes memory too.
        return -await held_after(2) + await held_after(8)

    gc.disable()
    tracemalloc.start()
    try:
        growth, _ = in_process(tmp_path, scenario, store=f"sqlite:///{tmp_path}/.rows.db")
    finally:
        tracemalloc.stop()
        gc.enable()
    assert growth < 2 * len(body)


def test_only_admitted_bodies_are_parsed_and_each_of_them_is_answered(tmp_path, monkeypatch):
    write_toy(tmp_path / "toy")
    parsed, read = [], InstanceReader.read
    monkeypatch.setattr(InstanceReader, "read", lambda r, b: parsed.append(b) or read(r, b))

    def scenario(client):
        body = {"instances": [ROW] * 100}
        return asyncio.gather(*(client.post(PREDICT, json=body) for _ in range(30)))

    answers, total = in_process(tmp_path, scenario, queue_rows=500)
    statuses = [answer.status_code for answer in answers]
    assert set(statuses) == {200, 503}
    assert statuses.count(200) == len(parsed) >= 5
    assert total("queue_rows") == total("queue_bytes") == 0


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("row", [ROW, {"a": {"0": 1}, "b": {"0": 1}}, {"note": "{{{"}])
def test_rows_are_counted_in_every_form(row, indent):
    body = json.dumps({"instances": [row] * 70, "parameters": {}}, indent=indent).encode()
    assert InstanceReader(Decoder(VECTORS, {}), 100).estimate_rows(body) == 70


def test_every_route_counts_its_faults_from_zero(tmp_path):
    write_toy(tmp_path / "toy")
    answer, _ = in_process(tmp_path, lambda client: client.get("/metrics"))
    for route in ("/v1/models", "/v1/models/{name}:feedback", "/v1/models/{name}:parse", "/review"):
        assert f'viewfuse_requests_total{{route="{route}",status="500"}} 0.0' in answer.text

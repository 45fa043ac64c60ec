"""The quick ways in and out give what the general ones give."""

import asyncio
import json

import httpx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.service.toy import POISON, VECTORS, random_rows, write_toy
from tests.service.wire import INFER, PREDICT, roughly, scrape
from viewfuse.data.apply.decoder import Decoder
from viewfuse.runtime.session import Session
from viewfuse_service import create_app
from viewfuse_service.v2.quick import QuickTensors
from viewfuse_service.v2.reader import TensorReader


def tensors(*rows):
    inputs = [
        {"name": n, "datatype": "FP32", "shape": [len(rows), len(v)], "data": [r[n] for r in rows]}
        for n, v in rows[0].items()
    ]
    return {"inputs": inputs}


def in_process(folder, scenario, **options):
    """Requests that start in one pass of the loop are sure to share a run."""

    async def run():
        app = create_app(folder, device="cpu", threads=1, access_log=False, **options)
        async with (
            app.router.lifespan_context(app),
            httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://a") as client,
        ):
            found, metrics = await scenario(client), await client.get("/metrics")
            return found, scrape(type("Scraped", (), {"get": lambda _: metrics}))

    return asyncio.run(run())


@pytest.mark.parametrize("classes", [('a"],[%b', "null?", "größe"), ("x", "],[", "%"), (1, 5, 9)])
def test_answers_from_a_shared_run_are_those_given_alone(tmp_path, classes):
    write_toy(tmp_path / "toy", classes=classes)
    rows = [*random_rows(6), {"c": [POISON]}]
    requests = [(PREDICT, {"instances": [row]}) for row in rows]
    requests += [(INFER, tensors(row)) for row in rows]
    requests += [(PREDICT, {"instances": rows[:3]}), (INFER, tensors(rows[0], rows[0]))]
    requests += [(INFER, tensors(rows[1]) | {"id": "mine"})]

    async def scenario(client):
        alone = [await client.post(path, json=body) for path, body in requests]
        return alone, await asyncio.gather(*(client.post(p, json=body) for p, body in requests))

    (alone, together), total = in_process(tmp_path, scenario)
    assert total("batch_size_count") == len(requests) + 1
    assert [answer.status_code for answer in together].count(500) == 2
    assert [answer.json() for answer in together] == roughly([answer.json() for answer in alone])


def test_max_batch_is_the_size_of_a_run(tmp_path, monkeypatch):
    write_toy(tmp_path / "toy")
    sizes, real = [], Session.run
    monkeypatch.setattr(Session, "run", lambda s, b, *m: sizes.append(len(b)) or real(s, b, *m))
    in_process(
        tmp_path, lambda c: c.post(PREDICT, json={"instances": random_rows(700)}), max_batch=600
    )
    assert sizes[-2:] == [600, 100]


CELLS = st.floats(-9, 9) | st.integers(-9, 9) | st.sampled_from([None, True, "1", 1e39, [1.0]])


@st.composite
def near_tensors(draw, rows):
    view = draw(st.sampled_from(VECTORS))
    data = np.arange(rows * view.width, dtype=float).reshape(rows, -1)
    data = (data if draw(st.booleans()) else data.ravel()).tolist()
    tensor = {"name": view.name, "datatype": "FP32", "shape": [rows, view.width], "data": data}
    changes = {
        "name": st.just("z"),
        "datatype": st.sampled_from(["FP16", "FP64", "INT8", "BYTES"]),
        "shape": st.lists(st.integers(-1, 4), max_size=3),
        "data": st.lists(CELLS | st.lists(CELLS, max_size=4), max_size=4),
        "parameters": st.sampled_from([{}, {"binary_data_size": 0}, {"content_type": "np"}]),
    }
    key = draw(st.sampled_from([None] * 5 + list(changes)))
    return tensor | {key: draw(changes[key])} if key else tensor


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.integers(1, 3).flatmap(lambda rows: st.lists(near_tensors(rows), max_size=3)))
def test_what_the_quick_reader_takes_the_full_one_reads_alike(inputs):
    body = json.dumps({"inputs": inputs}).encode()
    if found := QuickTensors(VECTORS, 2).read(body):
        _, batch = TensorReader(Decoder(VECTORS, {}), 2).read(body, None)
        np.testing.assert_equal((found[1].inputs, found[1].present), (batch.inputs, batch.present))


def test_the_quick_reader_takes_flat_and_nested_data():
    for data in ([1, 2.5, 3, 4, 5, 6], [[1, 2.5, 3], [4, 5, 6]]):
        tensor = {"name": "b", "datatype": "FP32", "shape": [2, 3], "data": data}
        _, batch = QuickTensors(VECTORS, 2).read(json.dumps({"inputs": [tensor]}).encode())
        assert batch.inputs[1].tolist() == [[1, 2.5, 3], [4, 5, 6]]
        assert batch.present.tolist() == [[False, True, False]] * 2

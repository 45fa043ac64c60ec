"""Requests that share a run get what they would get alone."""

import asyncio

import httpx
import pytest

from tests.service.toy import POISON, random_rows, write_toy
from tests.service.wire import INFER, PREDICT, roughly, scrape
from viewfuse.runtime.session import Session
from viewfuse_service import create_app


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
    assert total("batch_size_count") <= len(requests) + 2
    assert [answer.status_code for answer in together].count(500) == 2
    assert [answer.json() for answer in together] == roughly([answer.json() for answer in alone])


def test_max_batch_is_the_size_of_a_run(tmp_path, monkeypatch):
    write_toy(tmp_path / "toy")
    sizes, real = [], Session.start
    monkeypatch.setattr(Session, "start", lambda s, b, *m: sizes.append(len(b)) or real(s, b, *m))
    in_process(
        tmp_path, lambda c: c.post(PREDICT, json={"instances": random_rows(700)}), max_batch=600
    )
    assert sizes[-2:] == [600, 100]

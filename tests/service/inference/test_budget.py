"""Who gets room, and who loses it."""

import asyncio

import pytest

from viewfuse_service.errors import RequestError
from viewfuse_service.inference import budget
from viewfuse_service.inference.budget import Capacity, Shares, TransferBudget

MODELS = ("a", "b")


def transfers(timeout=30):
    return TransferBudget(Shares(100, MODELS), timeout=timeout, silence=2)


def test_the_queue_is_bounded_but_each_model_keeps_a_share():
    queue = Capacity(10, 100, MODELS)
    assert queue.fits("a", 50, 500)  # An empty queue takes anything.
    queue.add("a", 10, 100)
    assert queue.fits("b", 10, 50)
    assert not queue.fits("a", 1, 1)
    assert not queue.fits("b", 1, 51)
    queue.add("b", 5, 5)
    assert not queue.fits("b", 1, 1)


def test_a_few_refusals_are_prompt_and_a_flood_is_spaced_out(monkeypatch):
    async def sleep(seconds):
        delays.append(seconds)

    async def flood(pace):
        for _ in range(2000):
            await pace.wait(0)

    delays = []
    monkeypatch.setattr(budget, "monotonic", lambda: 100.0)
    monkeypatch.setattr(asyncio, "sleep", sleep)
    asyncio.run(flood(budget.RefusalPace()))
    assert len(delays) == pytest.approx(1750, abs=1)
    assert delays[500] - delays[250] == pytest.approx(1)
    assert delays[-1] == 4


def test_room_goes_in_order_but_for_a_models_own_share():
    async def scenario(room):
        first = await room.lease("a", 80)
        sizes = (("a", 90), ("a", 10), ("b", 50), ("", 10))
        tasks = [asyncio.create_task(room.lease(*size)) for size in sizes]
        await asyncio.sleep(0)
        assert [task.done() for task in tasks] == [False, False, True, False]
        tasks[2].result().release()
        tasks[3].cancel()
        first.release()
        for task in tasks[:2]:
            (await task).release()
        assert room.shares.total == 0

    asyncio.run(scenario(transfers()))


def test_waiting_for_room_ends_at_the_timeout():
    async def scenario(room):
        await room.lease("a", 500)
        with pytest.raises(RequestError, match="too many large requests"):
            await room.lease("a", 1)

    asyncio.run(scenario(transfers(timeout=0.01)))


@pytest.mark.parametrize(
    ("part_done", "last_heard", "stalled"),
    [(0.5, 9, False), (0.9, 7, True), (0.2, 10, True)],
    ids=["steady", "silent", "too slow to finish"],
)
def test_who_has_stalled_after_ten_seconds_of_thirty(monkeypatch, part_done, last_heard, stalled):
    lease = asyncio.run(transfers().lease("a", 10))
    monkeypatch.setattr(budget, "monotonic", iter([0, last_heard, 10]).__next__)
    lease.begin(lambda: None)
    lease.advance(part_done)
    assert lease.is_stalled() == stalled

"""The queue, with a model whose runs last until the test lets them end."""

import asyncio
import threading
from unittest.mock import Mock

import numpy as np

from viewfuse.batch import Batch
from viewfuse.errors import DeviceError
from viewfuse_service.inference.batcher import Batcher, RunPart


def batch_of(rows):
    return Batch((np.array(rows, float),), np.ones((len(rows), 1), bool))


class Echo:
    """Gives each row's number back, and fails on a negative one."""

    def __init__(self):
        self.runs, self.gate = [], threading.Event()
        self.batcher = Batcher(self.run, Mock(), max_batch=64)

    def run(self, batch):
        self.gate.wait(60)
        self.runs.append(len(batch))
        if batch.inputs[0].min() < 0:
            raise DeviceError("a negative row")
        return {"echo": batch.inputs[0]}

    async def send(self, *requests):
        """Queue the requests, and let the first run begin."""
        tasks = [asyncio.create_task(self.batcher.submit(batch_of(rows))) for rows in requests]
        for _ in range(3):
            await asyncio.sleep(0)
        return tasks

    async def finish(self, tasks):
        self.gate.set()
        results = await asyncio.gather(*tasks, return_exceptions=True)
        return [
            r.arrays()[0]["echo"].tolist() if isinstance(r, RunPart) else type(r) for r in results
        ]


def test_a_run_takes_what_is_queued_and_waits_for_nothing():
    async def scenario(model):
        tasks = await model.send([1]) + await model.send([2, 3]) + await model.send([4])
        assert await model.finish(tasks) == [[1], [2, 3], [4]]
        assert model.runs == [1, 3]

    asyncio.run(scenario(Echo()))


def test_the_last_request_of_a_burst_shares_its_run():
    async def one_step_behind(model):
        await asyncio.sleep(0)
        return await model.batcher.submit(batch_of([3]))

    async def scenario(model):
        burst = [model.batcher.submit(batch_of([row])) for row in (1, 2)]
        assert await model.finish([*burst, one_step_behind(model)]) == [[1], [2], [3]]
        assert model.runs == [3]

    asyncio.run(scenario(Echo()))


def test_runs_keep_to_the_limit_and_a_large_request_takes_turns():
    async def scenario(model):
        requests = [list(range(rows)) for rows in (62, 4, 200, 5)]
        assert await model.finish(await model.send(*requests)) == requests
        assert model.runs == [62, 4, 64, 5, 64, 64, 8]

    asyncio.run(scenario(Echo()))


def test_long_requests_end_one_after_another():
    async def scenario(model):
        requests = [list(range(rows)) for rows in (130, 131)]
        assert await model.finish(await model.send(*requests)) == requests
        assert model.runs == [64, 64, 2, 64, 64, 3]

    asyncio.run(scenario(Echo()))


def test_only_short_runs_stay_on_the_event_loop():
    threads = []

    def run(batch):
        threads.append(threading.current_thread())
        return {"echo": batch.inputs[0]}

    async def scenario():
        batcher = Batcher(run, Mock(), max_batch=4, quick_rows=10)
        await batcher.submit(batch_of(range(11)))

    asyncio.run(scenario())
    assert [thread is threading.current_thread() for thread in threads] == [False, False, True]


def test_a_request_that_breaks_a_shared_run_fails_alone():
    async def scenario(model):
        assert await model.finish(await model.send([1], [-1], [2])) == [[1], DeviceError, [2]]

    asyncio.run(scenario(Echo()))


def test_cancelled_requests_leave_the_queue():
    async def scenario(model):
        tasks = await model.send(range(500)) + await model.send([1, 2], [3])
        tasks[0].cancel()
        tasks[1].cancel()
        await asyncio.sleep(0)
        assert await model.finish(tasks) == [asyncio.CancelledError] * 2 + [[3]]
        assert model.runs == [64, 1]

    asyncio.run(scenario(Echo()))

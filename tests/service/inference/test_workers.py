"""The threads that decode: their lanes, their bound on pixels, and cancelling."""

import asyncio
import io
import threading

import pytest
from PIL import Image

from viewfuse.schema.unpacking import unpacking
from viewfuse.schema.views.image import ImageView
from viewfuse_service.inference.workers import Workers

LARGEST = 25_000_000


@pytest.fixture
def workers():
    workers = Workers()
    yield workers
    workers.close()


def lane_that_decodes(side):
    file = io.BytesIO()
    Image.new("1", (side, side)).save(file, "PNG")
    spec = ImageView(name="photo", width=4, image_shape=(2, 2, 1))
    spec.decoder({})([file.getvalue()])
    return threading.current_thread().name.partition("_")[0]


@pytest.mark.parametrize(("side", "lane"), [(500, "quick"), (1500, "slow")])
def test_a_small_file_with_many_pixels_moves_to_the_slow_lane(workers, side, lane):
    assert asyncio.run(workers.run("a", True, lane_that_decodes, side)) == lane


def test_large_images_take_turns_hold_nobody_up_and_stop_when_cancelled(workers):
    unpacked, inside, gate = [], threading.Event(), threading.Event()

    def unpack(pixels, images):
        for _ in range(images):
            with unpacking.get()(pixels):
                unpacked.append(pixels)
                if pixels == LARGEST:
                    inside.set()
                    gate.wait(60)

    async def scenario():
        heavy = [asyncio.create_task(workers.run("a", True, unpack, LARGEST, 9)) for _ in range(5)]
        await asyncio.to_thread(inside.wait, 60)
        await workers.run("a", True, unpack, 100, 1)
        await workers.run("b", False, unpack, 4_000_000, 1)
        for task in heavy:
            task.cancel()
        await asyncio.sleep(0)
        gate.set()
        await asyncio.wait(heavy)

    asyncio.run(scenario())
    assert unpacked == [LARGEST, 100, 4_000_000]

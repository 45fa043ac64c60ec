"""Servers that are killed, a database that stops, writers that race, and a rollback under load."""

import multiprocessing
import random
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

import httpx
import numpy as np

from tests.service.store.asking import STRANGE, Asker
from tests.service.toy import random_rows, write_toy
from tests.service.wire import load, scrape
from tests.support.command import viewfuse
from tests.support.server import serving, wait_until
from viewfuse import Predictor, ViewfuseError
from viewfuse.artifact.store import GRAPH, Artifact, write_artifact
from viewfuse.artifact.versions import keep_versions

ROWS_PER_KILL = 400


def kills(model, url, times):
    """SIGKILL comes at a random moment of a stream of labels."""
    acknowledged, cut = {}, 0
    for turn in range(times):
        with serving(model, "--store", url) as server, Asker(server, model.name) as asker:
            ids = [answer["id"] for answer in asker.predict([STRANGE] * ROWS_PER_KILL)]
            killer = threading.Timer(random.Random(turn).uniform(0, 0.2), server.process.kill)
            try:
                for number, name in enumerate(ids):
                    label = "xyz"[number % 3]
                    assert asker.label({name: label}).json()["stored"] == 1
                    acknowledged[name] = label
                    if number == 0:
                        killer.start()
            except httpx.TransportError:
                cut += 1
            killer.join()
    with serving(model, "--store", url) as server, Asker(server, model.name) as asker:
        lost = len(acknowledged.items() - asker.labels().items())
    return f"{cut} kills during feedback: {lost} of {len(acknowledged):,} acknowledged labels lost"


def outage(model, postgres):
    """Eight clients ask throughout. Then a second replica is asked for the queue."""
    arguments = (model, "--store", postgres.new_database())
    with serving(*arguments) as first, Asker(first, model.name) as asker:

        def metric(name):
            return scrape(asker)(f"store_{name}_total")

        with load(first, [STRANGE] * 8) as answers:
            wait_until(lambda: metric("captured") > 500)
            postgres.stop()
            wait_until(lambda: metric("dropped") > 2000)
            postgres.start()
            before = metric("captured")
            wait_until(lambda: metric("captured") > before + 500)
        failed = sum(status != 200 for _, status, _ in answers)
        stopped = (
            f"{failed} of {len(answers):,} predictions failed; {metric('dropped'):,.0f} captures "
            f"were dropped, and {metric('captured') - before:,.0f} stored after the restart"
        )
        with serving(*arguments) as second, Asker(second, model.name) as other:
            other.predict(random_rows(500))
            other.label({other.page()["rows"][0]["id"]: "x"}).raise_for_status()
            queues = [[row["id"] for row in each.rows(limit=500)] for each in (asker, other)]
    same = sum(a == b for a, b in zip(*queues, strict=True))
    return stopped, f"{same:,} of {len(queues[0]):,} places hold the same row"


def writers(folder, pairs):
    """Two processes write different models at the same moment, while this one keeps loading."""
    sources = [write_toy(folder / f"source{seed}", seed=seed).path for seed in range(4)]
    target = write_toy(folder / "target").path
    keep_versions(target, 1)  # The hardest case: every write deletes what a reader may have open.
    loads = failed = whole = 0
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(2, context) as pool:
        barrier = manager.Barrier(2)
        for pair in range(pairs):
            chosen = sources[2 * (pair % 2) :][:2]
            writes = [pool.submit(_copy, source, target, barrier) for source in chosen]
            while not all(write.done() for write in writes):
                loads, failed = loads + 1, failed + (_loaded(target) is None)
            whole += _loaded(target) in [write.result() for write in writes]
    readers = f"{failed} of {loads:,} loads failed meanwhile"
    return f"{whole} of {pairs} pairs left a loadable artifact; {readers}"


def rollback(folder):
    model, instances = folder / "toy", random_rows(8)
    old = write_toy(model).manifest.version
    with serving(model, "--reload-seconds", 0.1) as server, Asker(server, "toy") as asker:
        before = asker.predict(instances)
        with load(server, instances) as answers:

            def serves(version):
                count = len(answers)
                wait_until(
                    lambda: sum(a.get("version") == version for *_, a in answers[count:]) > 300
                )

            serves(old)
            serves(write_toy(model, seed=1).manifest.version)
            viewfuse("rollback", model, check=True)
            serves(old)
        same = int(np.sum([a == b for a, b in zip(before, asker.predict(instances), strict=True)]))
    failed = sum(status != 200 for _, status, _ in answers)
    restored = f"{same} of {len(instances)} answers are again the same in every digit"
    return f"{failed} of {len(answers):,} requests failed; {restored}"


def _copy(source, target, barrier):
    artifact = Artifact.open(source)
    files = {GRAPH: artifact.read(GRAPH)}
    barrier.wait()
    return write_artifact(target, artifact.manifest, files).manifest.version


def _loaded(folder):
    with suppress(ViewfuseError):
        return Predictor.load(folder, device="cpu", threads=1).version

"""A full queue, and stopping. The model is slow, so that a large request lasts for seconds."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest

from tests.service.toy import ROW, write_toy
from tests.service.wire import (
    PREDICT,
    assert_error,
    at_once,
    client_of,
    connect,
    post,
    read_answer,
    scrape,
)
from tests.support.server import serving, wait_until

LARGE = 40_000
OPTIONS = ["--max-rows", LARGE, "--queue-rows", LARGE + 10, "--max-batch", 64]


@pytest.fixture(scope="module")
def slow_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slow")
    write_toy(folder / "toy", toil=200)
    return folder


def start_rows(server, client, rows):
    connection = connect(server)
    connection.sendall(post([{"c": [1]}] * rows))
    wait_until(lambda: scrape(client)("queue_rows") == rows)
    return connection


def test_life_beside_a_large_request_and_after_its_client_has_gone(slow_folder):
    with serving(slow_folder, *OPTIONS) as server, client_of(server) as client:
        with start_rows(server, client, LARGE):
            assert client.get("/health/ready").status_code == 200
            assert client.post(PREDICT, json={"instances": [ROW]}).status_code == 200
            refused = client.post(PREDICT, json={"instances": [ROW] * 11})
            assert_error(refused, 503, "overloaded")
            assert refused.headers["retry-after"] == "1"
            statuses = [status for status, _ in at_once(server, [post([ROW] * 4)] * 40)]
            assert set(statuses) == {200, 503}
            assert scrape(client)("queue_rows") == LARGE
        wait_until(lambda: scrape(client)("queue_rows") == 0)
        total = scrape(client)
        assert total("queue_bytes") == 0
        assert total("requests_total", status="499") == 1
        assert total("predictions_total") == 1 + 4 * statuses.count(200)
        assert client.post(PREDICT, json={"instances": [ROW] * 11}).status_code == 200


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_fails_readiness_and_then_every_request_finishes(slow_folder, stop):
    with (
        serving(slow_folder, *OPTIONS, "--drain-seconds", 2) as server,
        client_of(server) as client,
    ):
        late, idle, request = connect(server), connect(server), post([ROW])
        late.sendall(request[:-1])
        with late, idle, start_rows(server, client, 3000) as running:
            server.process.send_signal(stop)
            wait_until(lambda: client.get("/health/ready").status_code == 503)
            assert_error(client.get("/v2/health/ready"), 503, "not_ready", "stopping")
            assert client.get("/health/live").status_code == 200
            draining = client.post(PREDICT, json={"instances": [ROW]})
            assert (draining.status_code, draining.headers["connection"]) == (200, "close")
            assert idle.recv(1) == b""  # By now the listener has closed.
            late.sendall(request[-1:])
            assert read_answer(late)[0] == 200
            assert len(read_answer(running)[1]["predictions"]) == 3000
        assert server.process.wait(60) == 0
        assert {line["level"] for line in server.log()} == {"info"}


def test_connections_that_only_the_kernel_has_accepted_are_answered_too(slow_folder):
    with serving(slow_folder) as server, ExitStack() as stack:
        server.process.send_signal(signal.SIGSTOP)
        connections = [stack.enter_context(connect(server)) for _ in range(100)]
        for connection in connections:
            connection.sendall(post([ROW]))
        server.process.send_signal(signal.SIGTERM)
        server.process.send_signal(signal.SIGCONT)
        assert [read_answer(connection)[0] for connection in connections] == [200] * 100
        assert server.process.wait(60) == 0


def test_clients_that_keep_connecting_are_answered_or_refused_and_never_reset(slow_folder):
    def visit_until_refused(_):
        while True:
            try:
                connection = connect(server)
            except ConnectionRefusedError:
                return
            with connection:
                connection.sendall(post([ROW]))
                statuses.append(read_answer(connection)[0])

    statuses = []
    with serving(slow_folder) as server, ThreadPoolExecutor(16) as pool:
        visits = pool.map(visit_until_refused, range(16))
        wait_until(lambda: len(statuses) > 32)
        server.process.terminate()
        list(visits)
        assert server.process.wait(60) == 0
    assert set(statuses) == {200}


def test_an_idle_server_sleeps(slow_folder):
    with serving(slow_folder, "--threads", 2) as server, client_of(server) as client:
        assert client.post(PREDICT, json={"instances": [ROW] * 64}).status_code == 200
        process = psutil.Process(server.process.pid)
        before = sum(process.cpu_times()[:2])
        with pytest.raises(psutil.TimeoutExpired):
            process.wait(2)
        assert sum(process.cpu_times()[:2]) - before < 0.05
        loaded = " ".join(region.path for region in process.memory_maps())
        assert [
            name for name in ("torch", "scipy", "pyarrow", "h5py") if f"/{name}" in loaded
        ] == []
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0

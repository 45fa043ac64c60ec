"""One model's heavy clients beside another's light ones, and the limits that count the cost."""

import http.client
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.toy import ROW, VECTORS, write_toy
from tests.service.wire import PREDICT, assert_error, client_of, connect, post, read_answer, scrape
from tests.support.server import serving, wait_until

SLOW, WIDE = "/v1/models/slow:predict", "/v1/models/wide:predict"
QUEUE_BYTES, LONG = 8_000_000, 4000


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crowded")
    write_toy(folder / "toy")
    write_toy(folder / "slow", toil=1000)
    write_toy(folder / "wide", classes=tuple(range(1000)))
    options = ["--queue-rows", 2 * LONG, "--queue-bytes", QUEUE_BYTES, "--max-batch", 16]
    with serving(folder, *options) as server, client_of(server) as client:
        yield server, client


def test_a_model_that_fills_the_queue_leaves_the_others_their_share(crowded):
    server, client = crowded
    with connect(server) as first, connect(server) as second:
        for connection in (first, second):
            connection.sendall(post([{"c": [1]}] * LONG, SLOW))
        wait_until(lambda: scrape(client)("queue_rows") == 2 * LONG)
        assert_error(client.post(SLOW, json={"instances": [ROW]}), 503, "overloaded")
        assert client.post(PREDICT, json={"instances": [ROW] * 100}).status_code == 200
    wait_until(lambda: scrape(client)("queue_rows") == 0)
    assert scrape(client)("predictions_total", model="slow") == 0


def test_a_long_request_is_refused_while_much_work_waits(tmp_path):
    write_toy(tmp_path / "toy", toil=1000)
    options = ["--client-timeout", 1, "--max-batch", 16, "--queue-rows", 100_000]
    with (
        serving(tmp_path, *options) as server,
        client_of(server) as client,
        connect(server) as connection,
    ):
        connection.sendall(post([{"c": [1]}] * LONG))
        wait_until(lambda: scrape(client)("batch_size_count"))
        refused = client.post(PREDICT, json={"instances": [ROW] * 17})
        assert_error(refused, 503, "overloaded", "seconds of work")
        assert client.post(PREDICT, json={"instances": [ROW] * 16}).status_code == 200


def test_the_limit_on_rows_counts_the_answer(crowded):
    _, client = crowded
    most = client.get("/v1/models/wide").json()["max_rows"]
    answer = client.post(WIDE, json={"instances": [ROW] * most})
    assert QUEUE_BYTES / 2 < len(answer.content) <= QUEUE_BYTES
    assert_error(client.post(WIDE, json={"instances": [ROW] * (most + 1)}), 413, "too_many_rows")
    tensor = {"name": VECTORS[2].name, "datatype": "FP32", "shape": [most, 1], "data": [1] * most}
    answer = client.post("/v2/models/wide/infer", json={"inputs": [tensor]})
    assert len(answer.content) <= QUEUE_BYTES
    outputs = {output["name"]: output["data"] for output in answer.json()["outputs"]}
    assert sum(outputs["probabilities"]) == pytest.approx(most, rel=1e-4)


def test_steady_uploads_past_the_limit_are_all_answered(crowded):
    body = json.dumps({"instances": [ROW]}).encode().ljust(1_500_000)

    def pieces():
        for start in range(0, len(body), 100_000):
            time.sleep(0.1)
            yield body[start : start + 100_000]

    def upload(_):
        connection = http.client.HTTPConnection(*crowded[0].address, timeout=120)
        connection.request("POST", PREDICT, pieces(), {"Content-Length": len(body)})
        status = connection.getresponse().status
        connection.close()
        return status

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(upload, range(20))) == [200] * 20


def test_steady_downloads_past_the_limit_all_arrive_whole(crowded):
    server, client = crowded
    rows = client.get("/v1/models/wide").json()["max_rows"]

    def download(_):
        with socket.socket() as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
            connection.connect(server.address)
            connection.sendall(post([ROW] * rows, WIDE))
            response, pieces = http.client.HTTPResponse(connection), []
            response.begin()
            while piece := response.read(1 << 18):
                pieces.append(piece)
                time.sleep(0.05)
        return len(json.loads(b"".join(pieces))["predictions"])

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(download, range(3))) == [rows] * 3


def test_a_client_that_stops_reading_gives_up_its_room(crowded):
    server, client = crowded
    rows = client.get("/v1/models/wide").json()["max_rows"]
    with connect(server) as deaf:
        deaf.sendall(post([ROW] * rows, WIDE))
        deaf.recv(1, socket.MSG_PEEK)
        assert client.post(WIDE, json={"instances": [ROW] * rows}).status_code == 200
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            read_answer(deaf)

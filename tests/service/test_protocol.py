"""HTTP itself: limits, and clients that are slow, odd or gone."""

import http.client
import json
import re
from contextlib import ExitStack

import psutil
import pytest

from tests.service.toy import ROW, random_rows, write_toy
from tests.service.wire import (
    PREDICT,
    client_of,
    connect,
    head,
    post,
    read_answer,
    roughly,
    solo,
)
from tests.support.server import serving, wait_until

LIMIT = 1_000_000
BODY = json.dumps({"instances": [ROW]}).encode()


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def test_a_body_of_exactly_the_limit_is_answered(client):
    assert client.post(PREDICT, content=BODY.ljust(LIMIT)).status_code == 200
    assert client.post(PREDICT, content=iter([BODY, b" " * (LIMIT - len(BODY))])).status_code == 200


@pytest.mark.parametrize(
    "start",
    [
        head(LIMIT + 1),
        head(LIMIT + 1, PREDICT, "Expect: 100-continue"),
        head(None) + b"%x\r\n" % (2 * LIMIT) + b" " * (LIMIT + 1),
    ],
    ids=["length", "expect", "chunked"],
)
def test_one_byte_more_is_refused_before_the_body_ends(server, start):
    with connect(server) as connection:
        connection.sendall(start)
        status, body = read_answer(connection)
    assert (status, body["code"]) == (413, "too_large")
    assert "1,000,000" in body["error"]


def test_a_client_that_sends_it_all_still_hears_the_refusal(client):
    assert client.post(PREDICT, content=bytes(20 * LIMIT)).status_code == 413
    absent = client.post(
        "/v1/models/absent:predict", content=bytes(LIMIT), headers={"Connection": "close"}
    )
    assert absent.status_code == 404


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\x16\x03\x01 hello", 400),
        (b"POST / HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400),
        (head(3, PREDICT, "Transfer-Encoding: chunked") + b"0\r\n\r\n", 400),
        (head(None) + b"zz\r\n", 400),
        (b"CONNECT test:1 HTTP/1.1\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nX: " + b"x" * LIMIT, 431),
        (b"GET /health HTTP/1.1\r\n\r\n", 400),
        (head(0, PREDICT, "X: " + "x" * 120_000), 431),
        (head(0, PREDICT, *["X: x"] * 300), 431),
        (head(None) + b"0\r\nX: " + b"x" * LIMIT, 431),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_http_gets_an_error_and_the_connection_ends(server, sent, status):
    with connect(server) as connection:
        connection.sendall(sent)
        assert read_answer(connection)[0] == status
        assert connection.recv(1) == b""


def test_pipelined_requests_are_answered_in_order(server, toy):
    requests = [random_rows(rows, seed=rows) for rows in (900, 1, 2)]
    last = post(requests[2], PREDICT, "Connection: close")
    with connect(server) as connection:
        connection.sendall(post(requests[0]) + post(requests[1]) + last)
        bodies = re.split(rb"HTTP/1.1 200 OK.*?\r\n\r\n", read_all(connection), flags=re.DOTALL)[1:]
    assert [len(json.loads(body)["predictions"]) for body in bodies] == [900, 1, 2]
    assert json.loads(bodies[2])["predictions"] == roughly(solo(toy, requests[2]))


def test_a_long_pipeline_is_cut_short(server):
    process, count = psutil.Process(server.process.pid), 4000
    request = b"GET /health/live HTTP/1.1\r\nHost: a\r\n\r\n"
    before = process.memory_info().rss
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(server)) for _ in range(20)]
        for connection in connections:
            connection.sendall(request * count)
        for connection in connections:
            assert connection.recv(1) == b"H"
        # Parsed at once, these requests would take over 150 MB.
        assert process.memory_info().rss - before < 30e6
    with connect(server) as connection:
        connection.sendall(request * 10 + b"nonsense\r\n\r\n")
        assert re.findall(rb"HTTP/1.1 (\d+)", read_all(connection)) == [b"200"] * 10 + [b"400"]
    with connect(server) as connection:
        connection.sendall(request * 500)
        assert re.findall(rb"HTTP/1.1 (\d+)", read_all(connection)) == [b"200"] * 17 + [b"503"]
    assert "error" not in {line["level"] for line in server.log()}


def test_leave_to_continue_comes_after_an_earlier_answer(server):
    with connect(server) as connection:
        waiting = head(len(BODY), PREDICT, "Expect: 100-continue", "Connection: close")
        connection.sendall(post(random_rows(900)) + waiting)
        received = b""
        while b"100 Continue" not in received:
            received += connection.recv(1 << 16)
        connection.sendall(BODY)
        received += read_all(connection)
    assert re.findall(rb"HTTP/1.1 (\d+)", received) == [b"200", b"100", b"200"]


def test_at_the_cap_the_longest_silent_connection_makes_room(models_folder):
    with serving(models_folder / "toy", "--max-connections", 10) as server, ExitStack() as stack:
        stalled = [stack.enter_context(connect(server)) for _ in range(30)]
        with client_of(server) as client:
            assert client.post(PREDICT, content=BODY).status_code == 200
        assert [connection.recv(1) for connection in stalled[:21]] == [b""] * 21
        for connection in stalled[21:]:
            connection.sendall(post([ROW]))
            assert read_answer(connection)[0] == 200


def test_a_body_that_waits_for_leave_to_continue(server):
    with connect(server) as connection:
        connection.sendall(head(len(BODY), PREDICT, "Expect: 100-continue"))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY)
        assert read_answer(connection)[0] == 200


def test_an_offer_of_http2_is_passed_over(server):
    offer = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk")
    with connect(server) as connection:
        for _ in range(2):
            connection.sendall(post([ROW], PREDICT, *offer))
            assert read_answer(connection)[0] == 200


def test_head_and_http_1_0(server):
    with connect(server) as connection:
        connection.sendall(b"HEAD /health HTTP/1.0\r\n\r\n")
        answer = read_all(connection)
    assert answer.startswith(b"HTTP/1.1 200")
    assert answer.endswith(b"connection: close\r\n\r\n")


def test_stalled_clients_hold_nothing_up_and_are_dropped(tmp_path):
    write_toy(tmp_path / "toy")
    options = ["--client-timeout", 3, "--queue-bytes", 500_000]
    with serving(tmp_path, *options) as server, client_of(server) as client:
        silent, in_head, in_body, large = (connect(server) for _ in range(4))
        in_head.sendall(b"POST /v1/mod")
        behind = connect(server)
        behind.sendall(post([ROW]) + b"POST /v1/mod")
        assert read_answer(behind)[0] == 200
        in_body.sendall(post([ROW])[:-1])
        large.sendall(head(LIMIT) + bytes(100_000))
        assert client.post(PREDICT, content=BODY).status_code == 200
        # The stalled upload has the whole buffer, and must give it up before its time is out.
        assert client.post(PREDICT, content=BODY.ljust(400_000)).status_code == 200
        assert read_answer(large)[1]["code"] == "overloaded"
        assert read_answer(in_body)[1]["code"] == "timeout"
        for connection in (silent, in_head, behind, in_body, large):
            with connection:
                connection.settimeout(60)  # Less than an idle connection gets.
                assert connection.recv(1) == b""


def test_a_client_that_never_reads_its_answer_is_dropped(tmp_path):
    write_toy(tmp_path / "toy")
    options = ["--client-timeout", 2, "--max-rows", 40_000, "--queue-rows", 50_000]
    with serving(tmp_path, *options) as server, client_of(server) as client:
        process = psutil.Process(server.process.pid)
        with connect(server) as deaf:
            deaf.sendall(post([{"c": [1]}] * 40_000))  # The answer is too large for the kernel.
            assert client.post(PREDICT, content=BODY).status_code == 200
            address = deaf.getsockname()
            wait_until(lambda: all(held.raddr != address for held in process.net_connections()))
            with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
                read_answer(deaf)

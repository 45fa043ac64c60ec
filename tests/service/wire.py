"""Talk to a server by hand, and check what it says."""

import http.client
import json
import socket
import threading
from contextlib import contextmanager

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

PREDICT = "/v1/models/toy:predict"
INFER = "/v2/models/toy/infer"


def client_of(server, **options):
    # Without TLS there is no need to load the certificate store, which is slow.
    options = {"verify": False, "timeout": 120, "trust_env": False} | options
    return httpx.Client(base_url=server.url, **options)


def connect(server):
    return socket.create_connection(server.address, timeout=120)


def head(length, path=PREDICT, *lines):
    size = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
    return "\r\n".join([f"POST {path} HTTP/1.1", "Host: test", size, *lines, "", ""]).encode()


def post(instances, path=PREDICT, *lines):
    body = json.dumps({"instances": instances}).encode()
    return head(len(body), path, *lines) + body


def read_answer(connection):
    """The status and the parsed body of the next response."""
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read())


def at_once(server, requests):
    """Send each request on its own connection before reading any answer."""
    connections = [connect(server) for _ in requests]
    try:
        for connection, request in zip(connections, requests, strict=True):
            connection.sendall(request)
        return [read_answer(connection) for connection in connections]
    finally:
        for connection in connections:
            connection.close()


@contextmanager
def load(server, instances, path=PREDICT):
    """One client for each instance asks again and again. Yields (index, status, body) so far."""
    answers, stop = [], threading.Event()

    def ask(index):
        connection = http.client.HTTPConnection(*server.address, timeout=120)
        body = json.dumps({"instances": [instances[index]]}).encode()
        try:
            while not stop.wait(0.01):
                connection.request("POST", path, body)
                response = connection.getresponse()
                answers.append((index, response.status, json.loads(response.read())))
        except Exception as error:
            answers.append((index, None, error))
        finally:
            connection.close()

    threads = [threading.Thread(target=ask, args=(index,)) for index in range(len(instances))]
    for thread in threads:
        thread.start()
    try:
        yield answers
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def scrape(client):
    """A function that sums the samples of a metric that have the given labels."""
    text = client.get("/metrics").text
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]

    def total(name, **labels):
        found = [s for s in samples if s.name == f"viewfuse_{name}"]
        assert found, f"no metric {name}"
        return sum(s.value for s in found if labels.items() <= s.labels.items())

    return total


def assert_error(response, status, code, *phrases):
    body = response.json()
    assert (response.status_code, body.get("code")) == (status, code), body
    assert set(body) == {"error", "code"}
    for phrase in phrases:
        assert phrase in body["error"]


def solo(predictor, instances):
    """Each instance's record, from a run of its own."""
    batches = [predictor.decoder.from_instances([instance]) for instance in instances]
    return [predictor.predict_batch(batch).to_records()[0] for batch in batches]


def roughly(value):
    """Equal to JSON that differs from `value` only by rounding."""
    if isinstance(value, dict):
        return {key: roughly(item) for key, item in value.items()}
    if isinstance(value, list):
        return [roughly(item) for item in value]
    return pytest.approx(value, rel=1e-3, abs=1e-4) if isinstance(value, float) else value

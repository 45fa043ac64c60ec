"""Rows in JSON, against a real server."""

import json

import numpy as np
import pytest

from tests.service.toy import POISON, ROW, random_rows
from tests.service.wire import PREDICT, assert_error, at_once, post, roughly, scrape, solo
from viewfuse_service.v1.schemas import ModelDetail, ModelList, PredictResponse


@pytest.mark.parametrize("rows", [1, 7, 65, 1000])
def test_answers_are_the_predictors(client, toy, rows):
    instances = random_rows(rows, seed=rows)
    body = client.post(PREDICT, json={"instances": instances}).json()
    PredictResponse.model_validate(body, strict=True)
    assert (body["model"], body["version"], body["classes"]) == ("toy", toy.version, list("xyz"))
    assert body["predictions"] == roughly(solo(toy, instances))


@pytest.mark.parametrize("name", ["toy", "numbered", "mixed"])
def test_a_model_describes_itself_with_an_example_that_works(client, name):
    listed = ModelList.model_validate(client.get("/v1/models").json())
    assert name in [model.name for model in listed.models]
    detail = client.get(f"/v1/models/{name}").json()
    assert ModelDetail.model_validate(detail).device == "cpu"
    answer = client.post(f"/v1/models/{name}:predict", json=detail["example"]).json()
    assert list(answer["predictions"][0]["views"]) == [view["name"] for view in detail["views"]]
    assert answer["predictions"][0]["label"] in detail["classes"]


def test_null_is_a_missing_view_and_other_fields_are_passed_over(client, toy):
    body = {"signature_name": "default", "instances": [{"a": None, "c": [1]}]}
    assert client.post(PREDICT, json=body).json()["predictions"] == solo(toy, [{"c": [1.0]}])


def test_images_texts_and_categories(client, mixed):
    instances = [
        {"photo": np.eye(6, dtype=int).tolist()},
        {"photo": (np.eye(8) / 100).tolist(), "note": 'NaN [[[[ "\\'},
        {"form": [0.25, " RED"], "note": None},
    ]
    answer = client.post("/v1/models/mixed:predict", json={"instances": instances}).json()
    assert answer["predictions"] == roughly(solo(mixed, instances))


@pytest.mark.parametrize(
    ("instance", "code"),
    [
        ('{"photo": {"b64": "AAAA"}}', "bad_image"),
        ('{"photo": "/etc/hostname"}', "wrong_type"),
        ('{"note": 3}', "wrong_type"),
        ('{"form": [NaN, "red"]}', "non_finite"),
        ('{"form": [1, "blue"]}', "unknown_category"),
        ('{"form": {"a": 1}}', "wrong_width"),
    ],
)
def test_bad_images_texts_and_categories(client, instance, code):
    response = client.post("/v1/models/mixed:predict", content=f'{{"instances": [{instance}]}}')
    assert_error(response, 422, code, "instance 0, view '")


@pytest.mark.parametrize("before", [1, 900], ids=["small", "large"])
@pytest.mark.parametrize(
    ("instance", "code", "phrase"),
    [
        ('{"b": [1, 2]}', "wrong_width", "view 'b': expected 3 features, got 2"),
        ('{"b": []}', "wrong_width", "got 0"),
        ('{"d": [1], "c": [1]}', "unknown_view", "unknown view 'd': expected any of a, b, c"),
        ('{"d": [], "c": [1]}', "unknown_view", "'d'"),
        ("{}", "no_views", "has no view"),
        ('{"a": null}', "no_views", "has no view"),
        ('{"c": 1}', "wrong_type", "view 'c'"),
        ('{"a": [1, 2, 3, 4], "c": [NaN]}', "non_finite", "view 'c', feature 0"),
        *(
            (f'{{"b": [1, {value}, 3]}}', "non_finite", "view 'b', feature 1")
            for value in ("NaN", "Infinity", "-Infinity", "1e999", "1e39", "-1e39", "9" * 400)
        ),
        *(
            (f'{{"b": [1, {value}, 3]}}', "wrong_type", "view 'b', feature 1")
            for value in ("true", '"1"', "[1]", "{}")
        ),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_instance_is_named(client, before, instance, code, phrase):
    body = '{"instances": [' + f"{json.dumps(ROW)}, " * before + instance + "]}"
    assert_error(client.post(PREDICT, content=body), 422, code, f"instance {before}", phrase)


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (b"", 400, "bad_json"),
        (b'{"instances": [', 400, "bad_json"),
        (b'{"instances": [{"\xff": [1]}]}', 400, "bad_json"),
        (b'{"instances": [{"\\ud800": [1]}]}', 400, "bad_json"),
        (b'{"instances": [{"c": [1]}]} x', 400, "bad_json"),
        (b'{"instances": [{"c": ' + b"[" * 400_000, 400, "too_deep"),
        (b"[]", 422, "wrong_type"),
        (b"{}", 422, "wrong_type"),
        (b'{"instances": [[1]]}', 422, "wrong_type"),
        (b'{"instances": []}', 422, "no_instances"),
        (b'{"instances": [' + b'{"c": [1]},' * 1000 + b'{"c": [1]}]}', 413, "too_many_rows"),
        (b'{"instances": [' + b"{}," * 300_000 + b"{}]}", 413, "too_many_rows"),
        (b'{"instances": [{"c": [' + b"0," * 400_000 + b"0]}]}", 422, "wrong_width"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_body(client, body, status, code):
    assert_error(client.post(PREDICT, content=body), status, code)


def test_errors_do_not_repeat_values(client):
    for value in ("secret", {"secret": 1}, ["secret"]):
        assert "secret" not in client.post(PREDICT, json={"instances": [{"c": [value]}]}).text


def test_routing_errors_have_the_same_form(client):
    unknown = client.post("/v1/models/owl:predict", json={"instances": [ROW]})
    assert_error(unknown, 404, "unknown_model", "'owl'", "toy")
    assert_error(client.get("/v1/models/owl"), 404, "unknown_model")
    assert_error(client.get("/v3"), 404, "not_found")
    assert_error(client.get(PREDICT), 405, "method_not_allowed", "POST")
    assert client.post("/health").headers["allow"] == "GET"
    packed = client.post(PREDICT, content=b"x", headers={"Content-Encoding": "gzip"})
    assert_error(packed, 415, "unsupported_encoding")


def test_one_bad_request_among_seven_good_ones_fails_alone(server):
    requests = [post([ROW])] * 8
    requests[3] = post([{"a": [1.0]}])
    assert [status for status, _ in at_once(server, requests)] == [200] * 3 + [422] + [200] * 4


def test_a_non_finite_answer_is_a_fault_of_that_request_alone(server):
    answers = at_once(server, [post([ROW]), post([{"c": [POISON]}]), post([ROW])])
    assert [status for status, _ in answers] == [200, 500, 200]
    assert answers[1][1]["code"] == "non_finite_output"


def test_concurrent_requests_each_get_their_solo_answer(server, toy):
    requests = [random_rows(rows, seed) for seed, rows in enumerate([1, 3, 5] * 8)]
    answers = at_once(server, [post(instances) for instances in requests])
    for instances, (_, body) in zip(requests, answers, strict=True):
        assert body["predictions"] == roughly(solo(toy, instances))


def test_no_run_is_over_the_batch_limit(server, client, toy):
    requests = [random_rows(rows, seed=rows) for rows in (62, 4, 65)]
    answers = at_once(server, [post(instances) for instances in requests])
    for instances, (_, body) in zip(requests, answers, strict=True):
        assert body["predictions"] == roughly(solo(toy, instances))
    total = scrape(client)
    assert total("batch_size_bucket", le="64.0") == total("batch_size_count") >= 3

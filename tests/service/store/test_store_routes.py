"""Capture, feedback, the queue and deletion, on both databases."""

import base64
import io
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.service.store.asking import PLAIN, STRANGE, Asker
from tests.service.toy import ROW, random_rows
from tests.service.wire import assert_error, at_once, post, roughly, scrape
from tests.support.server import wait_until
from viewfuse import ViewfuseError
from viewfuse.client import Client
from viewfuse_service.store.database import Database
from viewfuse_service.store.labels import GivenLabel, store_labels


def named(count, row=ROW):
    return [{"id": f"r{number}", **row} for number in range(count)]


def test_each_request_of_a_shared_run_is_stored_with_its_own_answer(storing, asker):
    sent = [random_rows(1 + seed % 3, seed) for seed in range(12)]
    answers = at_once(storing, [post(rows, f"{asker.path}:predict") for rows in sent])
    expected = {
        prediction["id"]: (instance, prediction)
        for rows, (_, answer) in zip(sent, answers, strict=True)
        for instance, prediction in zip(rows, answer["predictions"], strict=True)
    }
    stored = asker.rows()
    assert len(expected) == 24
    assert {row["id"]: (row["instance"], row["prediction"]) for row in stored} == expected
    assert {(row["version"], row["chance"]) for row in stored} == {(answers[0][1]["version"], 1)}


def test_any_id_finds_its_row(asker):
    ids = [7, 2.5, "a/b?c#d é", "\x00", "long" * 2000]
    asker.predict([{"id": name, **ROW} for name in [*ids, 7]])
    assert sorted(map(repr, (row["id"] for row in asker.rows()))) == sorted(map(repr, [*ids, 7]))
    given = dict.fromkeys(["7", *ids[1:], "absent"], "x")
    assert asker.label(given).json() == {"stored": 5, "unknown": ["absent"]}
    assert asker.delete(f"{asker.path}/rows/a%2Fb%3Fc%23d%20é").json() == {"deleted": 1}
    assert_error(asker.delete(f"{asker.path}/rows/absent"), 404, "unknown_row")
    assert len(asker.labels()) == 4


def test_a_label_can_be_repeated_corrected_and_taken_back(asker):
    asker.predict(named(2))
    for label, kept in (("x", "x"), ("x", "x"), (" Y ", "y")):
        assert asker.label({"r0": label}).json() == {"stored": 1, "unknown": []}
        assert asker.labels() == {"r0": kept}
    assert [row["id"] for row in asker.rows()] == ["r1"]
    asker.label({"r0": None})
    assert (asker.labels(), len(asker.rows())) == ({}, 2)


def test_a_new_class_must_be_meant(storing, asker):
    asker.predict(named(3))
    assert_error(asker.label({"r0": "x", "r1": "Wren"}), 422, "unknown_class", "labels.1.label")
    assert asker.labels() == {}
    asker.label({"r0": "Wren", "r1": "wren "}, new_class=True)
    assert asker.labels() == {"r0": "Wren", "r1": "Wren"}
    assert asker.page()["new_classes"] == ["Wren"]
    for label in (" ", "a\x00b"):
        assert_error(asker.label({"r2": label}, new_class=True), 422, "bad_label")
    with Asker(storing, "numbered") as numbered:
        numbered.predict(named(2))
        assert_error(numbered.label({"r0": "wren"}, new_class=True), 422, "bad_label", "whole")
        for truth in (True, "true"):
            assert_error(numbered.label({"r0": truth}), 422, "unknown_class")
            assert_error(numbered.label({"r0": truth}, new_class=True), 422, "bad_label")
        numbered.label({"r0": 5.0, "r1": "0"}, new_class=True)
        assert numbered.labels() == {"r0": 5, "r1": 0}


def test_a_truth_value_is_the_label_of_a_model_of_two_classes(storing, asker):
    asker.predict(named(1))
    asker.page()
    for classes, kept in (((0, 1), "1"), (("False", "True"), "True")):
        with Database(storing.store).transaction() as connection:
            store_labels(connection, asker.model, classes, [GivenLabel("r0", "True")])
        assert asker.labels() == {"r0": kept}


def test_two_spellings_that_are_added_at_once_make_one_class(storing, asker):
    asker.predict(named(2))
    asker.page()
    with ThreadPoolExecutor(1) as pool, Database(storing.store).transaction() as connection:
        store_labels(connection, asker.model, "xyz", [GivenLabel("r0", "Wren", True)])
        second = pool.submit(asker.label, {"r1": "wren"}, new_class=True)
        wait([second], timeout=0.3)  # Time to read the classes, unless it waits for this one.
    assert asker.labels() == {"r0": "Wren", "r1": "Wren"}


def test_texts_images_and_empty_cells_are_kept_as_they_came(storing):
    file = io.BytesIO()
    Image.fromarray(np.arange(600, dtype=np.uint8).reshape(20, 30)).save(file, "JPEG")
    photo = {"b64": base64.b64encode(file.getvalue()).decode()}
    rows = [
        {"id": "bad", "photo": "no image"},
        {"id": "whole", "photo": photo, "note": " <b>Größe</b>\n\x00" * 50, "form": [2, "red"]},
        {"id": "pixels", "photo": np.eye(9, dtype=int).tolist()},
    ]
    with Asker(storing, "mixed") as asker:
        asker.predict(rows, parameters={"partial": True})
        note = {"name": "note", "datatype": "BYTES", "shape": [2], "data": ["gull", "tern"]}
        prefix = asker.post("/v2/models/mixed/infer", json={"inputs": [note]})
        stored = {row["id"]: row for row in asker.rows()}
        assert {"id": "whole", **stored["whole"]["instance"]} == rows[1]
        assert stored[prefix.headers["x-row-id-prefix"] + "1"]["instance"] == {"note": "tern"}
        assert len(stored) == 4
        for name, row in stored.items():
            assert asker.predict([{"id": name, **row["instance"]}]) == [roughly(row["prediction"])]


def test_pages_give_every_row_once_while_rows_are_labelled(asker):
    ids = {prediction["id"] for prediction in asker.predict(random_rows(700))}
    seen, page = [], asker.page(limit=200)
    while True:
        seen += [row["id"] for row in page["rows"]]
        asker.label(dict.fromkeys(seen[-30:], "x"))
        if not page["next"]:
            break
        page = asker.page(limit=200, next=page["next"])
    assert sorted(seen) == sorted(ids)
    labelled = asker.rows(state="labelled", limit=7)
    assert len(labelled) == len(asker.labels()) == 102 + 18
    drawn = [row["id"] for row in asker.rows(order="random", limit=100)]
    assert sorted(drawn) == sorted(ids - asker.labels().keys())


def test_reviewers_get_different_rows(storing, asker):
    asker.predict(random_rows(60))

    def ids(reviewer):
        with Asker(storing, asker.model) as own:
            return {row["id"] for row in own.page(limit=10, reviewer=reviewer)["rows"]}

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(ids, ["ann", "bo"])
    assert (len(first), len(second), first & second) == (10, 10, set())
    assert len(asker.rows()) == 60


def test_the_metrics_give_the_quality_that_feedback_shows(asker):
    answers = asker.predict(random_rows(40))
    labels = {answer["id"]: "xyz"[number % 3] for number, answer in enumerate(answers)}
    asker.label(labels)
    own = {"model": asker.model, "sample": "random_draw"}
    wait_until(lambda: scrape(asker)("feedback_rows", **own) == 40)
    metric = scrape(asker)
    right = np.mean([labels[a["id"]] == a["label"] for a in answers])
    covered = np.mean([labels[a["id"]] in a["prediction_set"] for a in answers])
    assert metric("feedback_accuracy_ratio", **own) == pytest.approx(right)
    assert metric("feedback_coverage_ratio", **own) == pytest.approx(covered)
    expected = sum(max(answer["probabilities"]) for answer in answers)
    assert metric("expected_correct_total", model=asker.model) == pytest.approx(expected)
    assert metric("store_captured_total", model=asker.model) == 40


def test_the_client_sends_feedback(storing, asker):
    with Client(storing.url) as client:
        ids = client.predict(asker.model, [ROW] * 300).id
        labels = pd.Series("y", index=[*ids, "absent"])
        assert client.feedback(asker.model, labels) == {"stored": 300, "unknown": ["absent"]}
        labels.iloc[299] = "wren"
        with pytest.raises(ViewfuseError, match=r"labels\.299\.label"):
            client.feedback(asker.model, labels)
        client.feedback(asker.model, [{"id": ids[0], "label": "wren"}], new_class=True)
    assert asker.labels()[ids[0]] == "wren"


def test_bad_requests_are_refused_by_name(asker):
    for query in ({"limit": 0}, {"state": "old"}, {"next": "é"}, {"next": "kQ"}, {"reviewer": ""}):
        assert_error(asker.get(f"{asker.path}/rows", params=query), 400, "bad_query", *query)
    path = f"{asker.path}:feedback"
    assert_error(asker.post(path, content=b"{"), 400, "bad_json")
    assert_error(asker.post(path, json={"labels": [{"id": 1}]}), 422, "missing_field", "0.label")
    assert_error(asker.label({1: "x" * 201}), 422, "wrong_type", "0.label: expected a string of")
    assert_error(asker.label({None: "x"}), 422, "wrong_type", "0.id: expected a string or")
    assert_error(asker.label(dict.fromkeys(range(1001), "x")), 413, "too_many_rows")
    assert_error(asker.get("/v1/models/absent/rows"), 404, "unknown_model")


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://example.test"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "example.test", "Sec-Fetch-Site": "same-origin"},
        {"X-Forwarded-For": "192.0.2.1"},
    ],
)
def test_another_site_can_neither_read_nor_write(storing, headers):
    with Asker(storing, "toy", headers=headers) as foreign, Asker(storing, "toy") as own:
        own.predict([{"id": "r", **STRANGE}])
        assert_error(foreign.label({"r": "x"}), 403, "cross_site")
        assert own.labels().get("r") is None
        assert_error(foreign.get(f"{own.path}/rows"), 403, "cross_site")
        assert_error(foreign.delete(f"{own.path}/rows/r"), 403, "cross_site")
        if headers.keys().isdisjoint({"Host", "X-Forwarded-For"}):
            assert foreign.post(f"{own.path}:predict", json={"instances": [PLAIN]}).is_client_error
        assert own.delete(f"{own.path}/rows/r").json() == {"deleted": 1}

"""What /metrics says is what the clients were told."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.service.toy import ROW, random_rows
from tests.service.wire import PREDICT, scrape


def test_50_requests_count_as_50_in_each_of_10_scrapes(client):
    route = {"route": "/v1/models/{name}:predict"}

    def counts():
        total = scrape(client)
        return [
            total("predictions_total", model="toy"),
            total("requests_total", status="200", **route),
            total("request_duration_seconds_count", **route),
            total("queue_wait_seconds_count", model="toy"),
        ]

    before = counts()
    for _ in range(50):
        client.post(PREDICT, json={"instances": [ROW]})
    for _ in range(10):
        assert counts() == [count + 50 for count in before]


def test_the_models_metrics_add_up_its_answers(client):
    before = scrape(client)
    instances = [*random_rows(300), {"b": [9, 9, 9]}]
    rows = client.post(PREDICT, json={"instances": instances}).json()["predictions"]
    after = scrape(client)

    def gain(name, **labels):
        return after(name, model="toy", **labels) - before(name, model="toy", **labels)

    assert gain("ood_total") == sum(row["ood"] for row in rows) > 0
    assert gain("conflict_total") == sum(row["conflict"] for row in rows) > 0
    assert gain("uncertainty_sum") == pytest.approx(sum(row["uncertainty"] for row in rows))
    assert gain("uncertainty_bucket", le="0.03") == sum(row["uncertainty"] <= 0.03 for row in rows)
    assert (gain("batch_size_sum"), gain("batch_size_count")) == (301, 5)
    for label in "xyz":
        expected = sum(row["label"] == label for row in rows)
        assert gain("class_predictions_total", **{"class": label}) == expected
    for view in "abc":
        given = [row["views"][view] for row in rows if view in row["views"]]
        assert gain("view_missing_total", view=view) == len(rows) - len(given)
        assert gain("view_ood_total", view=view) == sum(answer["ood"] for answer in given)
        weight = sum(row["view_weights"][view] for row in rows)
        assert gain("view_weight_total", view=view) == pytest.approx(weight)
    assert after("model_info", model="toy", device="cpu") == 1


def test_no_label_comes_from_a_request(client):
    client.get("/stranger")
    client.get("/v1/models/stranger")
    client.post("/v1/models/stranger:predict")
    client.post("/v2/models/toy/versions/stranger/infer")
    client.post(PREDICT, json={"instances": [{"stranger": [1]}]})
    assert "stranger" not in client.get("/metrics").text
    assert scrape(client)("requests_total", route="/v1/models/{name}", status="404") > 0


def test_the_manual_lists_every_metric(client):
    names = re.findall(r"^# TYPE (\S+)", client.get("/metrics").text, re.MULTILINE)
    manual = (Path(__file__).parents[3] / "docs" / "http.md").read_text()
    assert all(name.startswith("viewfuse_") for name in names)
    assert [n for n in names if f"`{n}`" not in manual and "_process_" not in n] == []


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_them(client):
    client.post(PREDICT, json={"instances": [ROW]})
    text = client.get("/metrics").text
    result = subprocess.run(
        ["promtool", "check", "metrics"], input=text, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr

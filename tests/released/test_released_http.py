"""The manual's routes, error codes, options and metrics."""

import base64
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPResponse
from io import BytesIO

import httpx
import numpy as np
import pytest
import tritonclient.http as triton
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from tests.released.running import serve

PREDICT, INFER = "/v1/models/digits-mgp:predict", "/v2/models/digits-mgp/infer"
ZONES = [0, 39, 48, 3, 1, 21, 42, 10, 0, 18, 46, 9, 0, 28, 13, 0]
PROFILES = [0, 1, 29, 77, 75, 74, 22, 0, 40, 50, 38, 36, 54, 19, 20, 21]
OUTPUTS = {
    (): "label uncertainty ood ood_score conflict conflict_score",
    (10,): "probabilities variance prediction_set",
    (4,): "view_weights view_label view_ood view_ood_score",
}
METRICS = {
    "requests_total": "route status",
    "request_duration_seconds_bucket": "route le",
    "ready": "",
    "queue_rows": "",
    "queue_bytes": "",
    "reloads_total": "result",
    "dropped_log_lines": "",
    "process_cpu_seconds_total": "",
    "process_resident_memory_bytes": "",
    "process_open_fds": "",
    "model_info": "model version method device",
    "queue_wait_seconds_bucket": "model le",
    "run_duration_seconds_bucket": "model le",
    "batch_size_bucket": "model le",
    "predictions_total": "model",
    "class_predictions_total": "model class",
    "ood_total": "model",
    "conflict_total": "model",
    "ood_expected_ratio": "model",
    "uncertainty_bucket": "model le",
    "view_weight_total": "model view",
    "view_missing_total": "model view",
    "view_ood_total": "model view",
}


@pytest.fixture(scope="module")
def http(url):
    with httpx.Client(base_url=url, timeout=60) as client:
        yield client


def rows(*instances):
    return {"instances": list(instances)}


def tensor(name="zones", data=ZONES, **fields):
    return {"name": name, "datatype": "FP32", "shape": [len(data) // 16, 16], "data": data} | fields


def refusal(response):
    assert isinstance(response.json()["error"], str)
    return response.status_code, response.json()["code"]


def raw_refusal(url, request):
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=60) as connection:
        with suppress(ConnectionError):  # The refusal may come before all is sent.
            connection.sendall(request)
        response = HTTPResponse(connection)
        response.begin()
        return response.status, json.loads(response.read())["code"]


def test_the_readmes_request_gets_every_field(http):
    # curl's -d sends this type.
    headers = {"Content-Type": "application/x-www-form-urlencoded", "X-Request-Id": "mine-1"}
    body = json.dumps(rows({"zones": ZONES, "profiles": PROFILES, "pixels": None}))
    response = http.post(PREDICT, content=body, headers=headers)
    answer = response.json()
    (found,) = answer["predictions"]

    assert response.headers["X-Request-Id"] == "mine-1"
    assert (answer["model"], answer["classes"]) == ("digits-mgp", list(range(10)))
    assert found["label"] == 7 == np.argmax(found["probabilities"])
    assert 7 in found["prediction_set"]
    assert found["uncertainty"] == pytest.approx(sum(found["variance"]), abs=1e-4)
    assert sum(found["view_weights"].values()) == pytest.approx(1, abs=1e-4)
    assert found["view_weights"]["pixels"] == 0
    assert {type(found[name]) for name in ("ood", "conflict")} == {bool}
    assert min(found["ood_score"], found["conflict_score"]) >= 0
    assert found["views"].keys() == {"zones", "profiles"}
    assert found["views"]["zones"].keys() >= {"label", "ood", "ood_score"}


def test_a_model_describes_itself_with_an_example_that_works(http):
    summary = {"name", "version", "method", "device"}
    assert all(model.keys() >= summary for model in http.get("/v1/models").json()["models"])
    detail = http.get("/v1/models/digits-etp").json()
    assert detail.keys() >= summary | {"views", "classes", "calibration", "max_rows", "example"}

    row = detail["example"]["instances"][0]
    del row["zones"]
    answer = http.post("/v1/models/digits-etp:predict", json=rows(row)).json()
    (found,) = answer["predictions"]
    assert answer["version"] == detail["version"]
    assert found["view_weights"]["zones"] == 0
    assert found["variance_parts"].keys() >= {"reducible", "irreducible", "data"}


def test_every_route_answers(http):
    model = "/v2/models/digits-mgp"
    pinned = f"{model}/versions/{http.get('/v1/models/digits-mgp').json()['version']}"
    paths = "/ /?model=digits-mgp /docs /openapi.json /metrics /health /health/live /health/ready"
    paths += f" /v2 /v2/health/live /v2/health/ready {model} {model}/ready {pinned} {pinned}/ready"
    assert [path for path in paths.split() if http.get(path).status_code != 200] == []
    answer = http.post(f"{pinned}/infer", json={"inputs": [tensor()], "outputs": [{"name": "ood"}]})
    assert [(o["name"], o["shape"]) for o in answer.json()["outputs"]] == [("ood", [1])]


def test_tritons_client_gets_every_output(url):
    zones = np.array([ZONES] * 3, dtype=np.float32)
    given = triton.InferInput("zones", list(zones.shape), "FP32").set_data_from_numpy(zones)
    with triton.InferenceServerClient(url.removeprefix("http://")) as client:
        result = client.infer("digits-mgp", [given])
        assert client.infer("digits-etp", [given]).as_numpy("variance_parts").shape == (3, 3)
    for shape, names in OUTPUTS.items():
        for name in names.split():
            assert result.as_numpy(name).shape == (3, *shape)
    assert result.as_numpy("label").dtype == np.int64


def test_the_manuals_error_is_worded_as_shown(http):
    response = http.post(PREDICT, json=rows({"zones": [1, 2]}))
    assert response.status_code == 422
    assert response.json() == {
        "error": "instance 0, view 'zones': expected 16 features, got 2",
        "code": "wrong_width",
    }


@pytest.mark.parametrize(
    ("status", "code", "path", "options"),
    [
        (400, "bad_json", PREDICT, {"content": "{"}),
        (400, "too_deep", PREDICT, {"content": '{"instances":' + "[" * 40 + "]" * 40 + "}"}),
        (400, "bad_binary", INFER, {"headers": {"Inference-Header-Content-Length": "99"}}),
        (404, "unknown_model", "/v1/models/absent:predict", {"json": rows({"zones": ZONES})}),
        (404, "unknown_model", "/v2/models/digits-mgp/versions/0/infer", {"json": {}}),
        (404, "not_found", "/absent", {}),
        (405, "method_not_allowed", "/v1/models", {}),
        (413, "too_many_rows", PREDICT, {"json": rows(*[{"zones": ZONES}] * 4097)}),
        (422, "no_instances", PREDICT, {"json": rows()}),
        (422, "missing_field", INFER, {"json": {"inputs": [{"name": "zones"}]}}),
        (422, "wrong_type", PREDICT, {"json": rows({"zones": "text"})}),
        (422, "wrong_shape", INFER, {"json": {"inputs": [tensor(shape=[2, 16])]}}),
        (
            422,
            "unknown_output",
            INFER,
            {"json": {"inputs": [tensor()], "outputs": [{"name": "absent"}]}},
        ),
        (422, "unknown_view", PREDICT, {"json": rows({"absent": ZONES})}),
        (422, "duplicate_view", INFER, {"json": {"inputs": [tensor(), tensor()]}}),
        (422, "no_views", PREDICT, {"json": rows({"zones": None})}),
        (
            422,
            "unequal_rows",
            INFER,
            {"json": {"inputs": [tensor(), tensor("profiles", 2 * PROFILES)]}},
        ),
        (422, "non_finite", PREDICT, {"json": rows({"zones": [1e300, *ZONES[1:]]})}),
    ],
)
def test_a_bad_request_keeps_its_status_and_code(http, status, code, path, options):
    assert refusal(http.post(path, **options)) == (status, code)


def test_a_compressed_body_is_refused(http):
    status, code = refusal(http.post(INFER, json={}, headers={"Content-Encoding": "gzip"}))
    assert status in (400, 415)  # The release gave 400, where HTTP asks for 415.
    assert code == "unsupported_encoding"


def test_bad_http_keeps_its_status_and_code(url):
    assert raw_refusal(url, b"not http\r\n\r\n") == (400, "bad_http")
    long = b"GET /health HTTP/1.1\r\nHost: a\r\nX-Long: " + b"a" * 1_000_000 + b"\r\n\r\n"
    assert raw_refusal(url, long) == (431, "headers_too_large")


def test_every_metric_keeps_its_name_and_labels(http):
    http.post(PREDICT, json=rows({"zones": ZONES}))
    families = text_string_to_metric_families(http.get("/metrics").text)
    found = {sample.name: set(sample.labels) for family in families for sample in family.samples}
    for name, labels in METRICS.items():
        assert found[f"viewfuse_{name}"] >= set(labels.split())


def test_faulty_images_keep_their_codes(mixed_artifact):
    wide = BytesIO()
    Image.new("L", (70_000, 1)).save(wide, "PNG")
    key = {"Authorization": "Bearer a-key-for-this-test"}
    variables = {"VIEWFUSE_PATH": str(mixed_artifact), "VIEWFUSE_API_KEY": "a-key-for-this-test"}
    with serve(**variables) as url, httpx.Client(base_url=url, headers=key, timeout=60) as http:
        detail = http.get("/v1/models/etp").json()
        image = next(view["name"] for view in detail["views"] if view["kind"] == "image")
        faults = {
            "bad_image": {image: {"b64": "AAAA"}},
            "image_too_large": {image: {"b64": base64.b64encode(wide.getvalue()).decode()}},
            "bad_pixels": {image: [[999] * 8] * 8},
        }
        assert http.post("/v1/models/etp:predict", json=detail["example"]).status_code == 200
        for code, row in faults.items():
            assert refusal(http.post("/v1/models/etp:predict", json=rows(row))) == (422, code)


def test_the_options_set_the_key_and_the_limits(demo, tmp_path):
    (tmp_path / "key").write_text("a-key-for-this-test\n")
    (link := tmp_path / "digits-mgp").symlink_to(demo / "artifacts" / "digits-mgp")
    options = (
        "--host 127.0.0.1 --port 0 --device cpu --threads 1 --max-body-bytes 50000 --max-rows 200 "
        "--max-batch 1 --queue-rows 200 --queue-bytes 10000000 --client-timeout 2 "
        "--reload-seconds 0.1 --drain-seconds 0 --no-access-log --api-key-file"
    )
    key, full = "Bearer a-key-for-this-test", rows(*[{"zones": ZONES}] * 200)
    with (
        serve(tmp_path, *options.split(), tmp_path / "key", VIEWFUSE_MAX_ROWS="1") as url,
        httpx.Client(base_url=url, headers={"Authorization": key}, timeout=60) as http,
        ThreadPoolExecutor(8) as pool,
    ):
        for path in ("/v1/models", "/v2", "/metrics"):
            assert refusal(httpx.get(url + path)) == (401, "unauthorized")
        for path in ("/", "/docs", "/openapi.json", "/health/ready", "/v2/health/live"):
            assert httpx.get(url + path).status_code == 200
        assert http.post(PREDICT, json=full).status_code == 200
        assert refusal(http.post(PREDICT, content=b" " * 50_001)) == (413, "too_large")

        answers = list(pool.map(lambda _: http.post(PREDICT, json=full), range(16)))
        refused = [answer for answer in answers if answer.status_code != 200]
        assert {refusal(answer) for answer in refused} == {(503, "overloaded")}
        assert int(refused[0].headers["Retry-After"]) > 0

        head = f"POST {PREDICT} HTTP/1.1\r\nHost: a\r\nAuthorization: {key}\r\n"
        assert raw_refusal(url, f"{head}Content-Length: 9\r\n\r\n{{".encode()) == (408, "timeout")

        link.unlink()
        states = (http.get("/health/ready") for _ in range(50_000))
        assert refusal(next(s for s in states if s.status_code != 200)) == (503, "not_ready")

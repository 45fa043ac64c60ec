"""The Open Inference Protocol, with NVIDIA's unmodified client."""

import base64
import json

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.service.wire import INFER, assert_error
from viewfuse.images import encode_image
from viewfuse.predictions import FIELDS
from viewfuse_service.v2.schemas import InferResponse

OUTPUTS = [field.name for field in FIELDS if field.name != "variance_parts"]


@pytest.fixture
def remote(server):
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as remote:
        yield remote


def inputs_of(views, **options):
    return [
        triton.InferInput(name, list(v.shape), np_to_triton_dtype(v.dtype)).set_data_from_numpy(
            v, **options
        )
        for name, v in views.items()
    ]


def assert_equal(result, expected):
    for name in OUTPUTS:
        found, wanted = result.as_numpy(name), getattr(expected, name)
        assert found.shape == wanted.shape
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(found, wanted, atol=1e-5)
        else:
            np.testing.assert_array_equal(found.astype(wanted.dtype), wanted)


def test_health_and_metadata(remote, toy):
    assert remote.is_server_live()
    assert remote.is_server_ready()
    assert remote.is_model_ready("toy")
    assert remote.is_model_ready("toy", toy.version)
    assert not remote.is_model_ready("toy", "1")
    assert not remote.is_model_ready("owl")
    extensions = remote.get_server_metadata()["extensions"]
    assert extensions == ["binary_tensor_data", "model_configuration"]
    config = remote.get_model_config("mixed")
    assert (config["name"], config["max_batch_size"]) == ("mixed", 1000)
    assert [(i["name"], i["data_type"], i["dims"]) for i in config["input"]] == [
        ("photo", "TYPE_STRING", []),
        ("note", "TYPE_STRING", []),
        ("form", "TYPE_STRING", [2]),
    ]
    assert {o["name"]: o["dims"] for o in config["output"]}["probabilities"] == [3]
    metadata = remote.get_model_metadata("toy")
    assert metadata["inputs"][1] == {"name": "b", "datatype": "FP32", "shape": [-1, 3]}
    assert [output["name"] for output in metadata["outputs"]] == list(OUTPUTS)
    assert {"name": "view_ood", "datatype": "BOOL", "shape": [-1, 3]} in metadata["outputs"]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("rows", [2, 1000])
def test_a_missing_input_and_a_row_of_nan_are_missing_views(remote, toy, binary, rows):
    draws = np.random.default_rng(0)
    views = {"b": draws.normal(size=(rows, 3)), "a": draws.normal(size=(rows, 4)).astype("f4")}
    views["a"][1] = np.nan
    outputs = None if binary else [triton.InferRequestedOutput(n, False) for n in OUTPUTS]
    result = remote.infer("toy", inputs_of(views, binary_data=binary), outputs=outputs)
    assert_equal(result, toy.predict(views))
    assert result.as_numpy("view_weights")[1].tolist() == [0, 1, 0]


@pytest.mark.parametrize("dtype", ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2"])
def test_every_numeric_type(remote, toy, dtype):
    views = {"b": np.array([[0, 1, 2], [0, 0, 1]], dtype), "c": np.array([1, 0], dtype)}
    assert_equal(remote.infer("toy", inputs_of(views)), toy.predict(views))


def test_chosen_outputs_a_version_an_id_and_numbered_classes(remote):
    version = remote.get_model_metadata("numbered")["versions"][0]
    outputs = [triton.InferRequestedOutput("label"), triton.InferRequestedOutput("ood", False)]
    inputs = inputs_of({"c": np.float32([[-9], [9]])})
    result = remote.infer("numbered", inputs, version, outputs, request_id="r-1")
    response = InferResponse.model_validate(result.get_response())
    assert (response.id, response.model_version) == ("r-1", version)
    assert [(o.name, o.data) for o in response.outputs] == [("label", None), ("ood", [True, True])]
    assert result.as_numpy("label").dtype == np.int64
    assert set(result.as_numpy("label")) < {1, 5, 9}


def test_nested_data_with_null(client, toy):
    data = [[1, 2, 3], [None] * 3]
    inputs = [
        {"name": "b", "shape": [2, 3], "datatype": "FP32", "data": data},
        {"name": "c", "shape": [2], "datatype": "INT32", "data": [0, 1]},
    ]
    outputs = client.post(INFER, json={"inputs": inputs}).json()["outputs"]
    expected = toy.predict({"b": [[1, 2, 3], None], "c": [[0], [1]]}).probabilities
    np.testing.assert_allclose(outputs[1]["data"], expected.ravel(), atol=1e-6)


def test_data_longer_than_one_parsed_piece(client, toy):
    values = np.random.default_rng(0).normal(size=(1000, 4))
    data = ("," + " " * 100).join(map(repr, values.ravel().tolist()))
    body = (
        f'{{"inputs": [{{"name": "a", "shape": [1000, 4], "datatype": "FP64", "data": [{data}]}}]}}'
    )
    found = client.post(INFER, content=body).json()["outputs"][1]["data"]
    np.testing.assert_allclose(found, toy.predict({"a": values}).probabilities.ravel(), atol=1e-6)


@pytest.mark.parametrize("binary", [True, False])
def test_images_texts_and_categories(remote, mixed, binary):
    photo = encode_image(np.eye(6, dtype=np.uint8) * 3)
    sent = base64.b64decode(photo["b64"]) if binary else photo["b64"].encode()
    views = {
        "photo": np.array([sent, b""], object),
        "note": np.array([[b""], ["größe NaN".encode()]], object),
        "form": np.array([[b"0.25", b"green"], [b"", b""]], object),
    }
    expected = mixed.predict(
        {"photo": [photo, None], "note": [None, "größe NaN"], "form": [[0.25, "green"], None]}
    )
    assert_equal(remote.infer("mixed", inputs_of(views, binary_data=binary)), expected)


def test_pixels_as_a_tensor(remote, mixed):
    views = {"photo": np.random.default_rng(0).integers(0, 3, (2, 6, 6, 1), dtype=np.uint8)}
    assert_equal(remote.infer("mixed", inputs_of(views)), mixed.predict(views))


@pytest.mark.parametrize(
    ("views", "phrase"),
    [
        ({"a": np.ones((2, 3), "f4")}, r"expected shape \[rows, 4\], got \[2, 3\]"),
        ({"d": np.ones((2, 3), "f4")}, "unknown view 'd'"),
        ({"b": np.ones((2, 3)), "c": np.ones((3, 1))}, "'b' has 2, 'c' has 3"),
        ({"b": np.array([[1, 2, 3], [1, np.inf, 3]])}, "instance 1, view 'b', feature 1"),
        ({"b": np.array([[1, 1e39, 3]])}, "beyond float32's range"),
        ({"c": np.float32([[1], [np.nan]])}, "instance 1: it has no view"),
        ({"c": np.array([b"one"], object)}, "expected a number"),
        ({"c": np.ones((1001, 1))}, "limit of 1,000"),
        ({"c": np.ones((0, 1))}, "at least one"),
        ({}, "no view is given"),
    ],
)
def test_the_client_hears_the_cause(remote, views, phrase):
    with pytest.raises(InferenceServerException, match=phrase):
        remote.infer("toy", inputs_of(views))


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"data": [1, 2, 3]}, "wrong_shape"),
        ({"data": [[1, 2, 3, 4], [5, 6]]}, "wrong_shape"),
        ({"data": [[1, 2], [3, 4], [5, 6]]}, "wrong_shape"),
        ({"data": [1, 2, 3, 4, 5, True]}, "wrong_type"),
        ({"data": [1, 2, 3, 4, 5, "6"]}, "wrong_type"),
        ({"data": [1, 2, 3, 4, 5, float("inf")]}, "non_finite"),
        ({"data": [1, 2, 3, 4, 5, 256], "datatype": "UINT8"}, "wrong_type"),
        ({"data": None}, "missing_field"),
        ({"datatype": "BF16"}, "wrong_type"),
        ({"shape": [-2, 3]}, "wrong_type"),
    ],
)
def test_bad_tensors_in_json(client, change, code):
    tensor = {"name": "b", "shape": [2, 3], "datatype": "FP32", "data": [0] * 6} | change
    assert_error(client.post(INFER, content=json.dumps({"inputs": [tensor]})), 422, code)


def test_a_repeated_input_and_an_unknown_output(client):
    tensor = {"name": "c", "shape": [1], "datatype": "FP32", "data": [0]}
    assert_error(client.post(INFER, json={"inputs": [tensor] * 2}), 422, "duplicate_view")
    body = {"inputs": [tensor], "outputs": [{"name": "logits"}]}
    assert_error(client.post(INFER, json=body), 422, "unknown_output", "probabilities")


@pytest.mark.parametrize(
    ("declared", "sent", "header"),
    [(4, 3, None), (4, 5, None), (8, 8, None), (4, 4, "-1"), (4, 4, "9999"), (4, 4, "9" * 5000)],
    ids=lambda value: str(value)[:8],
)
def test_binary_sizes_must_add_up(client, declared, sent, header):
    tensor = {"name": "c", "shape": [1], "datatype": "FP32"}
    text = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": declared}}]})
    headers = {"Inference-Header-Content-Length": header or str(len(text))}
    response = client.post(INFER, content=text.encode() + bytes(sent), headers=headers)
    assert_error(response, 400, "bad_binary")

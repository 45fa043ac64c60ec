"""The manual's Python programs that predict, read data or call a server."""

import asyncio
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from viewfuse import Predictions, Predictor, ViewfuseError
from viewfuse.client import AsyncClient, Client
from viewfuse.data import ReadOptions, open_source, read_dataset
from viewfuse.errors import InputError
from viewfuse.images import encode_image

VIEWS = ("pixels", "profiles", "spectrum", "zones")


def test_a_predictor_gives_every_array(digits):
    predictor = Predictor.load("artifacts/digits-mgp", device="auto", threads=1)
    answer = predictor.predict({"zones": digits["zones_test"][:3]})

    assert list(predictor.classes) == list(range(10))
    assert tuple(predictor.view_names) == VIEWS
    assert isinstance(predictor.version, str)
    assert predictor.device in ("cpu", "cuda")
    assert isinstance(answer, Predictions)
    for name in ("label", "uncertainty", "ood", "ood_score", "conflict", "conflict_score"):
        assert getattr(answer, name).shape == (3,)
    for name in ("probabilities", "variance", "prediction_set"):
        assert getattr(answer, name).shape == (3, 10)
    for name in ("present", "view_weights", "view_label", "view_ood", "view_ood_score"):
        assert getattr(answer, name).shape == (3, 4)
    assert answer.variance_parts is None
    assert answer.to_records()[0]["label"] in answer.to_records()[0]["prediction_set"]
    assert np.allclose(answer.view_weights, [0, 0, 0, 1])
    assert not answer.view_ood[:, :3].any()
    assert not answer.view_ood_score[:, :3].any()
    assert (answer.view_label[:, 0] == answer.label).all()


def test_a_view_takes_each_form_and_may_lack_a_row(digits):
    predictor = Predictor.load("artifacts/digits-mgp")
    zones, pixels = digits["zones_test"][:2], digits["pixels_test"][:2].astype(float)
    expected = predictor.predict({"zones": zones}).probabilities
    for form in (zones.tolist(), sparse.csr_matrix(zones), pd.DataFrame(zones)):
        assert np.allclose(predictor.predict({"zones": form}).probabilities, expected, atol=1e-4)

    pixels[1] = np.nan
    for form in (pixels, [pixels[0].tolist(), None]):
        answer = predictor.predict({"zones": zones, "pixels": form})
        assert answer.present[:, 0].tolist() == [True, False]


def test_clear_rows_are_right(digits):
    views = {name: digits[f"{name}_test"] for name in VIEWS}
    answer = Predictor.load("artifacts/digits-mgp").predict(views)

    one_class = answer.prediction_set.sum(1) == 1
    clear = (answer.ood_score < 2) & (answer.conflict_score < 2) & one_class
    right = answer.label == digits["label_test"]
    assert clear.mean() > 0.5
    assert right[clear].mean() > 0.95


def test_the_parts_of_the_variance_add_up(digits):
    predictor = Predictor.load("artifacts/digits-etp")
    found = predictor.predict({name: digits[f"{name}_test"][:5] for name in predictor.view_names})

    reducible, irreducible, data = found.variance_parts.T
    p = found.probabilities
    assert np.allclose(reducible + irreducible, found.uncertainty, atol=1e-5)
    assert np.allclose(reducible + irreducible + data, (p * (1 - p)).sum(1), atol=1e-5)


def test_data_is_read_whole_or_in_chunks(digits):
    rows = len(digits["label_train"]) + len(digits["label_test"])
    dataset = read_dataset("artifacts/digits.npz", ReadOptions(split="all"))
    assert len(dataset) == rows
    shapes = {name: view.values.shape for name, view in dataset.views.items()}
    assert shapes == {name: (rows, digits[f"{name}_test"].shape[1]) for name in VIEWS}
    source = open_source("artifacts/digits.npz", ReadOptions(split="all"))
    assert sum(len(chunk) for chunk in source.chunks()) == rows


def test_read_options_has_a_field_for_each_flag(tmp_path):
    rows = [f"r{n}|{'ab'[n % 2]}|{n % 7},5|{n * n % 5},25|{n % 3}|café" for n in range(12)]
    text = "\n".join(["A title", "ring|kind|low|mid|code|site", *rows, "r12||1,5|-999|1|café"])
    (tmp_path / "birds.csv").write_text(text, encoding="cp1250")
    options = ReadOptions(
        split=None,
        label="kind",
        id="ring",
        view=("audio=low,mid", "body=code"),
        ignore=("site",),
        numeric=("low",),
        categorical=("code",),
        text=(),
        missing=("-999",),
        drop_unlabelled=True,
        header=True,
        skip_rows=1,
        delimiter="|",
        decimal=",",
        encoding="cp1250",
        sheet=None,
        transpose=None,
        size_limit=1,
    )
    dataset = read_dataset(tmp_path / "birds.csv", options)
    assert len(dataset) == 12
    assert dataset.views.keys() == {"audio", "body"}
    assert dataset.views["audio"].values[1].tolist() == [1.5, 1.25]


def test_an_array_becomes_a_png_in_base64():
    assert encode_image(np.zeros((8, 8), np.uint8))["b64"].startswith("iVBORw0KGgo")


def test_the_client_answers_as_a_predictor_does(digits, url):
    views = {"pixels": digits["pixels_test"][:5], "zones": digits["zones_test"][:5]}
    with Client(url, api_key=None, timeout=60, retries=5, verify=True) as client:
        assert client.models() == ["digits-etp", "digits-mgp"]
        assert {"version", "device", "views", "classes", "example"} <= set(
            client.describe("digits-mgp")
        )
        remote = client.predict("digits-mgp", views)

    local = Predictor.load("artifacts/digits-mgp").predict(views)
    assert isinstance(remote, Predictions)
    assert np.allclose(remote.probabilities, local.probabilities, atol=1e-4)
    assert np.allclose(remote.view_weights, local.view_weights, atol=1e-3)
    assert (remote.label == local.label).all()
    assert (remote.ood == local.ood).all()


def test_the_async_client_asks_both_models(digits, url):
    views = {"pixels": digits["pixels_test"][:5], "zones": digits["zones_test"][:5]}

    async def ask_both():
        async with AsyncClient(url) as client:
            names = await client.models()
            assert "example" in await client.describe(names[0])
            return await asyncio.gather(*(client.predict(name, views) for name in names))

    assert [answer.label.shape for answer in asyncio.run(ask_both())] == [(5,), (5,)]


def test_a_fault_in_the_rows_has_a_code(url):
    client = Client(url)
    with pytest.raises(ViewfuseError) as caught:
        client.predict("digits-mgp", {"zones": [[1.0, 2.0]]})
    client.close()
    assert isinstance(caught.value, InputError)
    assert caught.value.code == "wrong_width"
    assert "instance 0, view 'zones'" in str(caught.value)


def code_at(port, **options):
    with (
        Client(f"http://127.0.0.1:{port}", retries=0, **options) as client,
        pytest.raises(ViewfuseError) as caught,
    ):
        client.models()
    return caught.value.code


def test_the_client_has_codes_of_its_own():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        assert code_at(silent.getsockname()[1]) == "unreachable"
        silent.listen()
        assert code_at(silent.getsockname()[1], timeout=0.1) == "timeout"
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as other:
        threading.Thread(target=other.handle_request, daemon=True).start()
        assert code_at(other.server_port) == "bad_response"

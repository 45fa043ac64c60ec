"""Train on images and texts, then ask a real server."""

import base64
import csv
import shutil

import httpx
import numpy as np
import pytest
import torch

from tests.encoders.media import file_of, illustrated, save_tiny_model
from tests.support.command import viewfuse
from tests.support.server import serving
from viewfuse import Predictor
from viewfuse.images import encode_image
from viewfuse_training.pipeline import train
from viewfuse_training.settings import parse_settings

TRAINING, NEW = illustrated(90), illustrated(30, seed=1)
PHOTOS, CAPTIONS = (view.values for view in NEW.views.values())
MODELS = ["mgp-scratch", "etp-scratch", "mgp-pretrained", "etp-pretrained"]


def train_from_a_table(folder, out):
    rows = [("photo", "caption", "label")]
    photos, captions = (view.values for view in TRAINING.views.values())
    for index, (photo, *cells) in enumerate(zip(photos, captions, TRAINING.labels, strict=True)):
        (folder / f"{index}.png").write_bytes(file_of(photo))
        rows.append((f"{index}.png", *cells))
    with (folder / "table.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    (folder / "settings.toml").write_text("[encoders]\nepochs = 20\n")
    options = "--text", "caption", "--config", folder / "settings.toml"
    result = viewfuse("train", folder / "table.csv", "--out", out, *options)
    assert result.returncode == 0, result.stderr


@pytest.fixture(scope="module")
def artifacts(tmp_path_factory):
    folder, sources = tmp_path_factory.mktemp("artifacts"), tmp_path_factory.mktemp("sources")
    train_from_a_table(sources, folder / MODELS[0])
    pretrained = {
        "photo": save_tiny_model("resnet", sources / "resnet"),
        "caption": save_tiny_model("bert", sources / "bert"),
    }
    for name in MODELS[1:]:
        method, kind = name.split("-")
        encoders = {"views": pretrained if kind == "pretrained" else {}}
        settings = parse_settings({"method": method, "encoders": encoders, "etp": {"epochs": 40}})
        train(TRAINING, settings, device="cpu").save(folder / name)
    shutil.rmtree(sources)  # An artifact must need nothing outside its folder.
    return folder


@pytest.fixture(scope="module")
def ask(artifacts, tmp_path_factory):
    barred = tmp_path_factory.mktemp("barred")
    for library in ("torch", "transformers"):
        (barred / f"{library}.py").write_text("raise ImportError('not where the server runs')")
    with (
        serving(artifacts, env={"PYTHONPATH": str(barred)}) as server,
        httpx.Client(base_url=server.url, timeout=60, trust_env=False) as client,
    ):
        yield lambda name, rows: client.post(f"/v1/models/{name}:predict", json={"instances": rows})


def column(response, field):
    assert response.status_code == 200, response.text
    return np.array([prediction[field] for prediction in response.json()["predictions"]])


@pytest.mark.parametrize("name", MODELS)
def test_the_server_knows_new_rows_by_both_views_and_by_each(artifacts, ask, name):
    photos = [{"photo": encode_image(photo)} for photo in PHOTOS]
    captions = [{"caption": caption} for caption in CAPTIONS]
    both = [photo | caption for photo, caption in zip(photos, captions, strict=True)]
    response = ask(name, both + photos + captions)
    right = (column(response, "label").reshape(3, -1) == NEW.labels).mean(axis=1)
    assert right[0] >= 0.95
    assert right.min() >= 0.8
    local = Predictor.load(artifacts / name, device="cpu", threads=1)
    expected = local.predict({"photo": PHOTOS, "caption": CAPTIONS}).probabilities
    np.testing.assert_allclose(column(response, "probabilities")[:30], expected, atol=1e-4)
    alone = column(ask(name, both[4:5]), "probabilities")
    np.testing.assert_allclose(alone, expected[4:5], atol=1e-4)


def test_pixel_arrays_and_a_larger_jpeg(ask):
    jpeg = file_of(PHOTOS[1].repeat(8, axis=0).repeat(8, axis=1), "JPEG")
    forms = [encode_image(PHOTOS[1]), PHOTOS[1].tolist(), (PHOTOS[1] / 255).tolist()]
    forms.append({"b64": base64.b64encode(jpeg).decode()})
    response = ask(MODELS[0], [{"photo": form} for form in forms])
    assert (column(response, "label") == NEW.labels[1]).all()
    assert np.ptp(column(response, "probabilities")[:3], axis=0).max() < 1e-4


@pytest.mark.parametrize("name", MODELS)
def test_a_strange_image_is_flagged(ask, name):
    static = np.random.default_rng(0).integers(2, size=(10, 12, 12, 3)) * [255, 0, 255]
    assert column(ask(name, [{"photo": image.tolist()} for image in static]), "ood").mean() >= 0.8


def test_bad_media_is_refused_and_no_path_is_opened(ask, tmp_path):
    (tmp_path / "photo.png").write_bytes(file_of(PHOTOS[0]))
    for view, value, code in [
        ("photo", str(tmp_path / "photo.png"), "wrong_type"),
        ("photo", {"b64": encode_image(PHOTOS[0])["b64"][:120]}, "bad_image"),
        ("caption", [1, 2], "wrong_type"),
    ]:
        response = ask(MODELS[0], [{"caption": "river"}, {view: value}])
        assert (response.status_code, response.json()["code"]) == (422, code)
        assert f"instance 1, view '{view}'" in response.json()["error"]


def test_a_seed_gives_the_same_version():
    torch.manual_seed(99)
    settings = parse_settings({"encoders": {"epochs": 1}})
    first, second = (train(illustrated(18), settings, device="cpu") for _ in range(2))
    assert first.manifest.version == second.manifest.version

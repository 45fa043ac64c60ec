"""Train on a table of images, texts and numbers with every encoder, then ask a real server."""

import base64
import contextlib
import csv
import shutil

import httpx
import numpy as np
import pytest
from typer.testing import CliRunner

from tests.support.cuda import nodes_on_cpu
from tests.support.media import CLASSES, captions, file_of, pictures, save_tiny_model
from tests.support.server import serving
from viewfuse import Predictor
from viewfuse.artifact.store import GRAPH, Artifact
from viewfuse.images import encode_image
from viewfuse_cli.main import build_app

METHODS = ["mgp", "etp"]
ENCODERS = {
    "photo": "lenet5",
    "icon": "resnet18",
    "scan": "./dinov2",
    "caption": "lstm",
    "title": "./bert",
    "size": "mlp",
    "place": "residual",
}
SIDES = {"photo": 12, "icon": 4, "scan": 16}
TEXTS, VECTORS = ("caption", "title"), ("size", "place")


def draw(rows, seed):
    draws, labels = np.random.default_rng(seed), np.arange(rows) % 3
    views = {name: pictures(labels, draws, side) for name, side in SIDES.items()}
    views["scan"] //= np.uint8(labels + 1)[:, None, None, None]  # Random weights see only shades.
    views |= {name: captions(labels, draws) for name in TEXTS}
    views |= {name: draws.normal(np.eye(3)[labels], 0.15) for name in VECTORS}
    return views, CLASSES[labels]


NEW, TRUTH = draw(30, seed=1)
PHOTOS = NEW["photo"]


def write_table(folder):
    views, labels = draw(75, seed=0)
    columns = {"label": labels} | {name: views[name] for name in TEXTS}
    for name in VECTORS:
        columns |= {f"{name}.x{index}": cells for index, cells in enumerate(views[name].T)}
    for name in SIDES:
        columns[name] = [f"{name}{row}.png" for row in range(len(labels))]
        for path, image in zip(columns[name], views[name], strict=True):
            (folder / path).write_bytes(file_of(image))
    with (folder / "table.csv").open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


@pytest.fixture(scope="module")
def artifacts(tmp_path_factory):
    folder, sources = tmp_path_factory.mktemp("artifacts"), tmp_path_factory.mktemp("sources")
    write_table(sources)
    for architecture in ("dinov2", "bert"):
        save_tiny_model(architecture, sources / architecture)
    lines = ["etp.epochs = 20", "encoders.epochs = 12"]
    lines += [f'encoders.views.{view} = "{encoder}"' for view, encoder in ENCODERS.items()]
    (sources / "settings.toml").write_text("\n".join(lines))
    command = "train table.csv --config settings.toml --text caption --text title --device cpu"
    for method in METHODS:
        arguments = [*command.split(), "--method", method, "--out", str(folder / method)]
        # In this process, since importing the training libraries again would double the time.
        with contextlib.chdir(sources):
            result = CliRunner().invoke(build_app(("train",)), arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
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


def instances(*views):
    def sent(view, value):
        return encode_image(value) if view in SIDES else np.asarray(value).tolist()

    return [{view: sent(view, NEW[view][row]) for view in views} for row in range(len(TRUTH))]


@pytest.mark.parametrize("method", METHODS)
def test_an_image_and_a_text_are_classified(ask, method):
    response = ask(method, instances("photo", "caption"))
    assert (column(response, "label") == TRUTH).mean() >= 0.95
    for weights in column(response, "view_weights"):
        assert weights["photo"] + weights["caption"] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("view", ENCODERS)
def test_each_encoder_knows_new_rows_alone(ask, method, view):
    assert (column(ask(method, instances(view)), "label") == TRUTH).mean() >= 0.8


@pytest.mark.parametrize("method", METHODS)
def test_the_server_equals_the_predictor_on_any_batch(artifacts, ask, method):
    predictor = Predictor.load(artifacts / method, device="cpu", threads=1)
    assert {view.name: view.encoder for view in predictor.manifest.views} == ENCODERS
    expected, rows = predictor.predict(NEW), instances(*ENCODERS)
    for batch in (slice(4, 5), slice(5, 7), slice(7, 14), slice(None)):
        response = ask(method, rows[batch])
        for field, tolerance in (("probabilities", 1e-4), ("ood_score", 1e-2)):
            wanted = getattr(expected, field)[batch]
            np.testing.assert_allclose(column(response, field), wanted, atol=tolerance)


@pytest.mark.parametrize("method", METHODS)
def test_a_gpu_leaves_only_shape_arithmetic_to_the_cpu(artifacts, method):
    """The transformers and the LSTM work out their sizes there."""
    assert nodes_on_cpu(Artifact.open(artifacts / method).read(GRAPH)) == []


def test_pixel_arrays_and_a_larger_jpeg(ask):
    jpeg = file_of(PHOTOS[1].repeat(8, axis=0).repeat(8, axis=1), "JPEG")
    forms = [encode_image(PHOTOS[1]), PHOTOS[1].tolist(), (PHOTOS[1] / 255).tolist()]
    forms.append({"b64": base64.b64encode(jpeg).decode()})
    response = ask("mgp", [{"photo": form} for form in forms])
    assert (column(response, "label") == TRUTH[1]).all()
    assert np.ptp(column(response, "probabilities")[:3], axis=0).max() < 1e-4


@pytest.mark.parametrize("method", METHODS)
def test_a_strange_image_is_flagged(ask, method):
    static = np.random.default_rng(0).integers(2, size=(10, 12, 12, 3)) * [255, 0, 255]
    assert column(ask(method, [{"photo": image.tolist()} for image in static]), "ood").mean() >= 0.8


def test_bad_media_is_refused_and_no_path_is_opened(ask, tmp_path):
    (tmp_path / "photo.png").write_bytes(file_of(PHOTOS[0]))
    for view, value, code in [
        ("photo", str(tmp_path / "photo.png"), "wrong_type"),
        ("photo", {"b64": encode_image(PHOTOS[0])["b64"][:120]}, "bad_image"),
        ("caption", [1, 2], "wrong_type"),
    ]:
        response = ask("mgp", [{"caption": "river"}, {view: value}])
        assert (response.status_code, response.json()["code"]) == (422, code)
        assert f"instance 1, view '{view}'" in response.json()["error"]

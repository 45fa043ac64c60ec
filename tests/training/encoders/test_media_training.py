"""Whole trainings on images and texts: fitters, gaps, rows past the sample, and updates."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support.media import illustrated, save_tiny_model
from viewfuse.data.dataset import ViewData
from viewfuse.data.source import Source
from viewfuse.errors import DataError
from viewfuse.schema.views.image import ImageView
from viewfuse_training.job import Rows
from viewfuse_training.pipeline import train, update
from viewfuse_training.prepare.job import prepare
from viewfuse_training.settings import parse_settings

pytestmark = pytest.mark.filterwarnings("ignore:.*calibration rows")

NEW = illustrated(30, seed=1)
NEW_VIEWS = {name: view.values for name, view in NEW.views.items()}


def with_cell(dataset, name, rows, value):
    view = dataset.views[name]
    values = np.fromiter(view.values, dtype=object)
    values[rows] = value
    return replace(dataset, views=dataset.views | {name: ViewData(values, view.kind)})


@pytest.mark.parametrize(
    "fields",
    [
        {"sample_rows": 60},
        {"mgp": {"fitter": "paper", "paper": {"epochs": 20, "inducing_points": 12}}},
        {"sample_rows": 60, "method": "etp", "etp": {"epochs": 25}},
    ],
    ids=["mgp", "paper", "etp"],
)
def test_rows_with_gaps_train_and_the_graph_equals_torch(fields):
    data = with_cell(illustrated(90), "photo", slice(0, None, 5), None)
    data = with_cell(data, "caption", slice(1, None, 5), "")
    trained = train(data, parse_settings({"encoders": {"epochs": 15}, **fields}), device="cpu")
    predictor = trained.predictor(threads=1)
    assert (predictor.predict(NEW_VIEWS).label == NEW.labels).mean() >= 0.9
    for rows in (1, 2, 7):
        batch = predictor.decoder.from_views({n: v.values[:rows] for n, v in data.views.items()})
        expected = trained.module.run(batch)["probabilities"]
        np.testing.assert_allclose(predictor.run(batch)["probabilities"], expected, atol=1e-4)


def test_a_seed_gives_the_same_version():
    settings = parse_settings({"encoders": {"epochs": 1}})
    versions = set()
    for disturbance in range(2):
        torch.manual_seed(disturbance)
        versions.add(train(illustrated(18), settings, device="cpu").manifest.version)
    assert len(versions) == 1


def test_an_mgp_with_pretrained_encoders_learns_a_new_class(tmp_path):
    views = {
        "photo": save_tiny_model("resnet", tmp_path / "resnet"),
        "caption": save_tiny_model("bert", tmp_path / "bert"),
    }
    data = illustrated(60)
    old = data.labels != "plain"
    first = train(data.take(old), parse_settings({"encoders": {"views": views}}), device="cpu")
    second = update(first.save(tmp_path / "first"), data.take(~old), device="cpu")
    assert (second.predictor(threads=1).predict(NEW_VIEWS).label == NEW.labels).mean() >= 0.9


def prepared_rows(data, **fields):
    settings = parse_settings({"encoders": {"image_size": 96}, **fields})
    prepared = prepare(Source.of(data), settings, device="cpu")
    job = prepared.job
    return prepared, Rows.join([job.sample, *(rows for part in job.rest for rows in part())])


@pytest.fixture
def pieces_of_seven(monkeypatch):
    monkeypatch.setattr("viewfuse.scoring.chunks.IMAGE_BYTES", 7 * 96 * 96 * 3)


def test_images_are_decoded_in_pieces_to_the_same_rows(monkeypatch, request):
    data = illustrated(100)
    _, expected = prepared_rows(data, sample_rows=20)
    request.getfixturevalue("pieces_of_seven")
    sizes, decode = [], ImageView._decode

    def counted(spec, values, faults=None):
        sizes.append(len(values))
        return decode(spec, values, faults)

    monkeypatch.setattr(ImageView, "_decode", counted)
    prepared, found = prepared_rows(data, sample_rows=20)
    assert max(sizes) == 7
    assert len(found.labels) == 100 > len(prepared.drawn)
    torch.testing.assert_close(tuple(found), tuple(expected), rtol=0, atol=0)


@pytest.mark.usefixtures("pieces_of_seven")
@pytest.mark.parametrize("sample_rows", [16, 200])
def test_a_broken_image_in_a_later_piece_is_named_by_its_row(sample_rows):
    data = with_cell(illustrated(100), "photo", 95, b"no image")
    with pytest.raises(DataError, match="row 96 of the data, view 'photo': expected a PNG"):
        prepared_rows(data, sample_rows=sample_rows)

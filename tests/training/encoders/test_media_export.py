"""What export makes of image and text views: branches in the graph, and an example."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from tests.support.cuda import nodes_on_cpu
from tests.support.media import illustrated, save_tiny_model
from viewfuse.artifact.store import GRAPH
from viewfuse.data.dataset import Dataset
from viewfuse_training.pipeline import train
from viewfuse_training.settings import parse_settings

pytestmark = pytest.mark.filterwarnings("ignore:.*calibration rows")

DATA = illustrated(150)
VIEWS = {name: view.values[:4] for name, view in DATA.views.items()}


@pytest.fixture(scope="module", params=["mgp", "etp"])
def trained(request):
    settings = {"method": request.param, "encoders": {"epochs": 10}, "etp": {"epochs": 20}}
    return train(DATA, parse_settings(settings), device="cpu")


def operators_run(trained, views, folder):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    session = ort.InferenceSession(trained.files[GRAPH], options, ["CPUExecutionProvider"])
    batch = trained.predictor().decoder.from_views(views)
    names = [value.name for value in session.get_inputs()]
    session.run(None, dict(zip(names, [*batch.inputs, batch.present], strict=True)))
    events = json.loads(Path(session.end_profiling()).read_text())
    return Counter(event["args"].get("op_name") for event in events)


def test_a_network_runs_only_for_a_batch_that_has_its_view(trained, tmp_path):
    assert operators_run(trained, VIEWS, tmp_path)["MaxPool"] == 2
    assert operators_run(trained, {"caption": VIEWS["caption"]}, tmp_path)["MaxPool"] == 0
    assert nodes_on_cpu(trained.files[GRAPH]) == []


def test_every_output_is_the_same_whether_or_not_the_network_is_skipped(trained):
    predictor, row = trained.predictor(), {"caption": VIEWS["caption"][0]}
    alone, beside = (
        predictor.run(predictor.decoder.from_instances(rows))
        for rows in ([row, row], [row, {"photo": VIEWS["photo"][0]}])
    )
    for name, values in alone.items():
        np.testing.assert_allclose(values[0], beside[name][0], atol=1e-4, err_msg=name)


def test_views_that_share_a_network_are_skipped_apart_and_store_it_once(tmp_path):
    model, photos = save_tiny_model("resnet", tmp_path / "model"), DATA.views["photo"]
    settings = parse_settings({"encoders": {"views": {"front": model, "back": model}}})
    twice = train(Dataset({"front": photos, "back": photos}, DATA.labels), settings, device="cpu")
    front = {"front": VIEWS["photo"]}
    assert operators_run(twice, front, tmp_path)["MaxPool"] == 1
    assert operators_run(twice, front | {"back": VIEWS["photo"]}, tmp_path)["MaxPool"] == 2
    graph = onnx.load_from_string(twice.files[GRAPH]).graph
    assert not any(side.g.initializer[1:] for node in graph.node for side in node.attribute)


def test_the_example_is_an_ordinary_row_and_no_training_row(trained):
    predictor, example = trained.predictor(), trained.manifest.probes[0].instance
    batch = predictor.decoder.from_instances([example])
    answer = predictor.run(batch)
    assert not any(answer[flag].any() for flag in ("ood", "conflict", "view_ood"))
    assert not (DATA.views["photo"].values == batch.inputs[0]).all(axis=(1, 2, 3)).any()
    for word in example["caption"].split():
        assert sum(word in text.split() for text in DATA.views["caption"].values) >= 5

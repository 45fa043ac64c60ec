"""What export makes of image and text views: a graph with no branch, and an example."""

import numpy as np
import pytest

from tests.support.cuda import nodes_on_cpu
from tests.support.media import illustrated
from viewfuse.artifact.store import GRAPH
from viewfuse_training.pipeline import train
from viewfuse_training.settings import parse_settings

pytestmark = pytest.mark.filterwarnings("ignore:.*calibration rows")

DATA = illustrated(150)
VIEWS = {name: view.values[:4] for name, view in DATA.views.items()}


@pytest.fixture(scope="module", params=["mgp", "etp"])
def trained(request):
    settings = {"method": request.param, "encoders": {"epochs": 10}, "etp": {"epochs": 20}}
    return train(DATA, parse_settings(settings), device="cpu")


def test_the_graph_has_no_branch_and_nothing_for_the_cpu(trained):
    assert nodes_on_cpu(trained.files[GRAPH]) == []


def test_padding_is_cut_off_before_a_run_and_changes_no_output(trained):
    predictor = trained.predictor()
    batch = predictor.decoder.from_instances([{name: own[0]} for name, own in VIEWS.items()])
    graph = predictor.session.cpu
    assert len(graph.padded) == 1
    whole = graph.session.run(
        None, dict(zip(graph.inputs, [*batch.inputs, batch.present], strict=True))
    )
    for (name, values), expected in zip(predictor.run(batch).items(), whole, strict=True):
        np.testing.assert_allclose(values, expected, atol=1e-4, err_msg=name)


def test_the_example_is_an_ordinary_row_and_no_training_row(trained):
    predictor, example = trained.predictor(), trained.manifest.probes[0].instance
    batch = predictor.decoder.from_instances([example])
    answer = predictor.run(batch)
    assert not any(answer[flag].any() for flag in ("ood", "conflict", "view_ood"))
    assert not (DATA.views["photo"].values == batch.inputs[0]).all(axis=(1, 2, 3)).any()
    for word in example["caption"].split():
        assert sum(word in text.split() for text in DATA.views["caption"].values) >= 5

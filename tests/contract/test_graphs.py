"""The exported graph is the trained module, and fit for any device."""

import numpy as np
import onnx
import pytest
import torch

from tests.support.cuda import nodes_on_cpu
from tests.support.synthetic import arrays, blobs, dataset_of
from viewfuse.artifact.store import GRAPH


@pytest.mark.parametrize("rows", [1, 2, 7, 1000])
def test_onnx_equals_torch(trained, predictor, rows):
    views = arrays(blobs(rows, seed=2, spread=1.2))
    views["caption"][1::3] = np.nan
    batch = predictor.decoder.from_views(views)
    exported, expected = predictor.run(batch), trained.module.run(batch)
    assert exported.keys() == expected.keys()
    for name in ("probabilities", "variance", "view_weights"):
        np.testing.assert_allclose(exported[name], expected[name], atol=1e-4)
    for name in ("ood_score", "conflict_score", "view_ood_score"):
        np.testing.assert_allclose(exported[name], expected[name], atol=1e-2)


def test_the_graph_is_pinned_and_every_node_has_a_cuda_kernel(trained):
    model = onnx.load_from_string(trained.files[GRAPH])
    onnx.checker.check_model(model, full_check=True)
    assert model.ir_version == 8
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 18)]
    assert not nodes_on_cpu(trained.files[GRAPH])


def test_more_views_add_few_operators(fit):
    if fit.recipe == "paper":
        pytest.skip("the paper's fitter keeps each view's expert apart")

    def operators(count):
        draws = np.random.default_rng(0)
        labels = draws.integers(3, size=90)
        views = {
            f"v{n}": draws.normal(size=(90, 4 + n % 5)) + labels[:, None] for n in range(count)
        }
        return len(onnx.load_from_string(fit(dataset_of(views, labels)).files[GRAPH]).graph.node)

    assert operators(24) <= operators(10) + 14


def test_a_seed_repeats_and_another_differs(fit):
    data = blobs(120)
    first, again, other = (fit(data, seed=seed) for seed in (3, 3, 4))
    assert first.manifest.version == again.manifest.version
    assert first.files[GRAPH] != other.files[GRAPH]


def test_probes_hold_no_training_row(trained):
    for probe in trained.manifest.probes:
        gaps = np.abs(arrays(blobs(600))["image"] - probe.instance["image"]).max(1)
        assert gaps.min() > 0.05


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device")
def test_training_on_cuda_is_as_good_as_on_the_cpu(fit, predictor):
    test = blobs(1000, seed=1)
    on_cuda = fit(blobs(600), device="cuda").predictor("cpu").predict(arrays(test))
    assert (on_cuda.label == predictor.predict(arrays(test)).label).mean() > 0.97

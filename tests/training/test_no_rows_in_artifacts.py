"""No vector of an artifact is a training row."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

from tests.support.synthetic import arrays, dataset_of
from viewfuse.artifact.store import GRAPH
from viewfuse_training.job import Rows
from viewfuse_training.pipeline import train, update
from viewfuse_training.prepare import blends
from viewfuse_training.settings import parse_settings

WIDTH = 23


def gaussian(seed, copies=1):
    values = np.random.default_rng(seed).normal(size=(300 // copies, WIDTH)).repeat(copies, axis=0)
    return dataset_of({"a": values}, values[:, 0] > 0)


def matched(trained, rows):
    """The rows with which a stored vector has a correlation beyond 0.95, up to a scale for each
    column, which the graph holds too."""
    graph = onnx.load_from_string(trained.files[GRAPH]).graph
    tensors = [*graph.initializer, *(a.t for n in graph.node for a in n.attribute if a.t.dims)]
    values, found = rows.views["a"].values, np.zeros(len(rows), bool)
    for array in map(numpy_helper.to_array, tensors):
        for axis, size in enumerate(array.shape):
            # The squared lengths may be stacked below the points.
            if WIDTH <= size <= WIDTH + 2 and array.size > 10 * size:
                vectors = np.moveaxis(array, axis, -1).reshape(-1, size)[:, :WIDTH]
                vectors = vectors / (vectors.std(0) + 1e-12)
                both = np.corrcoef(values, vectors)[: len(values), len(values) :]
                found |= (abs(both) > 0.95).any(1)
    return found.mean()


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize(
    "fields",
    [{}, {"method": "etp"}, {"mgp": {"fitter": "paper", "paper": {"epochs": 1}}}],
    ids=["mgp", "etp", "paper"],
)
@pytest.mark.filterwarnings("ignore")
def test_no_stored_vector_matches_a_row(fields, copies):
    rows = gaussian(0, copies)
    assert matched(train(rows, parse_settings(fields), device="cpu"), rows) == 0


@pytest.mark.parametrize("method", ["mgp", "etp"])
def test_this_search_finds_rows_that_are_not_blended(method, monkeypatch):
    monkeypatch.setattr(blends, "MEMBERS", 1)
    rows = gaussian(0)
    assert matched(train(rows, parse_settings({"method": method}), device="cpu"), rows) > 0.8


@pytest.mark.parametrize("fields", [{}, {"sample_rows": 200}], ids=["small", "large"])
def test_nor_after_an_update_with_one_row(fields, tmp_path):
    old, new = gaussian(0), gaussian(1)
    parent = train(old, parse_settings(fields), device="cpu").save(tmp_path)
    updated = update(parent, new.take(slice(1)), device="cpu")
    assert matched(updated, old) == matched(updated, new) == 0


@pytest.mark.parametrize("method", ["mgp", "etp"])
def test_nor_what_is_constant_in_a_group(method):
    person, visit = gaussian(0, copies=6), np.random.default_rng(1).normal(size=(300, 3))
    rows = dataset_of(arrays(person) | {"visit": visit}, visit[:, 0] > 0)
    rows = replace(rows, groups=np.arange(300) // 6)
    assert matched(train(rows, parse_settings({"method": method}), device="cpu"), rows) == 0


def test_a_blend_is_the_mean_of_the_rows_whose_groups_it_lists():
    values, rows = torch.randn(50, 4, generator=torch.Generator().manual_seed(0)), torch.arange(50)
    sample = Rows.without_gaps([values], torch.ones(50, 1), rows % 2, rows, rows >= 0)
    found = blends.blend_rows(sample, [values], rows[:20])
    assert all(len(set(own)) == 3 for own in found.groups.tolist())
    torch.testing.assert_close(found.features[0], values[found.groups].mean(1))

"""Trees as tensor operators against scikit-learn's, and when they join an expert."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import entropy
from sklearn.tree import DecisionTreeRegressor

from tests.support.cuda import nodes_on_cpu
from tests.support.synthetic import arrays, blobs, dataset_of, nll
from viewfuse.artifact.store import GRAPH
from viewfuse_training.experts.trees.graph import Walk
from viewfuse_training.experts.trees.grow import _with_values, grow_boosted, grow_forest
from viewfuse_training.pipeline import train, update
from viewfuse_training.settings import parse_settings


def thresholds(rows, seed):
    """Three thresholds decide the class, among columns that tell nothing."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 12))
    labels = ((x[:, 0] > 0.3) & (x[:, 1] < 0.5)) | (x[:, 2] > 1.2)
    return dataset_of({"table": x}, labels ^ (random.random(rows) < 0.03))


@pytest.fixture(scope="module")
def trained():
    return train(thresholds(500, 0), device="cpu")


def test_the_walk_reaches_the_leaves_that_scikit_learn_does():
    random = np.random.default_rng(0)
    x, targets = random.normal(size=(200, 5)).astype("f4"), random.random((200, 3))
    fitted = [DecisionTreeRegressor(max_depth=depth).fit(x, targets) for depth in (1, 4, None)]
    fitted.append(DecisionTreeRegressor().fit(x, 0 * targets))
    at_thresholds = fitted[2].tree_.threshold.astype("f4")[:, None].repeat(5, axis=1)
    asked = np.vstack([x, at_thresholds, 1e30 * x[:9]])
    walk = Walk([_with_values(own.tree_, own.tree_.value[:, :, 0]) for own in fitted])
    expected = np.stack([own.predict(asked) for own in fitted], axis=1)
    np.testing.assert_allclose(walk(torch.tensor(asked)), expected, atol=1e-6)


@pytest.mark.parametrize("grow", [lambda *data: grow_forest(*data[:3], 60, data[3]), grow_boosted])
def test_trees_that_have_not_seen_a_group_know_nothing_of_its_label(grow):
    random, groups = np.random.RandomState(0), np.arange(600) // 6
    x, labels = random.randn(100, 4).astype("f4")[groups], random.randint(2, size=100)[groups]
    found = grow(x, np.eye(2)[labels], groups, random)
    votes = Walk(found.trees)(torch.tensor(x)).numpy()
    assert (votes.sum(1).argmax(1) == labels).mean() > 0.9
    held_out = (votes * found.unseen[groups, :, None]).sum(1)
    assert (held_out.argmax(1) == labels).mean() < 0.65  # Three standard errors of 100 groups.


def test_trees_learn_thresholds_and_the_printed_nll_is_that_of_new_rows(trained):
    plain = train(thresholds(500, 0), parse_settings({"mgp": {"trees": False}}), device="cpu")
    test = thresholds(4000, 1)
    answers = (own.predictor().predict(arrays(test)) for own in (trained, plain))
    found, without = (nll(own, test.labels) for own in answers)
    best = entropy([0.03, 0.97])
    assert found - best < 0.75 * (without - best)
    # A row's NLL has a deviation of about 0.6, so that of 500 has a standard error of 0.03.
    assert trained.manifest.figures["held_out_nll"] == pytest.approx(found, abs=0.06)
    assert nodes_on_cpu(trained.files[GRAPH]) == []


def test_trees_are_not_sure_far_from_the_data(trained):
    far = arrays(thresholds(200, 1))["table"] * 30
    found = trained.predictor().predict({"table": far})
    assert found.ood.all()
    assert found.probabilities.max() < 0.7


def test_an_update_grows_them_again(trained, tmp_path):
    new = thresholds(200, 2)
    new = replace(new, labels=np.where(arrays(new)["table"][:, 3] > 1, True, new.labels))
    updated = update(trained.save(tmp_path), new, device="cpu")
    assert updated.manifest.figures["trees"] != trained.manifest.figures["trees"]


def test_they_stay_out_where_the_kernel_does_as_well():
    assert "trees" not in train(blobs(400, spread=1.5), device="cpu").manifest.figures

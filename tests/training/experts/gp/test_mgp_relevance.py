"""Metrics that are learnt for narrow views."""

import numpy as np
import pytest
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from torch.testing import assert_close

from tests.support.cuda import nodes_on_cpu
from viewfuse.artifact.store import GRAPH
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse_training.experts.gp.closed_form.design.narrow import learning_rows
from viewfuse_training.experts.gp.closed_form.design.relevance import (
    learn_metrics,
    likelihood_slopes,
)
from viewfuse_training.pipeline import train, update


def stepped(rows, seed):
    """Eight skewed features in two views. Three decide the class, in steps."""
    draws = np.random.default_rng(seed)
    x = draws.lognormal(0, 1.5, (rows, 8))
    logit = 3 * (x[:, 0] > 1) - 3 * ((x[:, 1] > 0.3) & (x[:, 1] < 0.8)) + 3 * (x[:, 4] > 2) - 2
    return x, (logit > draws.logistic(size=rows)).astype(int)


def dataset(x, labels):
    return Dataset({"a": ViewData(x[:, :4]), "b": ViewData(x[:, 4:])}, labels)


def nll(trained):
    x, labels = stepped(2000, seed=9)
    predictor = trained.predictor()
    batch = predictor.decoder.from_views({"a": x[:, :4], "b": x[:, 4:]})
    return log_loss(labels, predictor.run(batch)["probabilities"])


@pytest.fixture(scope="module")
def trained():
    return train(dataset(*stepped(750, seed=0)), device="cpu")


def test_the_slopes_are_those_of_the_marginal_likelihood():
    torch.manual_seed(0)
    values, targets = torch.rand(30, 4).double(), torch.eye(3).double()[torch.arange(30) % 3]
    logs = torch.zeros(4, dtype=torch.float64, requires_grad=True)
    noise = torch.tensor(0.2, dtype=torch.float64, requires_grad=True)
    apart = (values[:, None] - values) * logs.exp()
    covariance = (-apart.square().sum(2)).exp() + noise * torch.eye(30)
    amplitude = (targets * torch.linalg.solve(covariance, targets)).mean().detach()
    prior = torch.distributions.MultivariateNormal(torch.zeros(30).double(), amplitude * covariance)
    expected = torch.autograd.grad(-prior.log_prob(targets.T).mean() / 30, [logs, noise])
    assert_close(likelihood_slopes(values, targets, noise.detach()), expected)


def test_the_feature_that_decides_gets_most_of_the_distance_and_a_far_value_stays_far():
    torch.manual_seed(0)
    features = torch.rand(300, 5)
    (metric,), _ = learn_metrics([features], (features[:, 2] > 0.5).long())
    variance = torch.zeros(5).index_add(0, metric.pieces.columns, metric(features).var(0))
    assert variance[2] > 0.8 * variance.sum()
    far = torch.full((5, 5), 0.5) + 1000 * torch.eye(5)
    assert (metric(far).norm(dim=1) > 2 * metric(features).norm(dim=1).max()).all()


def test_whole_groups_are_learnt_from_and_no_rare_class():
    groups = torch.arange(600) % 30
    labels = (torch.arange(600) % 2).index_fill(0, torch.tensor([29, 599]), 2)
    learning = learning_rows(labels, groups)
    assert learning.sum() == 180
    assert not torch.isin(groups[learning], groups[~learning]).any()
    assert (labels[learning] != 2).all()


def test_a_table_of_steps_is_learnt_about_as_well_as_by_boosting(trained):
    boosting = HistGradientBoostingClassifier(max_depth=2, max_iter=80).fit(*stepped(750, seed=0))
    x, labels = stepped(2000, seed=9)
    assert nll(trained) < log_loss(labels, boosting.predict_proba(x)) + 0.04
    assert nodes_on_cpu(trained.files[GRAPH]) == []


def test_rows_that_taught_the_metric_never_calibrate_even_after_an_update(trained, tmp_path):
    assert all(expert["learnt"] for expert in trained.manifest.figures["experts"])
    assert trained.manifest.calibration.rows == 500
    child = update(trained.save(tmp_path / "parent"), dataset(*stepped(200, seed=1)), device="cpu")
    assert child.manifest.calibration.rows == 700
    assert nll(child) < nll(trained) + 0.01


@pytest.mark.filterwarnings("ignore:.*no better than a guess")
def test_labels_that_are_chance_do_not_look_learnable():
    x, labels = stepped(450, seed=0)
    figures = train(dataset(x, labels[::-1].copy()), device="cpu").manifest.figures
    assert figures["held_out_nll"] > log_loss(labels, np.full(450, labels.mean())) - 0.01

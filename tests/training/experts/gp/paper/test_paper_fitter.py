"""The paper's recipe against GPyTorch and worked values."""

import math

import gpytorch
import pytest
import torch
from torch.testing import assert_close

from tests.support.command import assert_refused, viewfuse
from tests.support.synthetic import blobs, save_npz
from viewfuse_training.experts.gp.paper.draws import SoftmaxMoments
from viewfuse_training.experts.gp.paper.expert import Expert
from viewfuse_training.experts.gp.paper.fit import PaperMGP
from viewfuse_training.experts.gp.paper.svgp import negative_elbo
from viewfuse_training.experts.gp.sparse_gp import SparseGP, dirichlet_targets
from viewfuse_training.fusion.gates import Opinions


def stirred(points=12, width=4):
    """A GP away from its prior, with numbers above R's diagonal that must count for nothing."""
    torch.manual_seed(0)
    gp = SparseGP(torch.randn(points, width), 3, 1.0)
    with torch.no_grad():
        for parameter in gp.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return gp


def test_the_targets_are_the_log_normal_with_the_gammas_mean_and_variance():
    targets, noises = dirichlet_targets(torch.tensor([0.0, 1.0]).double(), 0.01)
    matched = torch.distributions.LogNormal(targets, noises.sqrt())
    assert_close(matched.mean, torch.tensor([0.01, 1.01]).double())
    assert_close(matched.variance, matched.mean)


@pytest.mark.parametrize("points", [1, 48, 110])
def test_the_elbo_and_its_gradients_are_gpytorchs(points):
    gp, rows = stirred(points, 6), torch.randn(20, 6)
    targets, noises = dirichlet_targets(torch.eye(3)[torch.arange(20) % 3], 1e-3)
    likelihood = gpytorch.likelihoods.FixedNoiseGaussianLikelihood(noises.T)
    # GPyTorch multiplies its KL term by beta / num_data.
    elbo = gpytorch.mlls.VariationalELBO(likelihood, gp, num_data=100, beta=0.5)
    constant = (2 * math.pi * noises).log().sum(1).mean() / 2
    ours = negative_elbo(gp, rows, targets, noises, 0.5 / 100) + constant
    theirs = -elbo(gp(rows), targets.T).sum()
    assert_close(ours, theirs, rtol=1e-4, atol=0)
    slopes = (torch.autograd.grad(3 * loss, list(gp.parameters())) for loss in (ours, theirs))
    assert_close(*slopes, rtol=1e-3, atol=1e-4)


def test_the_frozen_expert_is_gpytorchs_posterior_also_at_the_inducing_points():
    gp = stirred()
    rows = torch.cat([torch.randn(10, 4), gp.variational_strategy.inducing_points.detach()])
    expected, moments = gp.eval()(rows), Expert(gp)(rows)
    assert_close(moments.mean, expected.mean.T, atol=1e-4, rtol=0)
    assert_close(
        moments.variance * gp.covariance.outputscale, expected.variance.T, atol=3e-4, rtol=0
    )


def fuse(model, means, variances, present):
    return model.combine(Opinions(means, 0 * present, present), (means, variances), present)


@pytest.mark.parametrize(("rule", "shares"), [("entropy", (8, 1)), ("product", (4, 1))])
def test_fusion_weighs_by_precision_and_by_the_softmax_of_minus_the_entropy(rule, shares):
    model = PaperMGP([], [], torch.ones(2), SoftmaxMoments(8, 2, 0), rule)
    variances = torch.tensor([[[1.0, 1.0], [4.0, 4.0]]])
    fused = fuse(model, torch.zeros(1, 2, 2), variances, torch.ones(1, 2))
    assert_close(fused.view_weights[0], torch.tensor(shares) / sum(shares))


def test_the_mean_rule_averages_the_means_and_variances_of_the_views_that_are_present():
    torch.manual_seed(0)
    means, variances = torch.randn(2, 3, 4), torch.rand(2, 3, 4) + 0.1
    present, moments = torch.tensor([[1.0, 1, 1], [1, 0, 1]]), SoftmaxMoments(64, 4, 0)
    fused = fuse(PaperMGP([], [], torch.ones(3), moments, "mean"), means, variances, present)
    mean, variance = (torch.stack([x[0].mean(0), x[1, ::2].mean(0)]) for x in (means, variances))
    assert_close((fused.probabilities, fused.variance), moments(mean, variance.sqrt()))
    assert_close(fused.view_weights, present / present.sum(1, keepdim=True))


def test_fixed_draws_match_a_large_monte_carlo_run():
    torch.manual_seed(0)
    mean, deviation = 3 * torch.randn(30, 10), 2 * torch.rand(30, 1)
    shares = (mean + deviation * torch.randn(40_000, 30, 10)).softmax(2)
    for count, tolerance in ((64, 0.03), (4096, 0.005)):
        expected, variance = SoftmaxMoments(count, 10, 0)(mean, deviation)
        assert_close(expected, shares.mean(0), atol=tolerance, rtol=0)
        assert_close(variance, shares.var(0), atol=tolerance, rtol=0)


def test_a_loss_that_turns_non_finite_is_named_and_nothing_is_written(tmp_path):
    config = tmp_path / "wild.toml"
    config.write_text("[mgp]\nfitter = 'paper'\n[mgp.paper]\nlearning_rate = 1e30\n")
    data = save_npz(tmp_path / "rows.npz", blobs())
    result = viewfuse("train", data, "--config", config, "--out", tmp_path / "model")
    assert_refused(result, "the loss of view 'image' is not finite")
    assert not (tmp_path / "model").exists()

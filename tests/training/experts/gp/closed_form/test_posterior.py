"""The closed forms against GPyTorch, and held-out answers against really leaving rows out."""

import gpytorch
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from viewfuse_training.experts.gp.closed_form.design.choice import Design
from viewfuse_training.experts.gp.closed_form.experts import Experts
from viewfuse_training.experts.gp.closed_form.posterior import (
    JITTER,
    MEAN_JITTER,
    Fold,
    Sums,
    gram,
    held_out_variances,
    solve_posterior,
    variance_factor,
)
from viewfuse_training.experts.gp.expert import Basis
from viewfuse_training.experts.gp.kernel import Metric

NOISE, POINTS = 0.05, 15
_random = torch.Generator().manual_seed(0)
ROWS, NEW = (torch.randn(n, 3, generator=_random, dtype=torch.float64) for n in (60, 9))
TARGETS = functional.one_hot(ROWS.argmax(1)).double()


def rbf(left, right):
    return (-torch.cdist(left, right).square()).exp()


def solve(rows, points, targets, folds=(), others=None):
    return solve_posterior(rbf(rows, points), rbf(points, points), targets, NOISE, folds, others)


def variances(at, rows, points):
    factor = variance_factor(rbf(rows, points), rbf(points, points), NOISE)
    return 1 - (rbf(at, points) @ factor).square().sum(1)


def gpytorch_kernel():
    covariance = gpytorch.kernels.RBFKernel().double()
    covariance.lengthscale = 0.5**0.5
    return covariance


def frozen(posterior, points):
    """The served expert's mean and variance at `NEW`."""
    metric, factor = (
        Metric(torch.zeros(3), torch.ones(3)),
        variance_factor(rbf(ROWS, points), rbf(points, points), NOISE),
    )
    design, basis = Design([metric], ["rbf"], [NOISE], None), Basis(metric, points.float())
    found = Experts(design, [basis], posterior.weights[None], [factor])([NEW.float()])
    return found.means[:, 0].double(), found.variances[:, 0].double()


def test_with_every_row_in_the_basis_it_is_gpytorchs_exact_gp(monkeypatch):
    monkeypatch.setattr(f"{solve_posterior.__module__}.MEAN_JITTER", 0)

    class Exact(gpytorch.models.ExactGP):
        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(0 * x[:, 0], gpytorch_kernel()(x))

    likelihood = gpytorch.likelihoods.GaussianLikelihood().double()
    likelihood.noise = NOISE
    mean, variance = frozen(solve(ROWS, ROWS, TARGETS), ROWS)
    for column, targets in enumerate(TARGETS.T):
        expected = Exact(ROWS, targets, likelihood).eval()(NEW)
        assert_close(mean[:, column], expected.mean, atol=1e-5, rtol=0)
        assert_close(variance, expected.variance, atol=5e-4, rtol=0)


@pytest.mark.parametrize("jitter", [MEAN_JITTER, JITTER], ids=["mean", "variance"])
def test_with_few_points_it_is_where_gpytorchs_elbo_peaks(jitter):
    """For a Gaussian likelihood, one natural gradient step of size 1 lands on the best q(u)."""

    class Sparse(gpytorch.models.ApproximateGP):
        def __init__(self):
            q = gpytorch.variational.NaturalVariationalDistribution(POINTS, torch.Size([3]))
            strategy = gpytorch.variational.VariationalStrategy(
                self, ROWS[:POINTS], q, learn_inducing_locations=False, jitter_val=jitter
            )
            super().__init__(strategy)

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(0 * x[..., 0], gpytorch_kernel()(x))

    gp, likelihood = Sparse().double(), gpytorch.likelihoods.GaussianLikelihood().double()
    likelihood.noise = NOISE
    (
        -gpytorch.mlls.VariationalELBO(likelihood, gp, len(ROWS))(gp(ROWS), TARGETS.T).sum()
    ).backward()
    gpytorch.optim.NGD(gp.variational_parameters(), len(ROWS), lr=1.0).step()
    expected = gp.eval()(NEW)
    posterior = solve(ROWS, ROWS[:POINTS], TARGETS)
    mean, variance = frozen(posterior, ROWS[:POINTS])
    if jitter == MEAN_JITTER:
        assert_close(mean, expected.mean.T, atol=1e-5, rtol=0)
    else:  # GPyTorch adds its jitter to the variance as well.
        assert_close(variance + jitter, expected.variance[0], atol=1e-5, rtol=0)


@pytest.mark.parametrize("fold", [[0], [40], [3, 7, 40, 41], list(range(5, 35))], ids=str)
@pytest.mark.parametrize("struck", [[], [0], [2, 3, 11]], ids=str)
def test_leaving_a_fold_out_equals_a_fit_without_its_rows_and_points(fold, struck):
    points = (ROWS[:POINTS] + ROWS[-POINTS:]) / 2
    fold = Fold(torch.tensor(fold), torch.tensor(struck, dtype=torch.long))
    kept = ~torch.isin(torch.arange(len(ROWS)), fold.rows)
    basis = points[~torch.isin(torch.arange(POINTS), fold.points)]
    whole, places = solve(ROWS, points, TARGETS, [fold]), torch.cat([ROWS[fold.rows], NEW])
    expected = rbf(places, basis).float() @ solve(ROWS[kept], basis, TARGETS[kept]).weights
    assert_close(rbf(places, points).float() @ whole.held_out[0], expected, atol=1e-5, rtol=0)

    prior = rbf(basis, basis) + MEAN_JITTER * torch.eye(len(basis))
    seen, asked = rbf(ROWS[kept], basis), rbf(ROWS[fold.rows], basis)
    leverages = asked @ torch.linalg.solve(NOISE * prior + seen.T @ seen, asked.T)
    assert_close(whole.ratios[fold.rows], leverages.diagonal(), atol=1e-6, rtol=0)

    moved, similar = ROWS + 0.1, rbf(ROWS, points)
    found = held_out_variances(similar, rbf(points, points), rbf(moved, points), NOISE, [fold])
    expected = variances(moved[fold.rows], ROWS[kept], basis)
    assert_close(found[fold.rows], expected, atol=1e-6, rtol=0)


def test_rows_given_as_sums_count_like_rows_given_whole():
    similar = rbf(ROWS, ROWS[:POINTS])
    others = Sums(similar[30:].T @ similar[30:], similar[30:].T @ TARGETS[30:])
    split = solve(ROWS[:30], ROWS[:POINTS], TARGETS[:30], [], others)
    assert_close(split.weights, solve(ROWS, ROWS[:POINTS], TARGETS).weights)


def test_the_blocked_gram_matrix_is_the_plain_one():
    similar = torch.rand(20, 300, generator=_random, dtype=torch.float64)
    assert_close(gram(similar), similar.T @ similar)

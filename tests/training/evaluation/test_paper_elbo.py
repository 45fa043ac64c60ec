import gpytorch
import pytest
import torch

from viewfuse_training.mgp.variational import SparseGP, dirichlet_targets, freeze, negative_elbo


def stirred(points):
    """A GP away from its prior, with numbers above R's diagonal that must count for nothing."""
    torch.manual_seed(0)
    gp = SparseGP(torch.rand(points, 8), classes=3, lengthscale=0.3 + torch.rand(8) / 4)
    with torch.no_grad():
        for parameter in gp.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return gp


@pytest.mark.parametrize("points", [1, 48, 110])
def test_the_elbo_and_its_gradients_agree_with_gpytorch(points):
    gp, features = stirred(points), torch.rand(30, 8)
    targets, noises = dirichlet_targets(torch.eye(3)[torch.arange(30) % 3], 1e-2)
    latent = gp(features)
    misfit = ((targets - latent.mean.T).square() + latent.variance.T) / (2 * noises)
    expected = misfit.sum(1).mean() + 0.2 * gp.variational_strategy.kl_divergence().sum()
    found = negative_elbo(gp, features, targets, noises, kl_weight=0.2)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=0)
    slopes = (torch.autograd.grad(3 * loss, list(gp.parameters())) for loss in (found, expected))
    torch.testing.assert_close(*slopes, rtol=1e-3, atol=1e-4)


def test_the_frozen_expert_has_gpytorchs_moments():
    gp = stirred(20).eval()
    features = torch.cat([torch.rand(10, 8), gp.variational_strategy.inducing_points.detach()])
    with torch.no_grad(), gpytorch.settings.fast_computations(False, False, False):
        latent, found = gp(features), freeze(gp)(features)
        variance = found.variance * gp.covariance.outputscale
        torch.testing.assert_close(found.mean, latent.mean.T, rtol=0, atol=1e-4)
        torch.testing.assert_close(variance, latent.variance.T, rtol=1e-3, atol=2e-4)

"""The sparse variational GP that the paper's fitter and the deep kernel train."""

import gpytorch
import torch
from gpytorch import variational
from torch import Tensor


def dirichlet_targets(member: Tensor, alpha_epsilon: float) -> tuple[Tensor, Tensor]:
    """Regression targets ỹ and noises σ̃² for one-hot labels (Milios et al., 2018).

    With α = α_ε + member: σ̃² = log(1/α + 1) and ỹ = log α − σ̃²/2.
    """
    alpha = alpha_epsilon + member
    noises = (1 / alpha).log1p()
    return alpha.log() - noises / 2, noises


class SparseGP(gpytorch.models.ApproximateGP):
    """C independent zero-mean outputs that share inducing points and an RBF kernel.

    `light` gives q(u) a diagonal covariance, and the kernel one lengthscale for all features.
    """

    def __init__(
        self, inducing: Tensor, classes: int, lengthscale: Tensor | float, light: bool = False
    ) -> None:
        family = (
            variational.MeanFieldVariationalDistribution
            if light
            else variational.CholeskyVariationalDistribution
        )
        posterior = family(len(inducing), torch.Size([classes]))
        super().__init__(variational.VariationalStrategy(self, inducing, posterior))
        self.covariance = gpytorch.kernels.ScaleKernel(
            gpytorch.kernels.RBFKernel(ard_num_dims=None if light else inducing.shape[1])
        )
        self.covariance.base_kernel.lengthscale = lengthscale
        # q(u) starts at the prior. Left unmarked, GPyTorch would reset it on the first call.
        self.variational_strategy.variational_params_initialized.fill_(1)

    @property
    def posterior(self) -> variational._VariationalDistribution:
        return self.variational_strategy._variational_distribution

    def forward(self, features: Tensor) -> gpytorch.distributions.MultivariateNormal:
        mean = features.new_zeros(features.shape[:-1])
        return gpytorch.distributions.MultivariateNormal(mean, self.covariance(features))

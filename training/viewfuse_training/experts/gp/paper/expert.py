"""One view's sparse GP, frozen into plain matrices that export to ONNX."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from viewfuse_training.experts.gp.expert import LEAST_VARIANCE, Basis, Readout
from viewfuse_training.experts.gp.kernel import Metric, kernel, prior_variance
from viewfuse_training.experts.gp.sparse_gp import SparseGP


class Moments(NamedTuple):
    squared: Tensor
    """B × M distances to the inducing points."""
    mean: Tensor
    """B × C."""
    variance: Tensor
    """B × C, for a kernel of amplitude 1."""


class Expert(nn.Module):
    """GPyTorch's mean, and its variance divided by the amplitude of the kernel k.

        mean = k(x, Z)·weights
        φ    = k(x, Z)·whitener
        var  = k(x, x) − ‖φ‖² + ‖φ·spread_c‖²

    `spread_c` is the root of the whitened covariance of class c.
    """

    whitener: Tensor
    spread: Tensor

    @torch.no_grad()
    def __init__(self, gp: SparseGP) -> None:
        super().__init__()
        strategy, amplitude = gp.variational_strategy, gp.covariance.outputscale.double()
        inducing, posterior = strategy.inducing_points.detach(), strategy.variational_distribution
        metric = Metric(inducing.mean(0), 0.5**0.5 / gp.covariance.base_kernel.lengthscale[0])
        mapped = metric(inducing).double()
        identity = torch.eye(len(inducing)).to(mapped)
        similar = (-torch.cdist(mapped, mapped).square()).exp()
        root = torch.linalg.cholesky(similar + strategy.jitter_val / amplitude * identity)
        whitener = torch.linalg.solve_triangular(root, identity, upper=False).T
        spread = posterior.lazy_covariance_matrix.cholesky().to_dense().float()
        self.classes, self.points = spread.shape[:2]
        self.basis, self.prior = Basis(metric, inducing), prior_variance("rbf")
        self.mean = Readout(amplitude.sqrt() * whitener @ posterior.mean.T.double())
        self.register_buffer("whitener", whitener.float().contiguous())
        self.register_buffer("spread", spread.permute(1, 0, 2).flatten(1).contiguous())

    def forward(self, features: Tensor) -> Moments:
        squared = self.basis(features)
        similar = kernel("rbf", squared)
        whitened = similar @ self.whitener
        unexplained = self.prior - (whitened * whitened).sum(1, keepdim=True)
        scattered = (whitened @ self.spread).reshape(-1, self.classes, self.points)
        variance = unexplained.relu() + (scattered * scattered).sum(2)
        return Moments(squared, self.mean(similar), variance.clamp(min=LEAST_VARIANCE))

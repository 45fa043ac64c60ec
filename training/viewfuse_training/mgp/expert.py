"""One view's Gaussian process, frozen into plain matrices that export to ONNX."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from viewfuse_training.mgp.kernel import Metric, Shape, kernel, prior_variance

ABSENT = 1e12
"""The squared distance to a basis point that lacks this view."""
LEAST_VARIANCE = 1e-6
SINGLE_NORM = 40
"""Adding in float32 costs a probability about 1e-6 times the weights' norm, which may be this."""


class Basis(nn.Module):
    """Squared distances from rows of a view to M fixed points."""

    cross: Tensor
    norms: Tensor

    def __init__(self, metric: Metric, points: Tensor, present: Tensor | None = None) -> None:
        super().__init__()
        self.metric = metric
        mapped = metric(points)
        norms = mapped.square().sum(1)
        if present is not None:
            mapped, norms = mapped * present[:, None], norms.masked_fill(present == 0, ABSENT)
        # With ‖x‖² and 1 as two more columns of x, a single product gives ‖x‖² − 2x·z + ‖z‖².
        ones = torch.ones_like(norms)[None]
        self.register_buffer("cross", torch.cat([-2 * mapped.T, ones, norms[None]]).contiguous())
        self.register_buffer("norms", norms)

    def forward(self, features: Tensor) -> Tensor:
        mapped = self.metric(features)
        own = (mapped * mapped).sum(1, keepdim=True)
        return torch.addmm(self.norms, torch.cat([mapped, own], dim=1), self.cross[:-1])


class Readout(nn.Module):
    """k ↦ k·weights. Large weights of mixed sign cancel, so those are added in float64."""

    weights: Tensor

    def __init__(self, weights: Tensor) -> None:
        super().__init__()
        self.precise = weight_norm(weights) > SINGLE_NORM
        kept = weights.double() if self.precise else weights.float()
        self.register_buffer("weights", kept.contiguous())

    def forward(self, similar: Tensor) -> Tensor:
        return (similar.double() @ self.weights).float() if self.precise else similar @ self.weights


def weight_norm(weights: Tensor) -> float:
    return float(weights.square().sum(-2).max().sqrt())


class Moments(NamedTuple):
    squared: Tensor
    """B × M distances to the basis."""
    mean: Tensor
    """B × C."""
    variance: Tensor
    """B × 1 where the classes share it, else B × C; for a kernel of amplitude 1."""


class Expert(nn.Module):
    """The predictive moments of a sparse GP with C outputs and a kernel k of amplitude 1.

        mean = k(x, Z)·weights
        φ    = k(x, Z[columns])·whitener
        var  = k(x, x) − ‖φ‖² + ‖φ·spread_c‖²

    `spread` is C × m × m, the root of each class's whitened covariance. Where the classes share
    one, it is folded into `whitener`, which only shrinks that matrix. The variance may rest on
    fewer points than the mean, since it costs m² a row and the mean only M·C.
    """

    columns: Tensor
    whitener: Tensor
    spread: Tensor | None

    def __init__(
        self,
        basis: Basis,
        shape: Shape,
        weights: Tensor,
        columns: Tensor,
        whitener: Tensor,
        spread: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.basis, self.shape, self.prior = basis, shape, prior_variance(shape)
        self.points, self.classes = len(columns), weights.shape[1]
        self.leading = torch.equal(columns.cpu(), torch.arange(len(columns)))
        self.mean = Readout(weights)
        self.register_buffer("columns", columns)
        self.register_buffer("whitener", whitener.float().contiguous())
        flat = None if spread is None else spread.float().permute(1, 0, 2).flatten(1).contiguous()
        self.register_buffer("spread", flat)

    def forward(self, features: Tensor) -> Moments:
        squared = self.basis(features)
        similar = kernel(self.shape, squared)
        return Moments(squared, self.mean(similar), self.variance(similar))

    def variance(self, similar: Tensor) -> Tensor:
        near = similar[:, : self.points] if self.leading else similar.index_select(1, self.columns)
        whitened = near @ self.whitener
        variance = self.prior - (whitened * whitened).sum(1, keepdim=True)
        if self.spread is not None:
            scattered = (whitened @ self.spread).reshape(-1, self.classes, self.points)
            variance = variance.relu() + (scattered * scattered).sum(2)
        return variance.clamp(min=LEAST_VARIANCE)

"""The frozen parts that the experts of both fitters share: distances in, and means out."""

import torch
from torch import Tensor, nn

from viewfuse_training.experts.gp.kernel import Metric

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

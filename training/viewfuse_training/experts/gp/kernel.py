"""Distances and kernels."""

from typing import Literal

import torch
from torch import Tensor, nn

Shape = Literal["rbf", "matern"]

SOFTENING = 1e-3
"""Added under Matérn's root, whose slope at 0 would otherwise amplify float32 rounding."""
ROOT_SOFTENING = 0.05
"""Below this share of its range, the root of a feature is about linear."""
FARTHEST = 30.0
"""Kernels stop at e⁻³⁰, short of the subnormal numbers that slow a CPU down."""


def kernel(shape: Shape, squared: Tensor) -> Tensor:
    """exp(−d²), or the Matérn-½ kernel exp(−√(d² + ε)), of squared distances in lengthscales."""
    if shape == "rbf":
        return squared.clamp(0, FARTHEST).neg_().exp_()
    return (squared + SOFTENING).clamp(SOFTENING, FARTHEST**2).sqrt().neg().exp()


def prior_variance(shape: Shape) -> float:
    return float(kernel(shape, torch.zeros((), dtype=torch.float64)))


def squared_distances(left: Tensor, right: Tensor) -> Tensor:
    norms = left.square().sum(1, keepdim=True) + right.square().sum(1)
    return torch.addmm(norms, left, right.T, alpha=-2)


class Pieces(nn.Module):
    """x ↦ clamp(x[column], low, high), for each row (column, low, high) of `table`."""

    UNBOUNDED = 1e30
    table: Tensor
    columns: Tensor

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.register_buffer("table", table)
        self.register_buffer("columns", table[:, 0].long())

    def forward(self, features: Tensor) -> Tensor:
        chosen = features.index_select(1, self.columns)
        return chosen.maximum(self.table[:, 1]).minimum(self.table[:, 2])


class Metric(nn.Module):
    """x ↦ (g(x) − centre)·gain, the space in which a view's distances are measured.

    g is the identity, or with `root` x / √(|x| + ε): a square root, which suits counts and
    histograms, made linear near 0. With `pieces`, g cuts the features into ranges. `gain` is one
    number per column of g, or a matrix.
    """

    centre: Tensor
    gain: Tensor

    def __init__(
        self, centre: Tensor, gain: Tensor, root: bool = False, pieces: Pieces | None = None
    ) -> None:
        super().__init__()
        self.register_buffer("centre", centre)
        self.register_buffer("gain", gain)
        self.root, self.pieces = root, pieces

    def forward(self, features: Tensor) -> Tensor:
        features = self.pieces(features) if self.pieces else features
        centred = (soft_root(features) if self.root else features) - self.centre
        return centred @ self.gain if self.gain.dim() == 2 else centred * self.gain

    def scaled(self, factor: float) -> "Metric":
        """The metric whose squared distances are `factor` times these."""
        return Metric(self.centre, self.gain * factor**0.5, self.root, self.pieces)


def soft_root(features: Tensor) -> Tensor:
    return features / (features.abs() + ROOT_SOFTENING).sqrt()

"""Make a view's features easier to learn from few rows."""

import math

import torch
from torch import Tensor, nn

from viewfuse_training.encoders.encoder import Encoder

SPARSE_SHARE = 0.8
"""A view with more zeros than this is taken for counts."""
LEAST_POOLED = 0.1
"""The shared part keeps a feature that hardly varies in training from being blown up."""
AXES = 32
LEAST_VARIANCE = 0.3
"""No axis is shrunk below this, or features of low rank would be left with only their rounding."""
MOST_ROWS = 4096
LENGTH = 8.0
"""Adam moves every weight alike, so views learn at one pace if their rows have one length."""


class Standardise(Encoder):
    """Centre each feature and divide by its spread, for views with no trained encoder.

    The spreads are pooled as far as their differences could be chance (James and Stein), since a
    row that set a feature's spread looks more ordinary in it than a new row will. Sparse features
    share one spread, or a rare one would weigh as much as a common one. Unless the stem has
    `weighted` them, they are counted in units of their least step, and replaced by their root.
    """

    units: Tensor | None
    mean: Tensor
    gain: Tensor

    def __init__(self, example: Tensor, weighted: bool = False) -> None:
        super().__init__()
        example = example.float()
        sparse = (example == 0).float().mean() > SPARSE_SHARE
        units = example.masked_fill(example <= 0, 1).amin(0).clamp(min=0.01)
        self.register_buffer("units", units if sparse and not weighted else None)
        values = self._steady(example)
        mean = values.mean(0)
        noise, variance = torch.var_mean((values - mean).square(), dim=0, correction=0)
        chance = noise.mean() / len(values) / (variance.var(correction=0) + 1e-20)
        pooled = 1.0 if sparse or weighted else float(chance.clamp(LEAST_POOLED, 1))
        variance = variance.lerp(variance.mean(), pooled)
        self.width = len(mean)
        self.register_buffer("mean", mean)
        self.register_buffer("gain", (variance + 1e-10).rsqrt())

    def forward(self, features: Tensor) -> Tensor:
        return (self._steady(features) - self.mean) * self.gain

    def _steady(self, features: Tensor) -> Tensor:
        if self.units is None:
            return features
        counts = features / self.units
        return counts / (counts.abs() + 0.1).sqrt()


class Conditioner(nn.Module):
    """Shrink the axes along which rows of one class differ most, and even out the rows' lengths.

    With the K leading axes u and variances λ of the within-class covariance, and λ₀ the next one,
    z ∝ x − Σ_k (1 − √(λ₀/λ_k))·(x·u_k)·u_k, scaled to a mean square of 1. The result is
    8·z·√((1 + c/D) / (‖z‖² + c)) with c = 16 + D/4, so that no row, however far, is very long.

    The axes depend on labels, so each of M members has its own, from the rows that it learns.
    """

    axes: Tensor
    removed: Tensor
    gain: Tensor
    slack: Tensor
    length: Tensor

    def __init__(self, features: Tensor, labels: Tensor, learns: Tensor) -> None:
        """`features` is N × D and `learns` M × N."""
        super().__init__()
        width = features.shape[1]
        slack = torch.full((len(learns), 1, 1), 16 + width / 4)
        self.register_buffer("slack", slack)
        self.register_buffer("length", LENGTH * (1 + slack / width).sqrt())
        chosen = [mask.nonzero()[:, 0] for mask in learns]
        chosen = [rows[torch.randperm(len(rows))[:MOST_ROWS]] for rows in chosen]
        fitted = zip(*(_fit(features[rows], labels[rows]) for rows in chosen), strict=True)
        for name, members in zip(("axes", "removed", "gain"), fitted, strict=True):
            self.register_buffer(name, torch.stack(members))

    def forward(self, features: Tensor) -> Tensor:
        """From B × D to M × B × D."""
        shrunk = features - features @ self.axes @ self.removed
        length = torch.linalg.vector_norm(shrunk, dim=-1, keepdim=True) * self.gain
        return shrunk * (self.length * self.gain / (length * length + self.slack).sqrt())


def _fit(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """One member's axes (D × K), what it removes along them (K × D), and its gain (1 × 1)."""
    rows, width = features.shape
    axes = torch.zeros(width, min(AXES, math.ceil(width / 4)))
    share, gain = torch.zeros(axes.shape[1]), torch.ones(1, 1)
    freedom = rows - len(labels.unique())
    if count := min(AXES, width // 4, freedom // 4):
        apart = features - class_means(features, labels)[1]
        _, values, vectors = torch.svd_lowrank(apart, min(count + 10, width, rows))
        variances = (values.square() / freedom).clamp(min=LEAST_VARIANCE)
        axes[:, :count] = vectors[:, :count]
        share[:count] = 1 - (variances[count] / variances[:count]).sqrt()
        left = features - (features @ axes * share) @ axes.T
        gain /= left.square().mean().sqrt().clamp(min=0.1)
    return axes, (axes * share).T.contiguous(), gain


def class_means(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of each class that occurs, and that of each row's class."""
    _, index, counts = labels.unique(return_inverse=True, return_counts=True)
    sums = features.new_zeros(len(counts), features.shape[1]).index_add(0, index, features)
    means = sums / counts.unsqueeze(1)
    return means, means[index]

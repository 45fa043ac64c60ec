"""All the experts of a closed-form MGP, frozen and stacked so that they share their operators."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from viewfuse_training.mgp.closed_form.design import Design
from viewfuse_training.mgp.closed_form.distances import Distances
from viewfuse_training.mgp.expert import ABSENT, LEAST_VARIANCE, Basis, Readout
from viewfuse_training.mgp.kernel import Shape, kernel, prior_variance


class Latents(NamedTuple):
    """The experts' posteriors at B rows, before any fitted link or weight."""

    means: Tensor
    """B × E × C."""
    variances: Tensor
    """B × E, for a kernel of amplitude 1. The classes share it."""
    nearest: Tensor
    """B × V: the squared distance to the nearest basis point."""


class Absence(NamedTuple):
    """What the experts would be without one fold of their rows."""

    weights: Tensor
    """E × M × C."""
    points: Tensor
    """Marks the basis points of that fold."""


class Stack(nn.Module):
    """Some experts with one kernel k, each of which has its own `mix` of the views' distances.

    mean = k(x, Z)·weights,    variance = k(x, x) − ‖k(x, Z)·factor‖²
    """

    mix: Tensor
    factors: Tensor

    def __init__(self, shape: Shape, mix: Tensor, weights: Tensor, factors: Tensor) -> None:
        super().__init__()
        self.shape, self.mean = shape, Readout(weights)
        self.count, self.points, self.leading = len(mix), weights.shape[1], factors.shape[1]
        self.register_buffer("mix", mix)
        self.register_buffer("factors", factors)

    def forward(self, squared: Tensor, weights: Tensor | None = None) -> Tensor:
        """From V × (B·M) distances to experts × B × (C + 1): the means, and last ‖k·factor‖."""
        similar = kernel(self.shape, (self.mix @ squared).view(self.count, -1, self.points))
        explained = similar[:, :, : self.leading] @ self.factors
        mean = self.mean(similar) if weights is None else similar @ weights
        return torch.cat([mean, torch.linalg.vector_norm(explained, dim=2, keepdim=True)], dim=2)


class Experts(nn.Module):
    """One expert per view, and perhaps a joint one, which reuses their distances."""

    order: Tensor
    priors: Tensor

    def __init__(
        self, design: Design, bases: Sequence[Basis], weights: Tensor, factors: Sequence[Tensor]
    ) -> None:
        """`weights` is E × M × C. A factor has a row for each of some leading basis points."""
        super().__init__()
        self.distances, self.views = Distances(bases), len(bases)
        self.points, self.classes = weights.shape[1:]
        mix = torch.eye(len(bases)).to(weights)
        if design.mix is not None:
            mix = torch.cat([mix, design.mix[None].to(weights)])
        shapes = sorted(set(design.shapes))
        self.members = [[e for e, own in enumerate(design.shapes) if own == s] for s in shapes]
        self.stacks = nn.ModuleList(
            Stack(shape, mix[some], weights[some], _padded([factors[e] for e in some]))
            for shape, some in zip(shapes, self.members, strict=True)
        )
        stacked = torch.tensor([expert for some in self.members for expert in some])
        self.register_buffer("order", stacked.argsort().to(weights.device))
        self.register_buffer("priors", weights.new_tensor([*map(prior_variance, design.shapes)]))

    def forward(self, features: Sequence[Tensor], absence: Absence | None = None) -> Latents:
        squared = self.distances(features)
        flat = squared.view(self.views, -1)
        found = [
            stack(flat, absence and absence.weights[some])
            for stack, some in zip(self.stacks, self.members, strict=True)
        ]
        moments = (found[0] if len(found) == 1 else torch.cat(found)[self.order]).transpose(0, 1)
        means, root = moments[:, :, : self.classes], moments[:, :, self.classes]
        if absence is not None:
            squared = squared.masked_fill(absence.points, ABSENT)
        variances = (self.priors - root * root).clamp(min=LEAST_VARIANCE)
        return Latents(means, variances, squared.amin(2).T)


def _padded(factors: Sequence[Tensor]) -> Tensor:
    rows, columns = (max(factor.shape[axis] for factor in factors) for axis in (0, 1))
    return torch.stack(
        [functional.pad(f, (0, columns - f.shape[1], 0, rows - f.shape[0])) for f in factors]
    ).float()

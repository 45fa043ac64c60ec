"""All the experts of a closed-form MGP, frozen and stacked so that they share their operators."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from viewfuse_training.experts.batching import padded_stack
from viewfuse_training.experts.gp.closed_form.design.choice import Design
from viewfuse_training.experts.gp.closed_form.distances import Distances
from viewfuse_training.experts.gp.expert import (
    ABSENT,
    LEAST_VARIANCE,
    SINGLE_NORM,
    Basis,
    Readout,
    weight_norm,
)
from viewfuse_training.experts.gp.kernel import FARTHEST, Shape, kernel, prior_variance


class Latents(NamedTuple):
    """The experts' posteriors at B rows, before any fitted link or weight."""

    means: Tensor
    """B × E × C."""
    variances: Tensor
    """B × E, for a kernel of amplitude 1. The classes share it."""
    explained: Tensor
    """B × E: the root of the prior variance that the data explains. A mean shrinks with it."""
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
    weights: Tensor
    factors: Tensor

    def __init__(self, shape: Shape, mix: Tensor, weights: Tensor, factors: Tensor) -> None:
        """Experts whose weights need float64 come first."""
        super().__init__()
        self.shape, self.count = shape, len(mix)
        self.points, self.leading = weights.shape[1], factors.shape[1]
        self.large = sum(weight_norm(own) > SINGLE_NORM for own in weights)
        self.precise = Readout(weights[: self.large]) if self.large else None
        self.register_buffer("mix", mix)
        self.register_buffer("weights", weights[self.large :])
        self.register_buffer("factors", factors)

    def forward(self, squared: Tensor, weights: Tensor | None) -> tuple[list[Tensor], Tensor]:
        """From V × (B·M) distances to the means, in pieces of experts × B × C, and ‖k·factor‖."""
        if self.shape == "rbf":
            # Every pass over the distances counts, so the sign goes into the product.
            similar = (-self.mix @ squared).clamp(-FARTHEST, 0).exp()
        else:
            similar = kernel(self.shape, self.mix @ squared)
        similar = similar.view(self.count, -1, self.points)
        root = torch.linalg.vector_norm(similar[:, :, : self.leading] @ self.factors, dim=2)
        if weights is not None or self.precise is None:
            return [similar @ (self.weights if weights is None else weights)], root
        if self.large == self.count:
            return [self.precise(similar)], root
        large, small = similar.split([self.large, self.count - self.large])
        return [self.precise(large), small @ self.weights], root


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
        self.points = weights.shape[1]
        mix = torch.eye(len(bases)).to(weights)
        if design.mix is not None:
            mix = torch.cat([mix, design.mix[None].to(weights)])
        mix = mix[:, self.distances.views]
        shapes = sorted(set(design.shapes))
        by_size = sorted(range(len(weights)), key=lambda expert: -weight_norm(weights[expert]))
        self.members = [[e for e in by_size if design.shapes[e] == shape] for shape in shapes]
        self.stacks = nn.ModuleList(
            Stack(shape, mix[some], weights[some], padded_stack([factors[e] for e in some]).float())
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
        means = torch.cat([piece for pieces, _ in found for piece in pieces])
        means = means.index_select(0, self.order).transpose(0, 1)
        root = torch.cat([root for _, root in found]).index_select(0, self.order).T
        if absence is not None:
            squared = squared.masked_fill(absence.points, ABSENT)
        variances = (self.priors - root * root).clamp(min=LEAST_VARIANCE)
        nearest, views = squared.amin(2), self.distances.views
        if views != sorted(views):
            nearest = nearest[[views.index(view) for view in range(self.views)]]
        return Latents(means, variances, root, nearest.T)

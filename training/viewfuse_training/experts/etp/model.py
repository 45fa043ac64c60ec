"""A trained multi-view ETP as it is exported, and its rule for combining the views' Dirichlets."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from viewfuse_training.experts.base import Model, Spread
from viewfuse_training.experts.etp.dirichlet import split_variance
from viewfuse_training.experts.etp.distance import Distance
from viewfuse_training.experts.etp.network import Networks, Noise
from viewfuse_training.fusion.faintness import Faintness
from viewfuse_training.fusion.gates import Gates, Opinions
from viewfuse_training.method import Fused

LEAST_GATE = 1e-4


class Dirichlets(NamedTuple):
    """What each view says of B rows, over S draws."""

    log_alpha: Tensor
    """B × V × S × C."""
    distance: Tensor
    """B × V."""

    def opinions(self, temperatures: Tensor, log_prior: Tensor) -> Opinions:
        """The mean log α, centred, with each view's evidence divided by its temperature."""
        evidence = self.log_alpha.mean(2) - log_prior
        scores = (evidence - evidence.mean(2, keepdim=True)) / temperatures[:, None] + log_prior
        return Opinions(scores, self.distance, self.distance * 0 + 1)

    def spread(self) -> Spread:
        """B × V × S × C: each draw's scores, less their mean. And B × V × S: log α₀."""
        scatter = self.log_alpha - self.log_alpha.mean(2, keepdim=True)
        return scatter, self.log_alpha.exp().sum(3).log()


class ViewNetworks(nn.Module):
    """Each view's Dirichlets, from one member of the networks and fixed draws of θ = (w, Z)."""

    def __init__(
        self, networks: Networks, distances: Sequence[Distance], faintness: Faintness, draws: Noise
    ) -> None:
        super().__init__()
        self.networks, self.distances = networks, nn.ModuleList(distances)
        self.faintness = faintness
        for name, numbers in draws._asdict().items():
            self.register_buffer(name, numbers)

    def draws(self) -> Noise:
        return Noise(*map(self.get_buffer, Noise._fields))

    def forward(
        self, features: Sequence[Tensor], barred: Sequence[Tensor | None] | None = None
    ) -> Dirichlets:
        """`barred` holds, for each view, the anchors that a row's distance may not use."""
        encoded = self.networks.encode(features)
        log_alpha = self.networks(encoded, self.draws())
        distances = [
            distance(encoded[view], barred[view] if barred else None)
            for view, distance in enumerate(self.distances)
        ]
        distance = self.faintness(features, torch.stack(distances, dim=1))
        return Dirichlets(log_alpha.permute(2, 0, 1, 3), distance)


class ETP(Model):
    """For each draw, Dir(α₀·m) with m ∝ Π_v α_v^(γ_v / T_v) and α₀ = n^ĝ·Π_v α₀_v^(s_v·g_v).

    γ, the shares s and the distance gates g are those of `Gates`, which also counts the classes'
    frequencies once. T_v is a view's temperature, ĝ the largest gate, and n = Σ g / ĝ the number
    of views that are near their data. When every view is far away, m is uniform and α₀ is about
    1, so the variance is large. The ETP paper has one view, so this rule is not from it.
    """

    temperatures: Tensor

    def __init__(
        self,
        networks: nn.Module,
        temperatures: Tensor,
        gates: Gates,
        count: int,
        caution: float = 1.0,
    ) -> None:
        """`networks` gives `Dirichlets` of `count` draws. `caution` scales the fused logits."""
        super().__init__()
        self.networks, self.gates, self.caution = networks, gates, caution
        self.classes, self.count = gates.classes, count
        self.register_buffer("temperatures", temperatures)

    def read(self, features: Sequence[Tensor]) -> tuple[Opinions, Spread]:
        found = self.networks(features)
        return found.opinions(self.temperatures, self.gates.log_prior), found.spread()

    def combine(
        self, opinions: Opinions, spread: Spread, present: Tensor, *costs: Tensor | None
    ) -> Fused:
        weights = self.gates(opinions, present, *costs)
        scatter = spread[0].reshape(-1, self.gates.views, self.count * self.classes)
        scatter = (weights.exponents / self.temperatures).unsqueeze(1) @ scatter
        logits = weights.logits.unsqueeze(1) + scatter.view(-1, self.count, self.classes)
        near = weights.near.clamp(min=LEAST_GATE)
        best = near.amax(1, keepdim=True)
        views = (near.sum(1, keepdim=True) / best) ** best
        log_strength = ((weights.shares * near).unsqueeze(2) * spread[1]).sum(1)
        strength = (views * log_strength.exp()).unsqueeze(2)
        mean, *parts = split_variance((logits * self.caution).softmax(2), strength)
        summed = torch.stack([part.sum(1) for part in parts], dim=1)
        return weights.fused(opinions, mean, parts[0] + parts[1], summed)


def fixed_draws(networks: Networks) -> Noise:
    """Draws in which every number has exactly mean 0 and variance 1, so that a few go further."""
    centred = (
        noise - noise.mean(1, keepdim=True) for noise in networks.noise(networks.settings.draws)
    )
    return Noise(*(noise / noise.square().mean(1, keepdim=True).sqrt() for noise in centred))

"""Fuse the views' Dirichlets. The ETP paper has one view, so this rule is not from it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from viewfuse_training.etp.dirichlet import split_variance
from viewfuse_training.fusion.disagreement import disagreement
from viewfuse_training.method import Fused

LEAST_GATE = 1e-4


class Opinions(NamedTuple):
    """What each view says of B rows, over S draws."""

    log_alpha: Tensor
    """B × V × S × C."""
    mean: Tensor
    """B × V × C: its mean over the draws."""
    log_strength: Tensor
    """B × V × S: log α₀."""
    distance: Tensor
    """B × V."""

    @classmethod
    def of(cls, log_alpha: Tensor, distance: Tensor) -> "Opinions":
        return cls(log_alpha, log_alpha.mean(2), log_alpha.exp().sum(3).log(), distance)


class Weights(NamedTuple):
    exponents: Tensor
    """B × V: γ."""
    offset: Tensor
    """B × C: (ĝ − Σ γ)·log b, which leaves the classes' shares b counted once."""
    shares: Tensor
    """B × V: γ, scaled to add up to 1."""
    gates: Tensor
    """B × V: near 1 for a view like its training rows, near 0 far away, and 0 where missing."""
    view_logits: Tensor
    disagreement: Tensor


class Fusion(nn.Module):
    """For each draw, Dir(α₀·m) with m ∝ b^ĝ·Π_v (α_v / b)^γ_v, α₀ = n^ĝ·Π_v α₀_v^(s_v·g_v).

    - b holds the shares of the classes. Every view has learnt them, and they count once.
    - g_v is the distance gate: a falling sigmoid of the view's distance. ĝ is the largest.
    - n = Σ g / ĝ counts the views that have a say.
    - γ_v = t_v·w_v·ĝ·n^q, with t_v the view's own inverse temperature, and s_v = γ_v / Σ γ.
    - w_v ∝ r_v·g_v·a_v adds up to 1: r_v is the view's reliability, and a_v a falling sigmoid of
      its disagreement with the others.

    One view near its training rows keeps its own answer, tempered. When every view is far away,
    m is uniform and α₀ is about 1, so the variance is large.
    """

    typical: Tensor
    spread: Tensor
    log_prior: Tensor

    def __init__(self, typical: Tensor, spread: Tensor, log_prior: Tensor) -> None:
        """Gates see a distance as its excess over `typical`, in units of `spread`."""
        super().__init__()
        self.register_buffer("typical", typical)
        self.register_buffer("spread", spread)
        self.register_buffer("log_prior", log_prior)
        # Every parameter is a departure from a default, which a ridge penalty pulls it back to.
        self.sharpness, self.reliability, self.reach, self.steepness = (
            nn.Parameter(torch.zeros(len(typical))) for _ in range(4)
        )
        self.growth, self.tolerance, self.strictness = (
            nn.Parameter(torch.zeros(())) for _ in range(3)
        )

    def weigh(self, mean: Tensor, distance: Tensor, present: Tensor) -> Weights:
        excess = (distance - self.typical) / self.spread
        gates = torch.sigmoid(1.5 * self.steepness.exp() * (3 * self.reach.exp() - excess))
        gates = gates.clamp(min=LEAST_GATE)
        sharpness = self.sharpness.exp()
        evidence = (sharpness * gates).unsqueeze(2) * (mean - self.log_prior)
        view_logits = (evidence + gates.unsqueeze(2) * self.log_prior).log_softmax(2)
        gates = gates * present
        odds = disagreement(evidence.log_softmax(2), present)
        agreement = torch.sigmoid(2 + self.tolerance - 0.5 * self.strictness.exp() * odds)
        say = gates * agreement.clamp(min=LEAST_GATE) * self.reliability.exp()
        weighted = sharpness * say / say.sum(1, keepdim=True)
        best = gates.amax(1, keepdim=True)
        count = gates.sum(1, keepdim=True) / best
        exponents = weighted * best * count ** torch.sigmoid(self.growth)
        shares = weighted / weighted.sum(1, keepdim=True)
        offset = (best - exponents.sum(1, keepdim=True)) * self.log_prior
        return Weights(exponents, offset, shares, gates, view_logits, odds)

    def forward(self, opinions: Opinions, present: Tensor) -> Fused:
        weights = self.weigh(opinions.mean, opinions.distance, present)
        gates, (_, _, draws, classes) = weights.gates, opinions.log_alpha.shape
        pooled = weights.exponents.unsqueeze(1) @ opinions.log_alpha.flatten(2)
        pooled = pooled.view(-1, draws, classes) + weights.offset.unsqueeze(1)
        best = gates.amax(1, keepdim=True)
        count = (gates.sum(1, keepdim=True) / best) ** best
        log_strength = ((weights.shares * gates).unsqueeze(2) * opinions.log_strength).sum(1)
        strength = (count * log_strength.exp()).unsqueeze(2)
        probabilities, *parts = split_variance(pooled.softmax(2), strength)
        evidence = pooled.mean(1) - best * self.log_prior
        return Fused(
            probabilities=probabilities,
            variance=parts[0] + parts[1],
            view_weights=weights.shares,
            view_logits=weights.view_logits,
            distance=opinions.distance,
            disagreement=weights.disagreement,
            support=evidence.amax(1) - evidence.mean(1),
            variance_parts=torch.stack([part.sum(1) for part in parts], dim=1),
        )

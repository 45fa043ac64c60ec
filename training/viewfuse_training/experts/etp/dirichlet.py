"""The Dirichlet output: its loss, and the three-way split of its variance."""

import torch
from torch import Tensor

PRIOR_WEIGHT = 1e-3
PRIOR_ROWS = 16


def evidential_loss(alpha: Tensor, prior: Tensor, labels: Tensor) -> Tensor:
    """ψ(α₀) − ψ(α_y) + 10⁻³·KL(Dir(α) ‖ Dir(prior)), from … × B × C to … × B.

    The KL is slow and weighs little, so the first rows of a shuffled batch stand in for all.
    """
    rows, few = len(labels), min(len(labels), PRIOR_ROWS)
    from_prior = divergence(alpha[..., :few, :], prior[..., :few, :]) * (PRIOR_WEIGHT * rows / few)
    return expected_nll(alpha, labels) + torch.nn.functional.pad(from_prior, (0, rows - few))


def expected_nll(alpha: Tensor, labels: Tensor) -> Tensor:
    """E[−log π_y] = ψ(α₀) − ψ(α_y) under Dir(α). `alpha` is … × B × C, and the result … × B."""
    chosen = alpha.gather(-1, labels.expand(alpha.shape[:-1]).unsqueeze(-1)).squeeze(-1)
    return torch.digamma(alpha.sum(-1)) - torch.digamma(chosen)


def divergence(alpha: Tensor, prior: Tensor) -> Tensor:
    """KL(Dir(α) ‖ Dir(prior)) over the last axis."""
    first, second = (torch.distributions.Dirichlet(a, validate_args=False) for a in (alpha, prior))
    return torch.distributions.kl_divergence(first, second)


def split_variance(means: Tensor, strength: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """p = E[π], and the three parts of p(1 − p), each B × C, by the law of total variance.

    Draw θ of S has π ~ Dir(α₀·m), with `means` m of B × S × C and `strength` α₀ of B × S × 1.

    - reducible = Var_θ m
    - irreducible = E_θ Var[π | θ] = E_θ m(1 − m) / (α₀ + 1)
    - data = E_θ E[π(1 − π) | θ] = E_θ m(1 − m)·α₀ / (α₀ + 1)
    """
    probabilities = means.mean(1)
    apart = means - probabilities.unsqueeze(1)
    within = means * (1 - means)
    irreducible = (within / (strength + 1)).mean(1)
    return probabilities, (apart * apart).mean(1), irreducible, within.mean(1) - irreducible

"""Fit the fusion to held-out opinions, with views dropped, swapped and drowned in noise."""

import math

import torch
from torch import Tensor

from viewfuse_training.etp.fusion import Fusion, Opinions

CASE_NUMBERS = 60_000
"""Rows × views × classes in each kind of damage. It bounds the time that the fit takes."""
ITERATIONS = 25
RIDGE = 0.5
LUCKY_ROWS = 10


def fit_fusion(
    clean: Opinions, noisy: Opinions, present: Tensor, labels: Tensor, log_prior: Tensor
) -> Fusion:
    """Minimise the NLL of the fused answers, plus that of each view alone.

    `noisy` holds the opinions on the same rows with noise added.
    """
    fusion = Fusion(*_distance_scale(clean.distance, present), log_prior)
    rows = torch.randperm(len(labels)).repeat(2)[: max(512, CASE_NUMBERS // clean.mean[0].numel())]
    has, views = present[rows], present.shape[1]
    drowned = torch.rand_like(has) < 0.4
    # A view from another row must leave a majority, or nothing could tell which is right.
    swapped = (torch.rand_like(has).argsort(1) == 0) & (has.sum(1, keepdim=True) > 2)
    donors = torch.where(swapped, rows.roll(1)[:, None], rows[:, None]), torch.arange(views)
    mean, distance = clean.mean[rows], clean.distance[rows]
    cases = [
        (mean, distance, has),
        (mean, distance, _drop_views(has)),
        (clean.mean[donors], clean.distance[donors], present[donors]),
        (
            torch.where(drowned.unsqueeze(2), noisy.mean[rows], mean),
            torch.where(drowned, noisy.distance[rows], distance),
            has,
        ),
    ]
    importance = torch.tensor([0.55, 0.25, 0.05, 0.15]).repeat_interleave(len(rows)) / len(rows)
    mean, distance, has = (torch.cat(column) for column in zip(*cases, strict=True))
    genuine = has * torch.cat([torch.ones_like(swapped).repeat(2, 1), ~swapped, swapped | True])
    # Laplace's rule: N rows with no error among them do not prove a rate below 1/N.
    doubt = 0.5 / (len(labels) + 1)
    truth = torch.nn.functional.one_hot(labels[rows], mean.shape[2]).repeat(len(cases), 1)
    truth = ((1 - doubt) * truth + doubt / mean.shape[2]) * importance.unsqueeze(1)
    optimiser = torch.optim.LBFGS(
        fusion.parameters(), max_iter=ITERATIONS, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimiser.zero_grad()
        weights = fusion.weigh(mean, distance, has)
        fused = ((weights.exponents.unsqueeze(2) * mean).sum(1) + weights.offset).log_softmax(1)
        alone = ((weights.view_logits * truth.unsqueeze(1)).sum(2) * genuine).sum() / views
        ridge = torch.cat([parameter.flatten() for parameter in fusion.parameters()]).square().sum()
        total = RIDGE * ridge / len(labels) - (fused * truth).sum() - 0.3 * alone
        total.backward()
        return total.detach()

    optimiser.step(loss)
    fusion.requires_grad_(False)
    # The same rows chose when to stop, so a handful of them can flatter a view by luck.
    fusion.sharpness.sub_(math.log1p(LUCKY_ROWS / len(labels)))
    return fusion


def add_noise(features: Tensor, present: Tensor) -> Tensor:
    """Gaussian noise of 0.3 to 30 times the features' spread. Tokens get none."""
    if features.dtype == torch.uint8:
        noisy = add_noise(features.flatten(1).float(), present)
        return noisy.round().clamp(0, 255).byte().view(features.shape)
    if not features.is_floating_point():
        return features
    level = torch.empty(len(features), 1).uniform_(math.log(0.3), math.log(30)).exp()
    spread = features[present > 0].var(0, correction=0).mean().sqrt() if present.any() else 0
    return features + level * spread * torch.randn_like(features)


def _distance_scale(distance: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """Each view's median distance, and the way from there to its 95th percentile."""
    seen = distance.masked_fill(present == 0, torch.nan)
    median, high = seen.nanquantile(torch.tensor([0.5, 0.95]), dim=0).nan_to_num(1.0)
    return median, (high - median).clamp(min=0.2)


def _drop_views(present: Tensor) -> Tensor:
    luck = (torch.rand_like(present) + 1e-3) * present
    return ((luck > 0.5) | (luck == luck.amax(1, keepdim=True))).float()

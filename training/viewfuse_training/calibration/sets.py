"""Conformal thresholds for prediction sets, for each class or for all rows together."""

import math

import torch
from torch import Tensor

from viewfuse_training.prepare.groups import once_each
from viewfuse_training.settings import Settings

RIVAL = 0.5
"""A class at least this likely, relative to the top one, is in the set whatever the threshold.
Otherwise an accurate model would give a set of one for a row that it knows nothing about."""
BELOW_TIES = 1 - 1e-3
"""Equal rows have equal ratios. A threshold stays just below them, out of rounding's reach."""


def rows_needed(rate: float) -> int:
    """The fewest rows whose most extreme one is passed by no more than `rate` of new rows."""
    return math.ceil(1 / rate - 1 - 1e-9)


def rows_for_rates(settings: Settings) -> int:
    """The fewest rows that can keep both flags' rates and the coverage."""
    return rows_needed(min(settings.ood_rate, settings.conflict_rate, 1 - settings.coverage))


def set_floors(
    probabilities: Tensor, labels: Tensor, groups: Tensor, coverage: float, coverage_by: str
) -> Tensor:
    """For each class, the least p_c / max p that puts it in the set. 0 always does.

    A class with enough rows takes the lower of its own threshold and the pooled one. Its own rests
    on fewer rows, or on few groups, and has no margin, so alone it would cover too little.
    """
    ratios = probabilities.gather(1, labels[:, None])[:, 0] / probabilities.amax(1)
    rate, needed = _safe_rate(ratios, groups, 1 - coverage), rows_needed(1 - coverage)
    pooled = _threshold(ratios, groups, rate) if once_each(groups).sum() >= needed else 0.0
    floors = torch.full(probabilities.shape[1:], pooled)
    enough = (labels.bincount() >= needed).nonzero()[:, 0].tolist()
    for label in enough if coverage_by == "class" else ():
        own = labels == label
        floors[label] = min(_threshold(ratios[own], groups[own], 1 - coverage), pooled)
    return floors * BELOW_TIES


def distinct_counts(labels: Tensor, groups: Tensor, classes: int) -> list[int]:
    """The rows of each class, with a set of copies as one."""
    return [int(once_each(groups[labels == label]).sum()) for label in range(classes)]


def _threshold(ratios: Tensor, groups: Tensor, rate: float) -> float:
    """The ⌊(n + 1)·rate⌋-th smallest, which a new row falls below with a chance of `rate`.

    A set of copies is one of the n.
    """
    count = int(once_each(groups).sum())
    below = max(math.floor((count + 1) * rate + 1e-9), 1) - 1
    return min(float(ratios.kthvalue(1 + below * len(ratios) // count).values), RIVAL)


def _safe_rate(ratios: Tensor, groups: Tensor, rate: float) -> float:
    """`rate` less one standard error of the share of misses.

    The plain rate would keep the promise only on average over training sets, and the kernels and
    weights were chosen on these same rows. The error is larger where misses cluster in groups.
    """
    excess = (ratios < _threshold(ratios, groups, rate)).float()
    excess -= excess.mean()
    by_group = torch.zeros_like(excess).index_add(0, groups.unique(return_inverse=True)[1], excess)
    clustered = float(by_group.square().sum()) / len(ratios) ** 2
    return rate - math.sqrt(max(clustered, rate * (1 - rate) / int(once_each(groups).sum())))

"""Conformal thresholds for prediction sets, for each class or for all rows together."""

import math

import torch
from torch import Tensor

from viewfuse_training.calibration.policy import design_effect
from viewfuse_training.prepare.groups import once_each
from viewfuse_training.settings import Settings

RIVAL, RIVAL_ROWS = 0.5, 0.01
"""An accurate model needs no second class for its coverage, and would give a set of one for a row
that it knows nothing about. So the 1% of rows whose two likeliest classes are nearest keep both,
unless the second is under half as likely."""
FITTED_ROWS = 0.75
"""The gates were fitted on the same rows, which hides up to this many of a class's misses."""
BELOW_TIES = 1 - 1e-3
"""Equal rows have equal ratios. A threshold stays just below them, out of rounding's reach."""


def rows_needed(rate: float) -> int:
    """The fewest rows whose most extreme one is passed by no more than `rate` of new rows."""
    return math.ceil(1 / rate - 1 - 1e-9)


def rows_for_rates(settings: Settings) -> int:
    """The fewest rows that can keep both flags' rates and the coverage."""
    return rows_needed(min(settings.ood_rate, settings.conflict_rate, 1 - settings.coverage))


def set_floors(
    probabilities: Tensor,
    labels: Tensor,
    groups: Tensor,
    coverage: float,
    coverage_by: str,
    known: Tensor | None = None,
) -> Tensor:
    """For each class, the least p_c / max p that puts it in the set. 0 always does.

    This is split conformal prediction, class by class (Vovk, 2012). A class with too few rows
    takes the threshold of all rows together, or its `known` one if that is lower.
    """
    relative = probabilities / probabilities.amax(1, keepdim=True)
    ratios, rate = relative.gather(1, labels[:, None])[:, 0], 1 - coverage
    needed = rows_needed(rate)
    pooled = _threshold(ratios, groups, rate) if once_each(groups).sum() >= needed else 0.0
    floors = torch.full(probabilities.shape[1:], pooled)
    if known is not None and coverage_by == "class":
        floors = floors.minimum(known)
    counts = distinct_counts(labels, groups, len(floors)) if coverage_by == "class" else []
    for label in (label for label, count in enumerate(counts) if count >= needed):
        floors[label] = _threshold(ratios[labels == label], groups[labels == label], rate)
    seconds = relative.topk(2, dim=1).values[:, 1]
    closest = float(seconds.quantile(1 - RIVAL_ROWS, interpolation="higher"))
    return floors.clamp(max=max(closest, RIVAL)) * BELOW_TIES


def distinct_counts(labels: Tensor, groups: Tensor, classes: int) -> list[int]:
    """The rows of each class, with a set of copies as one."""
    return [int(once_each(groups[labels == label]).sum()) for label in range(classes)]


def _threshold(ratios: Tensor, groups: Tensor, rate: float) -> float:
    """The (n + 1)·rate-th smallest, which a new row falls below with a chance of `rate`.

    `FITTED_ROWS` are taken off that rank, which may lie between two rows. A set of copies is one
    of the n, and rows count for less as far as their misses cluster in groups.
    """
    effect = design_effect(ratios.argsort().argsort() < rate * len(ratios), groups)
    count = min(int(once_each(groups).sum()), round(len(ratios) / effect))
    below = min(max((count + 1) * rate - FITTED_ROWS - 1, 0), count - 1)
    ordered = ratios.sort().values
    low, high = (float(ordered[n * len(ratios) // count]) for n in (int(below), math.ceil(below)))
    return float(low ** (1 - below % 1) * high ** (below % 1))

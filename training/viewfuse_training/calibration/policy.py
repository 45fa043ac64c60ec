"""Turn targets for errors, recalls and costs into a rule for the label and for referring a row.

Each target is kept with a chance of `CONFIDENCE` over the draw of the calibration rows. The bounds
are Clopper and Pearson's, with the rows discounted by the design effect of their groups (Korn and
Graubard, 1998).
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import betaincinv, stdtrit
from torch import Tensor

from viewfuse.batch import Array
from viewfuse.errors import SettingsError
from viewfuse.schema.record import Label
from viewfuse.schema.spelling import match_spellings
from viewfuse_training.settings import Settings

CONFIDENCE = 0.9
NEVER = 2.0
"""A least probability that no label reaches."""
STEPS = 50
"""Thresholds are tested at this many shares of the rows. Closer ones would stop at chance runs."""
ERROR_INFLATION = 1.5
"""The tests begin where they would pass best, were errors this much commoner than predicted."""
MOST_ROUNDS = 20
LARGEST_BOOST = 1e6
"""Where recalls need more than this, each is raising the other without end."""
_MARGIN = 1 + 1e-4
"""Carries a threshold past the row that set it, by more than float32 rounds."""


class DecisionTargets(NamedTuple):
    costs: Tensor | None
    """C: the cost of missing each class, or None if the label is always the likeliest class."""
    min_recall: dict[int, float]
    max_error: float | None

    @classmethod
    def of(cls, settings: Settings, classes: Sequence[Label], counts: Tensor) -> "DecisionTargets":
        """`counts` are the training rows of each class: the prior that "balanced" undoes."""
        recalls = by_position("min_recall", settings.min_recall or {}, classes)
        if settings.costs == "balanced":
            costs = counts.sum() / counts.clamp(min=1)
        else:
            given = by_position("costs", settings.costs or {}, classes)
            costs = torch.tensor([given.get(index, 1.0) for index in range(len(classes))])
        return cls(costs if recalls or settings.costs else None, recalls, settings.max_error)


class Decision(NamedTuple):
    """The rule for one pattern of views, and what it achieves."""

    class_weights: Tensor
    least_chance: Tensor
    recalls: dict[int, float]
    """For each class with a target: that, or the most that can be promised."""
    answered: float
    """The share of the calibration rows that are not referred."""
    best_error: float
    """`max_error`, or else the lowest one that the rows could back."""


def decide(
    probabilities: Tensor, labels: Tensor, groups: Tensor, flagged: Tensor, targets: DecisionTargets
) -> Decision:
    """From held-out answers. The rows `flagged` as OOD are referred in any case."""
    weights, recalls = torch.ones(probabilities.shape[1]), dict[int, float]()
    if targets.costs is not None:
        weights, sure = class_weights(
            probabilities, labels, groups, targets.costs, targets.min_recall
        )
        recalls = {
            c: w if sure[c] >= w else math.floor(1000 * sure[c]) / 1000
            for c, w in targets.min_recall.items()
        }
    if targets.max_error is None:
        return Decision(weights, torch.zeros(()), recalls, 1.0, 0.0)
    chosen = (probabilities * weights).argmax(1)
    chances = probabilities.gather(1, chosen[:, None])[~flagged, 0]
    least, best = referral(
        chances, (chosen != labels)[~flagged], groups[~flagged], targets.max_error
    )
    answered = float((chances >= least).sum() / len(labels))
    return Decision(weights, torch.tensor(least), recalls, answered, best)


def by_position(key: str, table: Mapping[str, float], classes: Sequence[Label]) -> dict[int, float]:
    """A class may be spelled as a label in a file may: `true` names the class `True`."""
    names = [str(label) for label in classes]
    positions = match_spellings(list(table), names)
    for name, position in zip(table, positions, strict=True):
        if position < 0:
            known = ", ".join(names[:20]) + (", …" if len(names) > 20 else "")
            raise SettingsError(f"{key}: there is no class {name!r}; the classes are {known}")
    if len(set(positions)) < len(positions):
        raise SettingsError(f"{key}: a class is named twice among {', '.join(table)}")
    return dict(zip(positions, table.values(), strict=True))


def upper_bound(misses: Array | float, rows: Array | float, effect: float = 1.0) -> Array:
    """The rate that the true one is below, with a chance of `CONFIDENCE`."""
    misses, rows = np.divide(misses, effect), np.divide(rows, effect)
    return np.where(
        misses < rows, betaincinv(misses + 1, np.maximum(rows - misses, 1e-9), CONFIDENCE), 1
    )


def design_effect(missed: Tensor, groups: Tensor) -> float:
    """How many rows are worth one independent row, since misses cluster in groups.

    A few misses cannot show how far they cluster. So the estimate counts one more miss, which
    takes its whole group with it. With no miss at all, each group is then worth one row.
    """
    _, group, sizes = groups.unique(return_inverse=True, return_counts=True)
    rows, count = len(groups), len(sizes)
    if count in (1, rows):
        return rows / count if rows else 1.0
    excess = missed.double() - missed.double().mean()
    between = float(group.bincount(excess).square().sum())
    # A spread that is measured on few groups is itself unsure, as Student's t allows for.
    student = (stdtrit(count - 1, CONFIDENCE) / stdtrit(rows - 1, CONFIDENCE)) ** 2
    between *= student * count / (count - 1)
    effect = (between + sizes.square().sum() / rows) / (excess.square().sum() + 1)
    return float(effect.clamp(1, sizes.max()))


def class_weights(
    probabilities: Tensor,
    labels: Tensor,
    groups: Tensor,
    costs: Tensor,
    wanted_recalls: Mapping[int, float],
) -> tuple[Tensor, dict[int, float]]:
    """Weights for label = argmax(weight·p), and the recall that each wanted class is sure of.

    They start at the costs. A class that falls short is boosted just enough. If the classes then
    take rows from one another without end, every target is eased alike until they can all be met.
    """
    own = {c: labels == c for c in wanted_recalls}
    bounds, allowed = {}, {}
    for c, rows in own.items():
        count = int(rows.sum())
        # Misses are judged at the target rate, as that is where the threshold will lie.
        order = probabilities[rows, c].argsort().argsort()
        effect = design_effect(order < math.ceil((1 - wanted_recalls[c]) * count), groups[rows])
        bounds[c] = upper_bound(np.arange(count + 1), count, effect)
        allowed[c] = max(int((bounds[c] <= 1 - wanted_recalls[c]).sum()) - 1, 0)
    log_p = probabilities.double().clamp(min=1e-30).log()
    while (weights := _boosted(log_p, own, costs.double().log(), allowed)) is None:
        allowed = {c: allowed[c] + max(len(bounds[c]) // STEPS, 1) for c in own}
    recalls = {c: 1 - float(bounds[c][min(allowed[c], len(bounds[c]) - 1)]) for c in own}
    return (weights.exp() / costs.max()).float(), recalls


def _boosted(
    log_p: Tensor, own: Mapping[int, Tensor], start: Tensor, allowed: Mapping[int, int]
) -> Tensor | None:
    weights = start.clone()
    for _ in range(MOST_ROUNDS):
        before = weights.clone()
        for c, rows in own.items():
            scores = log_p[rows] + weights
            lags = (scores.amax(1) - scores[:, c]).sort(descending=True).values
            if allowed[c] < len(lags) and lags[allowed[c]] > 0:
                weights[c] += lags[allowed[c]] + math.log(_MARGIN)
        if (weights - start).max() > math.log(LARGEST_BOOST):
            return None
        if torch.equal(weights, before):
            return weights
    return None


def referral(
    chances: Tensor, wrong: Tensor, groups: Tensor, max_error: float
) -> tuple[float, float]:
    """The lowest threshold on the label's probability that keeps `max_error`, and the best error.

    Thresholds are tested in a fixed sequence, from strict to lax, up to the first that fails
    (Angelopoulos et al., "Learn then Test", 2021). The first is chosen without the labels.
    """
    if not len(chances):
        return NEVER, 1.0
    ordered, order = chances.double().sort(descending=True)
    wanted = torch.linspace(0, len(ordered), STEPS + 1)[1:].ceil().long()
    # Rows with equal probabilities can only be answered together.
    sizes = torch.searchsorted(-ordered, -ordered[wanted - 1], right=True).unique()
    counts, effect = sizes.numpy(), design_effect(wrong, groups)
    bounds = upper_bound(wrong[order].cumsum(0)[sizes - 1].numpy(), counts, effect)
    predicted = ERROR_INFLATION * (1 - ordered).cumsum(0)[sizes - 1].numpy()
    first = int(upper_bound(predicted, counts, effect).argmin())
    passed = int(np.cumprod(bounds[first:] <= max_error).sum())
    if not passed:
        return NEVER, math.ceil(1000 * bounds[first]) / 1000
    rows = int(counts[first + passed - 1])
    # Halfway to the next row, so that rounding cannot split rows that are equal.
    return float(ordered[rows - 1 : rows + 1].mean()) if rows < len(ordered) else 0.0, max_error

"""Fit the head's thresholds on held-out answers, for every pattern of present views."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from viewfuse.artifact.manifest import Label
from viewfuse_training.calibration.head import Head, Thresholds
from viewfuse_training.calibration.patterns import Patterns
from viewfuse_training.calibration.promises import report_promises
from viewfuse_training.calibration.sets import rows_needed, set_floors
from viewfuse_training.calibration.signals import Measures, Signals
from viewfuse_training.calibration.tails import fit_tail
from viewfuse_training.method import HeldOut
from viewfuse_training.progress import Progress
from viewfuse_training.settings import Settings

PRIOR_ROWS = 10
"""A class's level is drawn towards that of all rows, as if by this many average rows."""
LEAST_CONFLICT_ODDS = 3.0
"""A view is named only on real evidence, even where ordinary rows never show any."""


class Sample(NamedTuple):
    """N labelled rows that the model has not learnt."""

    measure: Callable[[Tensor], Measures]
    """From an N × V float mask to the measures with only those views."""
    present: Tensor
    labels: Tensor
    groups: Tensor
    view_weights: Tensor
    """V: the views' mean weights."""


@torch.no_grad()
def calibrate(
    held_out: HeldOut, classes: Sequence[Label], settings: Settings, progress: Progress
) -> tuple[Signals, Head]:
    """The last two stages of a new model's graph."""
    signals, answer = Signals(held_out), held_out.answer
    weights = answer(held_out.present).view_weights.mean(0)
    sample = Sample(lambda mask: signals(answer(mask), mask), *held_out[1:], weights)
    return signals, fit_head(sample, classes, settings, progress)


@torch.no_grad()
def fit_head(
    sample: Sample, classes: Sequence[Label], settings: Settings, progress: Progress
) -> Head:
    present, labels, groups = sample.present, sample.labels, sample.groups
    whole = sample.measure(present)
    views = [
        _fit_signal(whole.signals[has, 2 + view], whole.probabilities[has], settings.ood_rate)
        for view, has in enumerate(present.T > 0)
    ]
    patterns = Patterns(sample.view_weights)
    needed = rows_needed(min(settings.ood_rate, settings.conflict_rate, 1 - settings.coverage))
    generator = torch.Generator().manual_seed(settings.seed)
    usual = torch.zeros(patterns.count, len(classes), 2 + len(views))
    usual[:, :, 2:] = torch.stack([levels for levels, _ in views], dim=1)
    tables, thin = [], 0
    for pattern in progress.track(range(1, patterns.count), "calibrating"):
        masks = patterns.masks(pattern, present, generator)
        rows = masks @ patterns.code == pattern
        if rows.sum() < needed and not rows.all():
            # Too few rows have these views together. Rows with some of them stand in.
            thin += 1
            rows = masks.any(1) if masks.any() else present.any(1)
        masks = torch.where(masks.any(1, keepdim=True), masks, present)
        found = Measures(*(values[rows] for values in sample.measure(masks)))
        several = found.given.sum(1) > 1
        usual[pattern, :, 0], excess = class_levels(found.signals[:, 0], found.probabilities)
        # A row's trusted views are among its present ones, so their pattern has been fitted.
        sound = (found.trusted @ patterns.code).long().clamp(max=pattern)
        excess += (found.probabilities * (usual[pattern, :, 0] - usual[sound, :, 0])).sum(1)
        conflict = fit_tail(found.signals[several, 1], settings.conflict_rate)
        if patterns.masks(pattern, torch.ones_like(present[:1]), generator).sum() < 2:
            conflict[1:] = 0
        tails = [fit_tail(excess, settings.ood_rate), conflict, *(tail for _, tail in views)]
        by_class = settings.coverage_by == "class"
        floors = set_floors(
            found.probabilities, labels[rows], groups[rows], settings.coverage, by_class
        )
        limits = _conflict_limits(found, several, settings.conflict_rate)
        tables.append(Thresholds(*torch.stack(tails, dim=1), usual[pattern], limits, floors))
    report_promises(whole.probabilities, labels, groups, classes, thin, settings, progress)
    scores = -math.log10(settings.ood_rate), -math.log10(settings.conflict_rate)
    # Pattern 0, with no view at all, is refused before the graph runs.
    return Head(patterns.code, tables[:1] + tables, scores)


def class_levels(signal: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """Each class's mean `signal`, and each row's signal less the level that it should have.

    Without this the flag would fall on rare and hard classes, and miss strange rows that resemble
    an easy one. Rows count to the classes by their probabilities, and none to its own level.
    """
    mean = signal.mean().nan_to_num()
    excess = probabilities * (signal - mean)[:, None]
    sums, counts = excess.sum(0), probabilities.sum(0) + PRIOR_ROWS
    without = (sums - excess) / (counts - probabilities)
    return mean + sums / counts, signal - mean - (probabilities * without).sum(1)


def _fit_signal(signal: Tensor, probabilities: Tensor, rate: float) -> tuple[Tensor, Tensor]:
    return torch.zeros(probabilities.shape[1]), fit_tail(signal, rate)


def _conflict_limits(found: Measures, several: Tensor, rate: float) -> Tensor:
    """For each view, the odds of conflict that `rate` of ordinary rows pass."""
    odds = found.conflict_odds.masked_fill((found.given == 0) | ~several[:, None], torch.nan)
    limits = odds.nanquantile(1 - rate, dim=0, interpolation="higher")
    return limits.nan_to_num().clamp(min=LEAST_CONFLICT_ODDS)

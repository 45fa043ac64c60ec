"""Fit the head's thresholds on held-out answers, for every pattern of present views."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from viewfuse.artifact.manifest import Calibration
from viewfuse.progress import Progress
from viewfuse.schema.record import Label
from viewfuse_training.calibration.head import Head, Thresholds
from viewfuse_training.calibration.patterns import Patterns
from viewfuse_training.calibration.policy import NEVER, DecisionTargets, decide
from viewfuse_training.calibration.promises import report_decisions, report_rates
from viewfuse_training.calibration.sets import BELOW_TIES, rows_for_rates, set_floors
from viewfuse_training.calibration.signals import NAMING_ODDS, Measures, Signals
from viewfuse_training.calibration.tails import fit_tail, tail_score
from viewfuse_training.method import HeldOut
from viewfuse_training.prepare.groups import once_each
from viewfuse_training.settings import Settings

PRIOR_ROWS = 10
"""A class's level is drawn towards that of all rows, as if by this many average rows."""
USUAL = torch.special.ndtri(torch.arange(1, 200) / 200)
"""Standardised distances as they roughly are in training. They stand in for a scarce view's."""


class CalibrationRows(NamedTuple):
    """N labelled rows that the model has not learnt."""

    measure: Callable[[Tensor], Measures]
    """From an N × V float mask to the measures with only those views."""
    present: Tensor
    labels: Tensor
    groups: Tensor
    view_weights: Tensor
    """V: the views' mean weights."""
    class_counts: Tensor
    """C: how common each class was in training, which may differ from these rows."""
    floors: Tensor | None = None
    """Patterns × C: those that training rows gave, for a class with too few rows here."""


@torch.no_grad()
def calibrate(
    held_out: HeldOut, classes: Sequence[Label], settings: Settings, progress: Progress
) -> tuple[Signals, Head]:
    """The last two stages of a new model's graph."""
    signals, answer = Signals(held_out), held_out.answer
    weights = answer(held_out.present).view_weights.mean(0)
    counts = held_out.labels.bincount(minlength=len(classes))
    sample = CalibrationRows(
        lambda mask: signals(answer(mask), mask), *held_out[1:], weights, counts
    )
    return signals, fit_head(sample, classes, settings, progress)


@torch.no_grad()
def fit_head(
    sample: CalibrationRows, classes: Sequence[Label], settings: Settings, progress: Progress
) -> Head:
    patterns = Patterns(sample.view_weights)
    targets = DecisionTargets.of(settings, classes, sample.class_counts)
    whole = sample.measure(sample.present)
    # Copies share their signals. Counted one by one, a few odd sets of them would fill a tail.
    once = once_each(sample.groups)
    needed, view_tails = rows_for_rates(settings), []
    for has, distances in zip(sample.present.T > 0, whole.signals.T[2:], strict=True):
        own = distances[has & once]
        scarce = len(own) < needed <= once.sum()
        view_tails.append(fit_tail(torch.cat([own, USUAL]) if scarce else own, settings.ood_rate))
    generator = torch.Generator().manual_seed(settings.seed)
    usual = torch.zeros(patterns.count, len(classes), whole.signals.shape[1])
    usual[0, :, 0] = class_levels(whole.signals[:, 0], whole.probabilities)[0]
    tables, decisions, thin = [], [], 0
    for pattern in progress.track(range(1, patterns.count), "calibrating"):
        masks = patterns.masks(pattern, sample.present, generator)
        rows = masks @ patterns.code == pattern
        if rows.sum() < needed and not rows.all():
            # Too few rows have these views together. Rows with some of them stand in.
            thin += 1
            rows = masks.any(1) if masks.any() else sample.present.any(1)
        masks = torch.where(masks.any(1, keepdim=True), masks, sample.present)
        found = sample.measure(masks).take(rows)
        chances, labels, groups = found.probabilities, sample.labels[rows], sample.groups[rows]
        distinct = once_each(groups)

        usual[pattern, :, 0], excess = class_levels(found.signals[:, 0], chances)
        # A row's trusted views are among its present ones, so their pattern has been fitted.
        sound = (found.trusted @ patterns.code).long().clamp(max=pattern)
        excess += (chances * (usual[pattern, :, 0] - usual[sound, :, 0])).sum(1)
        ood = fit_tail(excess[distinct], settings.ood_rate)
        alone = patterns.masks(pattern, torch.ones_like(masks[:1]), generator).sum() < 2
        conflict, limits = _conflict_thresholds(found.take(distinct), bool(alone), settings)
        known = None if sample.floors is None else sample.floors[pattern]
        floors = set_floors(chances, labels, groups, settings.coverage, settings.coverage_by, known)
        flagged = tail_score(excess, *ood) > -math.log10(settings.ood_rate)
        decisions.append(decide(chances, labels, groups, flagged, targets))
        starts, slopes, rises = torch.stack([ood, conflict, *view_tails], dim=1)
        rule = decisions[-1].class_weights, decisions[-1].least_chance
        tables.append(Thresholds(starts, slopes, rises, usual[pattern], limits, floors, *rule))

    report_rates(whole.probabilities, *sample[2:4], classes, thin, settings, progress)
    report_decisions(decisions, targets, sample.present, classes, progress)
    promises = Calibration(
        rows=len(sample.labels),
        min_recall={str(classes[c]): share for c, share in decisions[-1].recalls.items()},
        **settings.model_dump(include=set(Calibration.model_fields) - {"min_recall"}),
    )
    # A row with no view is refused before the graph runs, but it may have no trusted one. It is
    # then compared with whole rows, its set holds every class, and it is referred.
    untrusted = tables[-1]._replace(
        usual=usual[0], floors=torch.zeros(len(classes)), least_chance=torch.tensor(NEVER)
    )
    return Head(patterns.code, [untrusted, *tables], promises, targets.costs is not None)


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


def _conflict_thresholds(found: Measures, alone: bool, settings: Settings) -> tuple[Tensor, Tensor]:
    """The tail of the row's conflict, and each view's odds above which it is named."""
    several, rate = found.given.sum(1) > 1, settings.conflict_rate
    tail = fit_tail(found.signals[several, 1], rate)
    if alone:
        tail[1:] = 0
    odds = found.conflict_odds.masked_fill((found.given == 0) | ~several[:, None], torch.nan)
    limits = odds.nanquantile(1 - rate, dim=0, interpolation="higher")
    return tail, (limits.nan_to_num() / BELOW_TIES).clamp(min=NAMING_ODDS)

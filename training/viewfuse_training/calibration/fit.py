"""Fit the head's thresholds on held-out answers, for every pattern of present views."""

import math

import torch
from torch import Tensor

from viewfuse_training.calibration.head import Head, Signals
from viewfuse_training.calibration.patterns import Patterns
from viewfuse_training.calibration.tails import fit_tail
from viewfuse_training.fusion.robust import centre_and_gain
from viewfuse_training.method import Fused, HeldOut
from viewfuse_training.progress import Progress
from viewfuse_training.settings import Settings

RIVAL = 0.5
"""A class at least this likely, relative to the top one, is in the set whatever the threshold.
Otherwise an accurate model would give a set of one for a row that it knows nothing about."""
SUPPORT_WEIGHT = 1.5
"""Against the distance. Chosen on training rows of the public sets, with classes left out."""
PRIOR_ROWS = 10
"""A class's offset is drawn towards 0, as if by this many average rows."""


@torch.no_grad()
def calibrate(held_out: HeldOut, settings: Settings, progress: Progress) -> Head:
    present = held_out.present
    whole = held_out.answer(present)
    support_gain = SUPPORT_WEIGHT / max(float(whole.support.std(correction=0)), 1e-3)
    signals = Signals(*centre_and_gain(whole.distance, present), support_gain)
    own = signals(whole, present)[:, 2:]
    view_tails = [
        fit_tail(values[has > 0], settings.ood_rate)
        for values, has in zip(own.T, present.T, strict=True)
    ]
    patterns = Patterns(whole.view_weights.mean(0))
    needed = _rows_needed(settings)
    generator = torch.Generator().manual_seed(settings.seed)
    tails, floors, offsets, thin = [], [], [], 0
    for group in progress.track(range(1, patterns.count), "calibrating"):
        masks = patterns.masks(group, present, generator)
        rows = masks @ patterns.code == group
        if rows.sum() < needed and not rows.all():
            # Too few rows have these views together. Rows with some of them stand in.
            thin += 1
            rows = masks.any(1) if masks.any() else present.any(1)
        masks = torch.where(masks.any(1, keepdim=True), masks, present)
        fused = held_out.answer(masks)
        values = signals(fused, masks)
        conflict = fit_tail(values[rows & (masks.sum(1) > 1), 1], settings.conflict_rate)
        if patterns.masks(group, torch.ones_like(present[:1]), generator).sum() < 2:
            conflict[1:] = 0
        by_class, centred = class_offsets(values[rows, 0], fused.probabilities[rows])
        offsets.append(by_class)
        ood = fit_tail(centred, settings.ood_rate)
        tails.append(torch.stack([ood, conflict, *view_tails], dim=1))
        floors.append(_set_floor(fused, held_out.labels, rows, settings.coverage))
    _warn(len(present), needed, thin, held_out.labels, progress)
    limits = -math.log10(settings.ood_rate), -math.log10(settings.conflict_rate)
    # Group 0, with no view at all, is refused before the graph runs.
    tables = torch.stack(tails[:1] + tails), torch.tensor([0.0, *floors])
    return Head(signals, patterns.code, *tables, torch.stack(offsets[:1] + offsets), limits)


def class_offsets(signal: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """Each class's mean excess of `signal`, and each row's signal less the excess it should have.

    Without this the flag would fall on rare and hard classes, and miss strange rows that resemble
    an easy one. Rows count to the classes by their probabilities, and none to its own offset.
    """
    excess = probabilities * (signal - signal.mean())[:, None]
    sums, counts = excess.sum(0), probabilities.sum(0) + PRIOR_ROWS
    without = (sums - excess) / (counts - probabilities)
    return sums / counts, signal - (probabilities * without).sum(1)


def _set_floor(fused: Fused, labels: Tensor, rows: Tensor, coverage: float) -> float:
    """The conformal threshold on p_y / max p; 0, which keeps every class, if rows are too few.

    The plain rank would keep the promise only on average over training sets, and the kernels and
    weights were chosen on these same rows. So it is lowered by one standard error.
    """
    probabilities = fused.probabilities[rows]
    ratios = probabilities.gather(1, labels[rows, None])[:, 0] / probabilities.amax(1)
    misses = (len(ratios) + 1) * (1 - coverage) + 1e-9
    rank = max(math.floor(misses - math.sqrt(misses * coverage)), int(misses >= 1))
    return min(float(ratios.kthvalue(rank).values), RIVAL) if rank else 0.0


def _rows_needed(settings: Settings) -> int:
    rarest = min(settings.ood_rate, settings.conflict_rate, 1 - settings.coverage)
    return math.ceil(1 / rarest - 1 - 1e-9)


def _warn(rows: int, needed: int, thin: int, labels: Tensor, progress: Progress) -> None:
    if rows < needed:
        progress.warn(
            f"{rows} calibration rows are too few to keep the rates asked for, which need "
            f"{needed}: flags fire at a guessed threshold, and sets may hold every class"
        )
    elif rows < 5 * needed:
        progress.warn(
            f"with only {rows} calibration rows the rates of the flags and the coverage of the "
            f"sets are rough: {5 * needed} rows or more steady them"
        )
    elif thin:
        progress.warn(
            f"{thin} combinations of views occur together in fewer than {needed} training rows: "
            "flags and sets for requests with those views are approximate"
        )
    counts = labels.bincount()
    if scarce := int(((counts > 0) & (counts < 3)).sum()):
        progress.warn(
            f"{scarce} of the classes have fewer than 3 calibration rows: coverage holds over all "
            "rows, and not for those classes"
        )

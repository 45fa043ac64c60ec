"""Held-out rows that are clean, incomplete, noisy or mixed up: what the gates are fitted on.

Stuck, frozen and mis-scaled sensors are left out on purpose, so that `evaluate` tests them fairly.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from viewfuse_training.fusion.gates import Opinions
from viewfuse_training.job import Rows

Ask = Callable[[list[Tensor], Tensor], Opinions]
"""From features, and the position of the held-out row that each derives from, to the opinions of
experts that never saw that row's fold."""

MISSING_WEIGHT, NOISE_WEIGHT, SWAP_WEIGHT = 0.3, 0.3, 0.15
"""Against 1 for the clean rows, which matter most."""
NOISY_SHARE = 0.3
"""Of the views. One is noisy in any case."""
NOISE_DECADES = (-2.0, 0.3)
"""The noise's deviation is from a hundredth of a feature's range to twice the range."""
FEWEST_ROWS, MOST_REPEATS = 500, 3
"""A trial has at least this many rows, unless that would use each row more often than this."""
MOST_FEATURE_CELLS = 2**23
"""Rows × features of a trial, which bounds the memory that wide views take."""


class Trial(NamedTuple):
    """Held-out opinions on rows in one condition."""

    opinions: Opinions
    present: Tensor
    labels: Tensor
    view_labels: Tensor
    """B × V: the class that each view really shows."""
    weight: float
    kept: Tensor


def make_trials(
    rows: Rows, folds: Tensor, clean: Opinions, kept: Tensor, ask: Ask, seed: int, cells: int
) -> list[Trial]:
    """Each kind of damage gets about `cells` rows × experts × classes, which bounds the cost."""
    count, views = rows.present.shape
    width = sum(features[0].numel() for features in rows.features)
    affordable = min(cells // clean.scores[0].numel(), MOST_FEATURE_CELLS // width)
    size = min(max(affordable, FEWEST_ROWS), MOST_REPEATS * count)
    picks = torch.arange(size, device=folds.device) % count
    present, labels = rows.present[picks], rows.labels[picks]
    random = _ViewRandom(seed, (clean.distance * rows.present).sum(0).argsort(), present)
    own = rows.labels[:, None].expand(-1, views)
    trials = [Trial(clean, rows.present, rows.labels, own, 1.0, kept)]

    some, kept = random.some_views(0.5), kept[picks]
    fewer = Opinions(*(values[picks] for values in clean))
    trials.append(Trial(fewer, some.float(), labels, own[picks], MISSING_WEIGHT, kept))

    low, high = NOISE_DECADES
    hit = random.some_views(NOISY_SHARE)
    levels = 10 ** (low + (high - low) * random.per_view()) * hit
    noisy = [features[picks] for features in rows.features]
    for view in random.order.tolist():
        seen = rows.features[view][rows.present[:, view] > 0]
        noisy[view] = add_noise(noisy[view], seen, levels[:, view], random.generator)
    trials.append(Trial(ask(noisy, picks), present, labels, own[picks], NOISE_WEIGHT, kept))

    if views > 1:
        donors = _donors(folds, picks, random.generator)
        swap = random.some_views(0) & (rows.present[donors] > 0)
        swap &= ((rows.labels[donors] != labels) & (present.sum(1) > 1))[:, None]
        sources = torch.where(swap, donors[:, None], picks[:, None])
        mixed = ask([f[sources[:, view]] for view, f in enumerate(rows.features)], picks)
        trials.append(Trial(mixed, present, labels, rows.labels[sources], SWAP_WEIGHT, kept))
    return trials


def add_noise(features: Tensor, seen: Tensor, levels: Tensor, generator: torch.Generator) -> Tensor:
    """Gaussian noise of `levels`, one a row, times each feature's range. Token ids get none."""
    pixels = features.dtype == torch.uint8
    if not len(seen) or not (pixels or features.is_floating_point()):
        return features
    spread = (seen.amax(0) - seen.amin(0)) * levels.view(-1, *[1] * (features.dim() - 1))
    noisy = features + spread * torch.randn(features.shape, generator=generator).to(spread)
    return noisy.round().clamp(0, 255).byte() if pixels else noisy


def _donors(folds: Tensor, picks: Tensor, generator: torch.Generator) -> Tensor:
    """For each pick, a random row of its own fold: one set of experts has then seen neither."""
    ordered, order = folds.sort(stable=True)
    first, end = (torch.searchsorted(ordered, folds[picks], right=end) for end in (False, True))
    steps = torch.randint(1 << 30, picks.shape, generator=generator).to(picks)
    return order[first + steps % (end - first)]


class _ViewRandom:
    """Random numbers dealt to the views by content, so that their order does not matter."""

    def __init__(self, seed: int, order: Tensor, present: Tensor) -> None:
        self.generator = torch.Generator().manual_seed(seed)
        self.order, self._present = order, present

    def per_view(self) -> Tensor:
        """Uniform on (0, 1) for a present view, and 0 for a missing one."""
        draws = torch.rand(self._present.shape, generator=self.generator)
        return draws.to(self._present.device)[:, self.order.argsort()] * self._present

    def some_views(self, share: float) -> Tensor:
        """A mask of about that share of each row's present views, and of at least one."""
        draws = self.per_view()
        return (draws > 1 - share) | (draws == draws.amax(1, keepdim=True))

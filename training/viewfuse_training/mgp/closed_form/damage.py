"""Held-out opinions on training rows that are clean, incomplete, noisy or mixed up."""

import torch
from torch import Tensor

from viewfuse_training.fusion.gates import Opinions, Trial
from viewfuse_training.job import Rows
from viewfuse_training.mgp.closed_form.solve import Solution


def make_trials(
    solution: Solution, sample: Rows, rows: Tensor, clean: Opinions, seed: int, cells: int
) -> list[Trial]:
    """Trials from `rows` of the sample, whose clean opinions are given.

    Each kind of damage gets about `cells` rows × experts × classes, which bounds the cost.
    """
    _, experts, classes = clean.scores.shape
    count = min(max(cells // (experts * classes), 500), 3 * len(rows))
    picks = torch.arange(count, device=rows.device) % len(rows)
    chosen = sample.take(rows[picks])
    present, labels = chosen.present, chosen.labels
    views = present.shape[1]
    dice = _Dice(seed, clean, present)
    sources = rows[picks, None].expand(-1, views)

    def trial(features: list[Tensor], sources: Tensor, weight: float) -> Trial:
        opinions = solution.panel.opinions(solution.left_out(features, sources), present)
        return Trial(opinions, labels, weight, sample.labels[sources])

    whole = sample.labels[rows]
    trials = [Trial(clean, whole, 1.0, whole[:, None].expand(-1, views))]

    draws = dice.per_view()
    kept = ((draws > 0.5) | (draws == draws.amax(1, keepdim=True))) * present
    fewer = Opinions(*(values[picks] for values in clean))._replace(present=kept)
    trials.append(Trial(fewer, labels, 0.3, sample.labels[sources]))

    draws = dice.per_view()
    hit = (draws < 0.3) | (draws == draws.amax(1, keepdim=True))
    levels = 10 ** (2.3 * dice.per_view() - 2) * hit
    noisy = list(chosen.features)
    for view in dice.order.tolist():
        seen = sample.features[view][sample.present[:, view] > 0]
        spread = (seen.amax(0) - seen.amin(0)) * levels[:, view, None]
        noisy[view] = noisy[view] + spread * dice.normal(noisy[view].shape)
    trials.append(trial(noisy, sources, 0.3))

    if views > 1:
        draws, donors = dice.per_view(), rows[dice.integers(len(rows))]
        swap = (draws == draws.amax(1, keepdim=True)) & (sample.present[donors] > 0)
        swap &= ((sample.labels[donors] != labels) & (present.sum(1) > 1))[:, None]
        mixed = torch.where(swap, donors[:, None], sources)
        trials.append(trial([f[mixed[:, v]] for v, f in enumerate(sample.features)], mixed, 0.15))
    return trials


class _Dice:
    """Random numbers dealt to the views by content, so that their order does not matter."""

    def __init__(self, seed: int, clean: Opinions, present: Tensor) -> None:
        self._generator, self._present = torch.Generator().manual_seed(seed), present
        self.order = (clean.distance * clean.present).sum(0).argsort()

    def per_view(self) -> Tensor:
        """Uniform on (0, 1) for a present view, and 0 for a missing one."""
        draws = torch.rand(self._present.shape, generator=self._generator)
        return draws.to(self._present.device)[:, self.order.argsort()] * self._present

    def normal(self, shape: torch.Size) -> Tensor:
        return torch.randn(shape, generator=self._generator).to(self._present.device)

    def integers(self, below: int) -> Tensor:
        draws = torch.randint(below, (len(self._present),), generator=self._generator)
        return draws.to(self._present.device)

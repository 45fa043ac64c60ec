"""From a method's answer to the numbers that flags and sets are thresholds on."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from viewfuse_training.fusion.standardise import centre_and_gain
from viewfuse_training.method import Fused, HeldOut

SUPPORT_WEIGHT = 1.5
"""Against the distance. Chosen on training rows of the public sets, with classes left out."""
CLOSED_GATE = 0.1
"""A view whose distance gate is below this is set aside."""
NAMING_ODDS, SET_ASIDE_ODDS = 1.5, 3.0
"""A view that knows nothing has odds of conflict of 1. It is named only on evidence, even where
ordinary rows never show any. To set it aside spares the row's `ood`, so that takes more."""
LONE_DISSENT = 10.0
"""A view is set aside if its odds of conflict are this many times those of all the others, which
then agree. In a row of a new class they seldom do."""
SPILLOVER = 0.3
"""A broken view also spoils the "rest" that each healthy one is compared with. So this share of
the others' odds is taken off a view's own before it is named."""
LEAST_SPREAD = 0.1
"""Of the support, in logits. Where rows differ by less, scaling up would only show rounding."""
LEAST_ODDS = 1e-20


class Measures(NamedTuple):
    """All that the head knows of B rows. The fields are the names of these tensors in a graph."""

    probabilities: Tensor
    signals: Tensor
    """B × (2 + V), rising with strangeness: OOD, conflict, and each view's own."""
    conflict_odds: Tensor
    """B × V: each view's odds of conflict, less `SPILLOVER` for the others'."""
    favourites: Tensor
    """B × V: the position of the class that each view alone favours."""
    given: Tensor
    """B × V floats: the views that are present."""
    trusted: Tensor
    """B × V floats: those of them that the answer rests on."""

    def take(self, rows: Tensor | slice) -> "Measures":
        return Measures(*(values[rows] for values in self))


class Signals(nn.Module):
    """The OOD signal is the views' distance from their data, less the support for the top class.

    Both terms are standardised. Distances count by the views' weights, so one broken view among
    healthy ones raises its own flag and not the row's.
    """

    centre: Tensor
    gain: Tensor
    others: Tensor

    @torch.no_grad()
    def __init__(self, held_out: HeldOut) -> None:
        super().__init__()
        fused = held_out.answer(held_out.present)
        centre, gain = centre_and_gain(fused.distance, held_out.present)
        self.views = len(centre)
        self.register_buffer("centre", centre)
        self.register_buffer("gain", gain)
        self.register_buffer("others", 1 - torch.eye(self.views))
        self.support_gain = SUPPORT_WEIGHT / max(
            float(fused.support.std(correction=0)), LEAST_SPREAD
        )

    def forward(self, fused: Fused, present: Tensor) -> Measures:
        distance = (fused.distance - self.centre) * self.gain
        ood = (distance * fused.view_weights).sum(1, keepdim=True)
        ood = ood - fused.support * self.support_gain
        odds = fused.conflict_odds
        conflict = (odds.sum(1, keepdim=True) + LEAST_ODDS).log()
        signals = torch.cat([ood, conflict, distance], dim=1)
        net, lone = (odds @ (1 - (1 + share) * self.others) for share in (SPILLOVER, LONE_DISSENT))
        trusted = (fused.near > CLOSED_GATE) & (lone < SET_ASIDE_ODDS)
        favourites = fused.view_logits.argmax(2)[:, : self.views]
        return Measures(fused.probabilities, signals, net, favourites, present, trusted.float())

"""From a method's answer to the numbers that flags and sets are thresholds on."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from viewfuse_training.fusion.standardise import centre_and_gain
from viewfuse_training.method import Fused, HeldOut

SUPPORT_WEIGHT = 1.5
"""Against the distance. Chosen on training rows of the public sets, with classes left out."""
BROKEN_GATE = 0.1
"""A view is set aside when its gate is this far below the most open one of its row."""
LEAST_ODDS = 1e-20


class Measures(NamedTuple):
    """All that the head knows of B rows. The fields are the names of these tensors in a graph."""

    probabilities: Tensor
    signals: Tensor
    """B × (2 + V), rising with strangeness: OOD, conflict, and each view's own."""
    conflict_odds: Tensor
    given: Tensor
    """B × V floats: the views that are present."""
    trusted: Tensor
    """B × V floats: those of them that the answer rests on."""


class Signals(nn.Module):
    """The OOD signal is the views' distance from their data, less the support for the top class.

    Both terms are standardised. Distances count by the views' weights, so one broken view among
    healthy ones raises its own flag and not the row's.
    """

    centre: Tensor
    gain: Tensor

    @torch.no_grad()
    def __init__(self, held_out: HeldOut) -> None:
        super().__init__()
        fused = held_out.answer(held_out.present)
        centre, gain = centre_and_gain(fused.distance, held_out.present)
        self.register_buffer("centre", centre)
        self.register_buffer("gain", gain)
        self.support_gain = SUPPORT_WEIGHT / max(float(fused.support.std(correction=0)), 1e-3)

    def forward(self, fused: Fused, present: Tensor) -> Measures:
        distance = (fused.distance - self.centre) * self.gain
        ood = (distance * fused.view_weights).sum(1, keepdim=True)
        ood = ood - fused.support * self.support_gain
        odds = fused.conflict_odds
        conflict = (odds.sum(1, keepdim=True) + LEAST_ODDS).log()
        signals = torch.cat([ood, conflict, distance], dim=1)
        trusted = fused.gates > BROKEN_GATE * fused.gates.amax(1, keepdim=True)
        return Measures(fused.probabilities, signals, odds, present, trusted.float())

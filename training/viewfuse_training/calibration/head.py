"""The last stage of every graph: from measures to flags, scores and sets."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from viewfuse_training.calibration.signals import Measures
from viewfuse_training.calibration.tails import tail_score


class Thresholds(NamedTuple):
    """Those of one pattern of present views."""

    starts: Tensor
    slopes: Tensor
    rises: Tensor
    """These three, each (2 + V) × pieces, turn signals into scores; see `fit_tail`."""
    usual: Tensor
    """C × (2 + V): the level of each signal among the ordinary rows of each class."""
    conflict_odds: Tensor
    """V: the odds above which a view is named as contradicting the rest."""
    floors: Tensor
    """C: the least p_c / max p that puts class c in the set."""


class Head(nn.Module):
    """Holds every threshold of a model, and nothing else, so that `calibrate` can replace it.

    `present @ code` is a row's place in `patterns`. A row with a broken view is compared with
    ordinary rows that lack that view. `limits` holds the scores that raise `ood` and `conflict`.
    """

    code: Tensor

    def __init__(
        self, code: Tensor, patterns: Sequence[Thresholds], limits: tuple[float, float]
    ) -> None:
        super().__init__()
        self.ood_limit, self.conflict_limit = limits
        self.register_buffer("code", code)
        for name, tables in zip(Thresholds._fields, zip(*patterns, strict=True), strict=True):
            self.register_buffer(name, torch.stack(tables))

    def forward(self, *inputs: Tensor) -> dict[str, Tensor]:
        probabilities, signals, odds, given, trusted = Measures(*inputs)
        table = Thresholds(*map(self.get_buffer, Thresholds._fields))
        pattern, sound = (given @ self.code).long(), (trusted @ self.code).long()
        excess = signals - (probabilities.unsqueeze(2) * table.usual[sound]).sum(1)
        scores = tail_score(excess, *(part[pattern] for part in table[:3]))
        ood_score, conflict_score, view_score = scores[:, 0], scores[:, 1], scores[:, 2:] * given
        floors = torch.minimum(table.floors[pattern], table.floors[sound])
        in_set = probabilities >= probabilities.amax(1, keepdim=True) * floors
        ood = ood_score > self.ood_limit
        return {
            "ood": ood,
            "ood_score": ood_score,
            "conflict": conflict_score > self.conflict_limit,
            "conflict_score": conflict_score,
            "prediction_set": in_set,
            "view_ood": view_score > self.ood_limit,
            "view_ood_score": view_score,
            "refer": ood | (in_set.float().sum(1) > 1),
            "view_conflict": odds > table.conflict_odds[pattern],
        }

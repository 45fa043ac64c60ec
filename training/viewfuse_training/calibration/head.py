"""The last stage of every graph: from measures to flags, scores and sets."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from viewfuse.artifact.manifest import Calibration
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
    class_weights: Tensor
    """C: the label is the class with the largest weight·p."""
    least_chance: Tensor
    """With `max_error`, a row is referred if its label is less probable than this."""


class Head(nn.Module):
    """Holds every threshold of a model, and nothing else, so that `calibrate` can replace it.

    `present @ code` is a row's place in `patterns`. A row with a broken view is compared with
    ordinary rows that lack that view. `weighted` says whether the classes' weights matter.
    """

    code: Tensor

    def __init__(
        self, code: Tensor, patterns: Sequence[Thresholds], promises: Calibration, weighted: bool
    ) -> None:
        super().__init__()
        self.promises, self.weighted = promises, weighted
        self.register_buffer("code", code)
        for name, tables in zip(Thresholds._fields, zip(*patterns, strict=True), strict=True):
            self.register_buffer(name, torch.stack(tables))

    def forward(self, *inputs: Tensor) -> dict[str, Tensor]:
        probabilities, signals, odds, favourites, given, trusted = Measures(*inputs)
        table = Thresholds(*map(self.get_buffer, Thresholds._fields))
        pattern, sound = (given @ self.code).long(), (trusted @ self.code).long()
        excess = signals - (probabilities.unsqueeze(2) * table.usual[sound]).sum(1)
        scores = tail_score(excess, *(part[pattern] for part in table[:3]))
        ood_score, conflict_score, view_score = scores[:, 0], scores[:, 1], scores[:, 2:] * given
        ood_limit = -math.log10(self.promises.ood_rate)
        ood = ood_score > ood_limit
        # A broken view spares the row's `ood`, so set and label must suit the others alone too.
        floors = table.floors[pattern].minimum(table.floors[sound])
        in_set = probabilities >= probabilities.amax(1, keepdim=True) * floors
        merits = probabilities
        if self.weighted:
            merits = merits * table.class_weights[pattern].maximum(table.class_weights[sound])
            in_set = in_set | (merits >= merits.amax(1, keepdim=True))
        label = merits.argmax(1)
        if self.promises.max_error is None:
            doubtful = in_set.float().sum(1) > 1
        else:
            chance = probabilities.gather(1, label.unsqueeze(1))[:, 0]
            doubtful = chance < table.least_chance[pattern].maximum(table.least_chance[sound])
        return {
            "label": label,
            "ood": ood,
            "ood_score": ood_score,
            "conflict": conflict_score > -math.log10(self.promises.conflict_rate),
            "conflict_score": conflict_score,
            "prediction_set": in_set,
            "view_label": torch.where(given > 0.5, favourites, label.unsqueeze(1)),
            "view_ood": view_score > ood_limit,
            "view_ood_score": view_score,
            "refer": ood | doubtful,
            "view_conflict": odds > table.conflict_odds[pattern],
        }

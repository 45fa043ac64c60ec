"""Which member learns from which row, and which answers it as a row never seen."""

from typing import NamedTuple

import torch
from torch import Tensor

FOLDS = 5
MOST_HELD_OUT = 2048
HELD_OUT_SHARE = 0.15


class Folds(NamedTuple):
    """Member 0 is the one that is served."""

    learns: Tensor
    """M × N floats: 1 where a member trains on a row of the sample."""
    held_out: Tensor
    """The positions of the rows that stop training early and calibrate."""
    judge: Tensor
    """For each of those, the member that did not train on it."""


def cross_fit(labels: Tensor) -> Folds:
    """Member 0 learns from every row, and each other member leaves one stratified fold out."""
    rows = torch.arange(len(labels))
    judge = torch.empty_like(labels)
    judge[_by_class(labels)] = 1 + rows % FOLDS
    return Folds((torch.arange(1 + FOLDS)[:, None] != judge).float(), rows, judge)


def hold_out(labels: Tensor, all_rows: int) -> Folds:
    """One member, with a stratified share of the sample set aside. Each class keeps a row."""
    order = _by_class(labels)
    spare = order[1:][labels[order].diff() == 0]
    wanted = min(max(round(HELD_OUT_SHARE * all_rows), 2), MOST_HELD_OUT, len(spare))
    held_out = spare[torch.arange(wanted) * len(spare) // wanted]
    learns = torch.ones(1, len(labels)).index_fill(1, held_out, 0)
    return Folds(learns, held_out, torch.zeros_like(held_out))


def _by_class(labels: Tensor) -> Tensor:
    shuffled = torch.randperm(len(labels))
    return shuffled[labels[shuffled].argsort(stable=True)]

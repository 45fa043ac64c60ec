"""Which member of the networks learns from which row, and which answers it as a row never seen."""

from typing import NamedTuple

import torch
from torch import Tensor

from viewfuse_training.folds import deal, group_order
from viewfuse_training.job import Rows

FOLDS = 5
MOST_HELD_OUT = 2048
HELD_OUT_SHARE = 0.15


class Ensemble(NamedTuple):
    """Member 0 is the one that is served."""

    barred: list[Tensor]
    """For each member, the groups that it may not learn from."""
    held_out: Tensor
    """The positions in the sample of the rows that stop training early and calibrate."""
    judge: Tensor
    """For each of those, the member that did not train on it."""

    def learns(self, groups: Tensor) -> Tensor:
        """Ensemble × rows: 1 where a member trains on a row of that group."""
        return torch.stack([~torch.isin(groups, keys) for keys in self.barred]).float()


def cross_fit(sample: Rows) -> Ensemble:
    """Member 0 learns from every row, and each other member leaves one fold out."""
    judge = 1 + deal(sample.groups, sample.labels, FOLDS)
    barred = [sample.groups[judge == member] for member in range(int(judge.max()) + 1)]
    return Ensemble(barred, torch.arange(len(judge)), judge)


def hold_out(sample: Rows, all_rows: int) -> Ensemble:
    """One member, with a stratified share of the groups set aside. Each class keeps a group."""
    place, labels = group_order(sample.groups, sample.labels), sample.labels
    kept = place[:1].repeat(int(labels.max()) + 1)
    kept.scatter_reduce_(0, labels, place, "amin", include_self=False)
    spare = place[~torch.isin(place, kept[labels])]
    choice = spare.unique()
    rows = min(max(round(HELD_OUT_SHARE * all_rows), 2), MOST_HELD_OUT, len(spare))
    wanted = -(-rows * len(choice) // max(len(spare), 1))
    held_out = torch.isin(place, choice[torch.arange(wanted) * len(choice) // max(wanted, 1)])
    positions = held_out.nonzero()[:, 0]
    return Ensemble([sample.groups[held_out]], positions, torch.zeros_like(positions))

"""Deal the training rows into folds, so that each can be answered by a model that never saw it."""

import torch
from torch import Tensor


def deal(groups: Tensor, labels: Tensor, most: int) -> Tensor:
    """Each row's fold, of at most `most`. A group stays whole, and classes are spread evenly."""
    place = group_order(groups, labels)
    return place % min(most, int(place.max()) + 1)


def group_order(groups: Tensor, labels: Tensor) -> Tensor:
    """For each row, its group's place when groups are sorted by class, and at random within one.

    A group of several classes counts to that of its first row.
    """
    group = groups.unique(return_inverse=True)[1].cpu()
    first = _first_rows(group)
    # Going by first rows, and not by keys, makes the deal the same whatever the groups are called.
    shuffled = first.argsort()[torch.randperm(len(first))]
    ordered = shuffled[labels.cpu()[first[shuffled]].argsort(stable=True)]
    return ordered.argsort()[group].to(groups.device)


def leading_groups(groups: Tensor, rows: float) -> Tensor:
    """A mask of the first whole groups that together have at least that many rows."""
    _, group, sizes = groups.unique(return_inverse=True, return_counts=True)
    order = _first_rows(group).argsort()
    before = sizes[order].cumsum(0) - sizes[order]
    return torch.isin(group, order[before < rows])


def positions_by_key(keys: Tensor) -> tuple[Tensor, ...]:
    """The positions of each distinct key, in the order of the keys."""
    return keys.argsort(stable=True).split(keys.unique(return_counts=True)[1].tolist())


def _first_rows(group: Tensor) -> Tensor:
    rows = torch.arange(len(group))
    return rows.scatter_reduce(0, group, rows, "amin", include_self=False)[: group.max() + 1]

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
    # Going by first rows, and not by keys, makes the deal the same whatever the groups are called.
    first, group = first_with(groups.cpu()).unique(return_inverse=True)
    shuffled = torch.randperm(len(first))
    ordered = shuffled[labels.cpu()[first[shuffled]].argsort(stable=True)]
    return ordered.argsort()[group].to(groups.device)


def leading_groups(groups: Tensor, rows: float) -> Tensor:
    """A mask of the first whole groups that together have at least that many rows."""
    _, group, sizes = first_with(groups).unique(return_inverse=True, return_counts=True)
    return (sizes.cumsum(0) - sizes < rows)[group]


def positions_by_key(keys: Tensor) -> tuple[Tensor, ...]:
    """The positions of each distinct key, in the order of the keys."""
    return keys.argsort(stable=True).split(keys.unique(return_counts=True)[1].tolist())


def first_with(keys: Tensor) -> Tensor:
    """For each key, the position at which it first occurs."""
    index, places = keys.unique(return_inverse=True)[1], torch.arange(len(keys), device=keys.device)
    return places.scatter_reduce(0, index, places, "amin", include_self=False)[index]

"""Decide which rows must be left out together.

A held-out row whose subject, or whose copy, is still among the training rows looks far easier
than a new row will be. So each row has a key, and rows with one key are left out as one.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from viewfuse.batch import Array
from viewfuse.data.messages import listed
from viewfuse.errors import DataError
from viewfuse.progress import Progress
from viewfuse.schema.record import Label
from viewfuse_training.folds import first_with
from viewfuse_training.job import Rows
from viewfuse_training.prepare.duplicates import equal_by_chance, first_equal
from viewfuse_training.prepare.near_copies import find_near_copies

NAMED = 1 << 62
"""The keys of named groups start here. Smaller ones count up through a model's updates."""
CLASS_SHARE = 0.25
"""Alike rows that are more of their class than this are a real cluster, not copies. To leave them
out together would be to leave out the class."""
LINKED_SHARE = 0.25
"""Two named groups become one if copies link this share of the smaller. A stray link must not."""
FEW_GROUPS = 5
"""With fewer, the model that a group is judged by has lost a quarter of its rows or more."""


def named_keys(names: Array | None, rows: int) -> Tensor:
    """A key for each name that is the same in every run and file format, or −1 without names."""
    if names is None:
        return torch.full((rows,), -1)
    distinct, index = np.unique(names.astype(str), return_inverse=True)
    digests = [hashlib.sha256(name.encode()).digest() for name in distinct.tolist()]
    return torch.tensor([NAMED | int.from_bytes(digest[:7]) for digest in digests])[index]


def group_sample(sample: Rows, known: Rows | None, near: bool, progress: Progress) -> Tensor:
    """The keys of `sample`, with copies joined. A row that joins `known` rows takes their key."""
    old = known.groups if known else sample.groups[:0]
    unused = int(torch.cat([old[old < NAMED], old.new_zeros(1)]).max()) + 1
    own = sample.groups.where(sample.groups >= 0, unused + torch.arange(len(sample.labels)))
    rows = sample._replace(groups=own)
    rows = Rows.join([known, rows]) if known else rows
    copies, interpolated = _copy_sets(rows, near)
    joined = _merged(rows.groups, copies)[len(old) :]
    if torch.equal(joined, own):
        return own
    if _largest(joined) > max(len(own) / 2, _largest(own)) and (own >= NAMED).any() and not known:
        progress.warn(
            "copies of rows link most of the named groups to one another, so held-out answers "
            "will flatter the model: give a copy the group of its original"
        )
        return own
    if interpolated:
        progress.warn(
            f"{interpolated:,} rows lie exactly between two others, as SMOTE makes them. Each is "
            "left out with the nearer of the two, but still gives the other away, so the printed "
            "accuracy and the promises flatter their classes: train on the original rows"
        )
    # A handful of copies changes nothing that the user would act on.
    moved = int((joined != own).sum())
    (progress.repaired if moved > len(own) / 100 else progress.note)(
        f"{moved:,} rows are copies or near copies of others, and are left out with those when "
        "the model is calibrated. If they are separate observations, set near_copies = false"
    )
    return joined


def once_each(groups: Tensor) -> Tensor:
    """Marks one row of each set of copies, and every row of a named group."""
    return (groups >= NAMED) | (first_with(groups) == torch.arange(len(groups)))


def check_groups(sample: Rows, classes: Sequence[Label], progress: Progress) -> None:
    """Refuse named groups that leave nothing to calibrate on, and warn if they leave little."""
    count = len(sample.groups.unique())
    if count == 1:
        raise DataError(
            "every row is in one group, so no group can be left out to calibrate the model: "
            "name a column that tells subjects or sessions apart, or train without groups",
            code="one_group",
        )
    if count < FEW_GROUPS:
        progress.warn(
            f"there are only {count} groups, so the accuracy and the thresholds for new groups "
            f"are rough guesses: collect {FEW_GROUPS} or more"
        )
    spread = torch.stack([sample.labels, sample.groups]).unique(dim=1)[0].bincount()
    if lonely := [classes[label] for label in (spread == 1).nonzero()[:, 0].tolist()]:
        progress.warn(
            f"these classes have rows in one group only: {listed(lonely)}. The model cannot tell "
            "such a class from its group, and counts its rows as wrong when the group is left out. "
            "They then set the thresholds too, so the flags may miss strange rows"
        )


def _copy_sets(rows: Rows, near: bool) -> tuple[Tensor, int]:
    """For each row, the first of the rows that it is a copy of; and how many are interpolated."""
    places, first = torch.arange(len(rows.labels)), first_equal(rows)
    distinct = (first == places).nonzero()[:, 0]
    most = CLASS_SHARE * rows.labels.bincount()[rows.labels]
    pairs = [] if equal_by_chance(rows) else [torch.stack([places, first], dim=1)]
    interpolated = 0
    if near:
        unique = rows if len(distinct) == len(places) else rows.take(distinct)
        found = find_near_copies(unique, most[distinct])
        pairs += [distinct[found.close], distinct[found.interpolated]]
        interpolated = len(found.interpolated)
    sets = _first_linked(torch.cat([places[:0].view(0, 2), *pairs]), len(places))
    # A wrong label must not decide, so a set is measured against the mean of its rows' limits.
    sizes = sets.bincount()
    return sets.where((sizes**2 <= sets.bincount(most))[sets], places), interpolated


def _merged(keys: Tensor, copies: Tensor) -> Tensor:
    """`keys`, where groups that copies link have the key of the one that comes first."""
    _, index, sizes = keys.unique(return_inverse=True, return_counts=True)
    first = first_with(keys)
    pairs, links = torch.stack([first, first[copies]], dim=1).unique(dim=0, return_counts=True)
    strong = links >= LINKED_SHARE * sizes[index[pairs]].amin(1)
    return keys[_first_linked(pairs[strong], len(keys))[first]]


def _first_linked(pairs: Tensor, count: int) -> Tensor:
    """For each of `count` positions, the lowest that a chain of `pairs` leads to."""
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T.numpy())), shape=(count, count))
    component = connected_components(graph, directed=False)[1]
    return torch.tensor(np.unique(component, return_index=True)[1][component])


def _largest(keys: Tensor) -> int:
    return int(keys.unique(return_counts=True)[1].max())

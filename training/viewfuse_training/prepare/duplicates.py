"""Find rows that are copies of other rows.

A row that is held out, and has a copy left in, looks perfectly predicted. Kernels, temperatures
and thresholds fitted on such rows are far too sure of themselves.
"""

import math

import torch
from torch import Tensor

from viewfuse_training.job import Rows

_STEP_CELLS = 1 << 20
_NO_KEYS = torch.zeros(0, dtype=torch.int64)


def row_keys(rows: Rows) -> Tensor:
    """A 64-bit hash of each row's views, plus its label."""
    return _view_keys(rows) + rows.labels


def find_duplicates(sample: Rows, known: Rows | None = None) -> tuple[Tensor, Tensor]:
    """Which rows of `sample` repeat an earlier or a `known` one, and the keys to refuse in future.

    Rows can also be equal by chance, and then their numbers carry information. So none is a copy
    if the features have few values, or if equal views come with different labels.
    """
    rows = Rows.join([known, sample]) if known else sample
    count, first_new = len(rows.labels), len(rows.labels) - len(sample.labels)
    if _equal_by_chance(rows):
        return torch.zeros(count - first_new, dtype=torch.bool), _NO_KEYS
    keys = row_keys(rows)
    group = (keys - rows.labels).unique(return_inverse=True)[1]
    places = torch.arange(count)
    first = places.scatter_reduce(0, group, places, "amin", include_self=False)[group]
    mixed = torch.isin(group, group[rows.labels != rows.labels[first]])
    return ((first != places) & ~mixed)[first_new:], keys[~mixed].unique()


def _view_keys(rows: Rows) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    keys = torch.zeros_like(rows.labels)
    for values in (*rows.features, rows.present):
        flat = values.flatten(1)
        bits = flat.view(torch.int32) if flat.dtype == torch.float32 else flat
        factors = torch.randint(1 << 62, flat.shape[1:], generator=generator) | 1
        pieces = bits.split(max(_STEP_CELLS // len(factors), 1))
        keys += torch.cat([(piece * factors).sum(1) for piece in pieces])
    return keys


def _equal_by_chance(rows: Rows) -> bool:
    """Whether two of these rows would probably be equal, were the features independent."""
    count = len(rows.labels)
    log_pairs = math.log(count**2 / 2)
    for values in rows.features:
        for column in values.flatten(1).T:
            shares = column.unique(return_counts=True)[1] / count
            if (log_pairs := log_pairs + math.log(shares.square().sum())) < 0:
                return False
    return True

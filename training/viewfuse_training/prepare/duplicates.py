"""Find rows that are copies of other rows.

A row that is held out, and has a copy left in, looks perfectly predicted. Kernels, temperatures
and thresholds fitted on such rows are far too sure of themselves.
"""

import math

import torch
from torch import Tensor

from viewfuse_training.folds import first_with
from viewfuse_training.job import Rows

DISPUTED_SHARE = 0.05
"""If more sets of equal rows than this differ in their labels, every row is kept. To thin only the
sets that agree would give most of the weight to those that do not."""
FEW_VALUES = 64
"""About the values of an age: up to here, a feature is more like a category than a measurement."""
_STEP_CELLS = 1 << 20
_NO_KEYS = torch.zeros(0, dtype=torch.int64)


def row_keys(rows: Rows) -> Tensor:
    """A 64-bit hash of each row's views, plus its label."""
    return _view_keys(rows) + rows.labels


def find_duplicates(sample: Rows, known: Rows | None = None) -> tuple[Tensor, Tensor]:
    """Which rows of `sample` repeat an earlier or a `known` one, and the keys to refuse in future.

    Equal rows can carry information in their numbers. So none is a duplicate if the features have
    few values, or if equal views come with different labels.
    """
    rows = Rows.join([known, sample]) if known else sample
    count, first_new = len(rows.labels), len(rows.labels) - len(sample.labels)
    keys = row_keys(rows)
    first = first_with(keys - rows.labels)
    repeats, disputed = first != torch.arange(count), first[rows.labels != rows.labels[first]]
    # An update that corrects the labels of old rows is no sign of repeated trials.
    trials, sets = (int((s.unique() >= first_new).sum()) for s in (disputed, first[repeats]))
    if trials > max(DISPUTED_SHARE * sets, 1) or equal_by_chance(rows):
        return torch.zeros(count - first_new, dtype=torch.bool), _NO_KEYS
    mixed = torch.isin(first, disputed)
    return (repeats & ~mixed)[first_new:], keys[~mixed].unique()


def first_equal(rows: Rows) -> Tensor:
    """For each row, the position of the first with the same views, whatever its label."""
    return first_with(_view_keys(rows))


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


def tie_evidence(chance: Tensor) -> Tensor:
    """The log of the `chance` that two rows are equal in a feature, or half of it for few values.

    Features with few values tend to go together, as a rank does with an age.
    """
    return chance.clamp(max=1).log() * torch.where(chance > 1 / FEW_VALUES, 0.5, 1)


def equal_by_chance(rows: Rows) -> bool:
    """Whether two of these rows would probably be equal, though neither is a copy."""
    count = len(rows.labels)
    log_pairs = math.log(count**2 / 2)
    for values in rows.features:
        for column in values.flatten(1).T:
            shares = column.unique(return_counts=True)[1] / count
            if (log_pairs := log_pairs + float(tie_evidence(shares.square().sum()))) < 0:
                return False
    return True

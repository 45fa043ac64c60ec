"""How many rows serve as basis points, and which."""

import math

import torch
from torch import Tensor

from viewfuse_training.job import Rows

BUDGET = 4096**3
"""The most rows × points² that an expert's sums may cost, until `FEWEST_POINTS` is reached."""
FEWEST_POINTS = 1024
CELLS = 10**8
"""The most experts × sample rows × points. Leaving rows out takes 8 bytes for each."""
_SCARCE_VIEW_ROWS = 64


def basis_size(rows: int, sample_rows: int, experts: int, most: int) -> int:
    """Every row for small data, and fewer as the rows or the views grow."""
    affordable = max(int(math.sqrt(BUDGET / rows)), FEWEST_POINTS)
    return min(sample_rows, most, affordable, max(CELLS // (experts * sample_rows), 256))


def covering_order(rows: Rows) -> Tensor:
    """An order of shuffled rows in which every leading run covers the classes and the views."""
    by_class = rows.labels.argsort(stable=True)
    starts = torch.searchsorted(rows.labels[by_class], rows.labels[by_class])
    turn = torch.empty_like(rows.labels)
    turn[by_class] = torch.arange(len(turn), device=turn.device) - starts
    for has in rows.present.T:
        if has.mean() < 0.5:
            scarce = has.nonzero()[:_SCARCE_VIEW_ROWS, 0]
            turn[scarce] = torch.minimum(turn[scarce], torch.arange(len(scarce)).to(turn) // 4 - 1)
    return turn.argsort(stable=True)

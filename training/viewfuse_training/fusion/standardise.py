"""Standardise per-view signals in a way that a few odd rows cannot upset."""

import torch
from torch import Tensor

NARROWEST = 0.05
"""The least spread of a log distance. In many dimensions all rows are almost equally far apart."""


def centre_and_gain(values: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """Per column of rows × V: the median, and one over the spread of the upper half.

    The spread is (95th percentile − median) / 1.645, the standard deviation of a Gaussian. Only
    the upper side counts, since repeated rows make a long lower tail that says nothing.
    """
    shares = torch.tensor([0.5, 0.95], device=values.device)
    median, high = values.masked_fill(present == 0, torch.nan).nanquantile(shares, dim=0)
    spread = ((high - median) / 1.645).nan_to_num(1.0).clamp(min=NARROWEST)
    return median.nan_to_num(), 1 / spread

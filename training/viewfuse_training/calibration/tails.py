"""Map a signal to −log₁₀ of the share of calibration rows that reach it."""

import math

import torch
from torch import Tensor

_SHARES = (1.0, 0.9, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.003, 0.001)
_NARROWEST = 0.02
"""Knots stay this far apart, so that rounding cannot carry a tied signal over a threshold."""


def fit_tail(values: Tensor, rate: float) -> Tensor:
    """A piecewise linear score, as 3 × K: each piece's start, slope and greatest rise.

    The knot for a share s is the ⌈(n + 1)(1 − s)⌉-th of the n sorted values, which a new row
    passes with a chance of at most s. `rate` is always a knot. Past the last value the score
    goes on along the tail's slope, as if the tail were exponential.
    """
    ordered = values.double().sort().values if len(values) else torch.zeros(1).double()
    count = len(ordered)
    last = math.log10(count + 1)
    spread = float(ordered[-1] - ordered[count // 2])
    decade = max(spread / max(last - math.log10(2), 0.3), 0.1)
    scores: list[float] = []
    knots: list[float] = []
    for share in sorted((*_SHARES, rate), reverse=True):
        rank = math.ceil((count + 1) * (1 - share) - 1e-9)
        score = -math.log10(share)
        knot = float(ordered[min(max(rank, 1), count) - 1]) + decade * max(score - last, 0)
        scores.append(score)
        knots.append(max(knot, knots[-1] + _NARROWEST) if knots else knot)
    starts = torch.tensor(knots, dtype=torch.float64)
    rises = torch.tensor(scores, dtype=torch.float64).diff()
    slopes = torch.cat([rises / starts.diff(), torch.tensor([1 / decade])])
    return torch.stack([starts, slopes, torch.cat([rises, torch.tensor([1e6])])]).float()


def tail_score(signal: Tensor, starts: Tensor, slopes: Tensor, rises: Tensor) -> Tensor:
    """The score of each entry of `signal`; the pieces run along one more, last axis."""
    return torch.minimum(((signal.unsqueeze(-1) - starts) * slopes).relu(), rises).sum(-1)

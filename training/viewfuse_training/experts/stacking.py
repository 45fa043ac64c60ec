"""Weigh several sets of logits by their held-out NLL."""

import torch
from torch import Tensor
from torch.nn import functional

from viewfuse_training.fusion.fit import DOUBTED_ROWS, smoothed_nll

_RIDGE = 1e-3


def fit_slopes(terms: Tensor, labels: Tensor, start: Tensor) -> tuple[Tensor, float]:
    """The slopes, at least 0, whose sum of K × N × C `terms` has the least NLL, and that NLL.

    It takes projected Newton steps from `start`.
    """
    _, rows, classes = terms.shape
    smoothing = DOUBTED_ROWS / (rows + 1)
    targets = functional.one_hot(labels, classes) * (1 - smoothing) + smoothing / classes
    ridge = _RIDGE / rows

    def loss(slopes: Tensor) -> float:
        logits = torch.einsum("k,knc->nc", slopes, terms)
        return float(smoothed_nll(logits, labels, rows).mean() + ridge / 2 * slopes.square().sum())

    slopes, best = start, loss(start)
    for _ in range(25):
        shares = torch.einsum("k,knc->nc", slopes, terms).softmax(1)
        gradient = (terms * (shares - targets)).sum((1, 2)) / rows + ridge * slopes
        centred = (terms - (terms * shares).sum(2, keepdim=True)).flatten(1)
        hessian = (centred * shares.flatten()) @ centred.T / rows
        free = ((slopes > 0) | (gradient < 0)).to(terms.dtype)
        hessian = hessian * free * free[:, None] + (1 - free + ridge + 1e-6).diag()
        step = torch.linalg.solve(hessian, gradient * free)
        for size in (1, 0.5, 0.2, 0.05, 0.01):
            trial = (slopes - size * step).clamp(min=0)
            if (value := loss(trial)) < best:
                break
        else:
            break
        slopes, gain, best = trial, best - value, value
        if gain < 1e-5 * best:
            break
    return slopes, best

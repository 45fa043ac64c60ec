"""Turn an expert's regression means into logits."""

import torch
from torch import Tensor
from torch.nn import functional

from viewfuse_training.fusion.fit import DOUBTED_ROWS, smoothed_nll

BEND = 5.0
_RIDGE = 1e-3


def link(mean: Tensor, slopes: Tensor) -> Tensor:
    """a·m + b·tanh(5m), with (a, b) along the last axis of `slopes`.

    A mean of 0/1 targets estimates a probability, whose logit is steeper near 0 than near 1.
    The second term supplies that bend. Both are 0 at m = 0, where the expert knows nothing.
    """
    return mean * slopes[..., :1] + (mean * BEND).tanh() * slopes[..., 1:]


def fit_link(mean: Tensor, labels: Tensor) -> tuple[Tensor, float]:
    """The slopes, at least 0, that give held-out means the least NLL, and that NLL."""
    rows, classes = mean.shape
    terms = torch.stack([mean, (mean * BEND).tanh()])
    smoothing = DOUBTED_ROWS / (rows + 1)
    targets = functional.one_hot(labels, classes) * (1 - smoothing) + smoothing / classes
    ridge = _RIDGE / rows

    def loss(slopes: Tensor) -> float:
        logits = torch.einsum("k,knc->nc", slopes, terms)
        return float(smoothed_nll(logits, labels, rows).mean() + ridge / 2 * slopes.square().sum())

    slopes = mean.new_tensor([4.0, 1.0])
    best = loss(slopes)
    for _ in range(25):
        shares = torch.einsum("k,knc->nc", slopes, terms).softmax(1)
        gradient = (terms * (shares - targets)).sum((1, 2)) / rows + ridge * slopes
        centred = (terms - (terms * shares).sum(2, keepdim=True)).flatten(1)
        hessian = (centred * shares.flatten()) @ centred.T / rows
        free = ((slopes > 0) | (gradient < 0)).to(mean.dtype)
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

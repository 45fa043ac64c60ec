"""Turn an expert's regression means into logits."""

import torch
from torch import Tensor

from viewfuse_training.experts.stacking import fit_slopes

BEND = 5.0


def link(mean: Tensor, slopes: Tensor) -> Tensor:
    """a·m + b·tanh(5m), with (a, b) along the last axis of `slopes`.

    A mean of 0/1 targets estimates a probability, whose logit is steeper near 0 than near 1.
    The second term supplies that bend. Both are 0 at m = 0, where the expert knows nothing.
    """
    return mean * slopes[..., :1] + (mean * BEND).tanh() * slopes[..., 1:]


def fit_link(mean: Tensor, labels: Tensor) -> tuple[Tensor, float]:
    """The slopes, at least 0, that give held-out means the least NLL, and that NLL."""
    terms = torch.stack([mean, (mean * BEND).tanh()])
    return fit_slopes(terms, labels, mean.new_tensor([4.0, 1.0]))

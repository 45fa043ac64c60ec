"""How likely it is that one view shows another class than the others."""

import torch
from torch import Tensor


def disagreement(view_logits: Tensor, say: Tensor) -> Tensor:
    """The log Bayes factor, per view, of "another class" against "the same class".

    With p the view's probabilities and q ∝ Π_{u≠v} p_u^{say_u} those of the rest, the chance that
    both show one class is a = Σ_c p_c q_c, and the factor is (1 − a) / ((C − 1)·a). It is 1 when
    either side knows nothing, so only views that are each sure can conflict.

    `view_logits` is B × V × C log-probabilities, and `say` B × V, with 0 for a missing view.
    """
    weighted = view_logits * say.unsqueeze(2)
    rest = torch.softmax(weighted.sum(1, keepdim=True) - weighted, dim=2)
    same = (view_logits.exp() * rest).sum(2).clamp(1e-12, 1 - 1e-3)
    others = (1 - rest).sum(2)  # C − 1, without a size that tracing would freeze.
    return torch.log((1 / same - 1) / others)

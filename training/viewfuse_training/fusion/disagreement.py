"""How likely it is that one view shows another class than the others."""

from torch import Tensor

SAME_CLASS_BOUNDS = (1e-12, 1 - 1e-3)
"""Beyond these, the chance that two sides agree is mostly float32's rounding."""


def disagreement(logits: Tensor, votes: Tensor, classes: int) -> Tensor:
    """The Bayes factor, per view, of "another class" against "the same class".

    With p the view's probabilities and q ∝ Π_{u≠v} p_u^{votes_vu} those of the rest, the chance
    that both show one class is a = Σ_c p_c q_c, and the factor is (1 − a) / ((C − 1)·a). It is 1
    when either side knows nothing, so only views that are each sure can conflict.

    `logits` is B × V × C, with zeros for a missing view. `votes` is V × V, with 0 on its diagonal.
    """
    same = (logits.softmax(2) * (votes @ logits).softmax(2)).sum(2).clamp(*SAME_CLASS_BOUNDS)
    return (1 - same) / (same * (classes - 1))

"""The last stage of every graph: from a method's answer to flags, scores and sets."""

import torch
from torch import Tensor, nn

from viewfuse_training.calibration.tails import tail_score
from viewfuse_training.method import Fused


class Signals(nn.Module):
    """Rows × (2 + V) numbers that rise with strangeness: OOD, conflict, and each view's own.

    The OOD signal adds two standardised terms: the views' distances from the training rows, and
    the lack of support for the top class. Distances count by the views' weights, so one broken
    view among healthy ones raises its own flag and not the row's.
    """

    centre: Tensor
    gain: Tensor

    def __init__(self, centre: Tensor, gain: Tensor, support_gain: float) -> None:
        super().__init__()
        self.register_buffer("centre", centre)
        self.register_buffer("gain", gain)
        self.support_gain = support_gain

    def forward(self, fused: Fused, present: Tensor) -> Tensor:
        distance = (fused.distance - self.centre) * self.gain
        ood = (distance * fused.view_weights).sum(1) - fused.support * self.support_gain
        odds = (fused.disagreement.clamp(-40, 40).exp() * present).sum(1)
        return torch.cat([torch.stack([ood, (odds + 1e-20).log()], dim=1), distance], dim=1)


class Head(nn.Module):
    """Gives the graph's outputs, in the order of `viewfuse.predictions.OUTPUTS`.

    `tails` is groups × 3 × signals × pieces, and `floors` holds for each group the least
    p_c / max p that puts class c in the set. `offsets`, groups × C, is how much stranger than
    average the ordinary rows of each class look. `limits` holds the scores that set the flags.
    """

    code: Tensor
    starts: Tensor
    slopes: Tensor
    rises: Tensor
    floors: Tensor
    offsets: Tensor
    is_ood: Tensor

    def __init__(
        self,
        signals: Signals,
        code: Tensor,
        tails: Tensor,
        floors: Tensor,
        offsets: Tensor,
        limits: tuple[float, float],
    ) -> None:
        super().__init__()
        self.signals = signals
        self.ood_limit, self.conflict_limit = limits
        self.register_buffer("code", code)
        self.register_buffer("floors", floors.unsqueeze(1))
        self.register_buffer("offsets", offsets)
        self.register_buffer("is_ood", (torch.arange(tails.shape[2]) == 0).float())
        for name, table in zip(("starts", "slopes", "rises"), tails.unbind(1), strict=True):
            self.register_buffer(name, table.contiguous())

    def forward(self, fused: Fused, present: Tensor) -> tuple[Tensor, ...]:
        group = (present * self.code).sum(1).long()
        probabilities = fused.probabilities
        usual = (probabilities * self.offsets[group]).sum(1, keepdim=True)
        signals = self.signals(fused, present) - usual * self.is_ood
        scores = tail_score(signals, self.starts[group], self.slopes[group], self.rises[group])
        ood_score, conflict_score, view_score = scores[:, 0], scores[:, 1], scores[:, 2:] * present
        label = probabilities.argmax(1)
        view_label = torch.where(present > 0.5, fused.view_logits.argmax(2), label.unsqueeze(1))
        outputs = (
            label,
            probabilities,
            fused.variance,
            fused.variance.sum(1),
            fused.view_weights,
            ood_score > self.ood_limit,
            ood_score,
            conflict_score > self.conflict_limit,
            conflict_score,
            probabilities >= probabilities.amax(1, keepdim=True) * self.floors[group],
            view_label,
            view_score > self.ood_limit,
            view_score,
        )
        return outputs if fused.variance_parts is None else (*outputs, fused.variance_parts)

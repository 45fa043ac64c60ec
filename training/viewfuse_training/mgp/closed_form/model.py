"""The default MGP: closed-form experts, fused by fitted weights."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from viewfuse_training.fusion.gates import Opinions, Trust, Verdict, smoothed_nll
from viewfuse_training.method import Fused
from viewfuse_training.mgp.closed_form.experts import Panel
from viewfuse_training.mgp.draws import SoftmaxMoments

PRIOR_DEVIATION = 5.0
"""Of a logit about which no view knows anything: wide enough for any class to win a draw."""
TYPICAL_DEVIATION = (0.1, 1.5)
"""The bounds on that of the median training row."""


class Fusion(nn.Module):
    """From the experts' opinions to a Gaussian over the logits, and on to E[π] and V[π].

    As in a product of experts, precisions add: 1/σ² = 1/σ₀² + λ·Σ say. The mean is the fitted
    logit, stretched by √(1 + σ²/3) since averaging over draws flattens it by about that much.
    """

    usual_grip: Tensor

    def __init__(self, trust: Trust, moments: SoftmaxMoments) -> None:
        super().__init__()
        self.trust, self.moments = trust, moments
        self.precision, self.sharpness = 1.0, 1.0
        self.register_buffer("usual_grip", torch.ones(trust.views))

    def forward(self, opinions: Opinions) -> Fused:
        verdict = self.trust(opinions)
        mean, deviation = self._gaussian(verdict)
        probabilities, variance = self.moments(mean * self.sharpness, deviation)
        # An expert far from its data says little, however much say it is given.
        shares = verdict.view_weights * (opinions.grip / self.usual_grip).clamp(max=1)
        return Fused(
            probabilities,
            variance,
            shares / shares.sum(1, keepdim=True),
            verdict.view_logits,
            opinions.distance,
            verdict.disagreement,
            verdict.logits.amax(1),
        )

    def fit(self, clean: Opinions, variances: Tensor, labels: Tensor) -> None:
        """Scale the precision to the clean rows, and fit their temperature through the draws.

        `variances`, B × V, is the posterior variance of each view's logits. The fused logits are a
        weighted sum of those, which gives the median row its variance.
        """
        verdict = self.trust(clean)
        grips = clean.grip.masked_fill(clean.present == 0, torch.nan)
        self.usual_grip = grips.nanmedian(0).values.nan_to_num(1.0)
        average = (verdict.say.unsqueeze(1) @ clean.scores)[:, 0] / verdict.say.sum(1, keepdim=True)
        gain = verdict.logits.norm(dim=1) / average.norm(dim=1).clamp(min=1e-9)
        deviations = gain * (verdict.view_weights.square() * variances).sum(1).sqrt()
        wanted = float(deviations.median().clamp(*TYPICAL_DEVIATION)) ** -2 - PRIOR_DEVIATION**-2
        self.precision = wanted / max(float(verdict.say.sum(1).median()), 1e-6)
        mean, deviation = self._gaussian(verdict)
        grid = torch.linspace(-0.3, 0.3, 7)
        losses = torch.stack(
            [
                smoothed_nll(
                    self.moments(mean * step.exp(), deviation)[0].log(), labels, len(labels)
                ).sum()
                for step in grid
            ]
        )
        # The posterior mean, unlike the best grid point, moves smoothly with the data.
        self.sharpness = float(((-losses.cpu()).softmax(0) @ grid).exp())

    def _gaussian(self, verdict: Verdict) -> tuple[Tensor, Tensor]:
        variance = 1 / (PRIOR_DEVIATION**-2 + self.precision * verdict.say.sum(1, keepdim=True))
        return verdict.logits * (1 + variance / 3).sqrt(), variance.sqrt()


class MGP(nn.Module):
    def __init__(self, encoders: Sequence[nn.Module], panel: Panel, fusion: Fusion) -> None:
        super().__init__()
        self.encoders, self.panel, self.fusion = nn.ModuleList(encoders), panel, fusion

    def forward(self, features: Sequence[Tensor], present: Tensor) -> Fused:
        encoded = [encoder(f) for encoder, f in zip(self.encoders, features, strict=True)]
        return self.fusion(self.panel.opinions(self.panel(encoded), present))

"""The default MGP: closed-form experts, and its rule for combining them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from viewfuse_training.experts.base import Model, Spread
from viewfuse_training.experts.gp.closed_form.experts import Experts, Latents
from viewfuse_training.experts.gp.closed_form.link import fit_link, link
from viewfuse_training.experts.gp.closed_form.sums import Kernels
from viewfuse_training.fusion.faintness import Faintness
from viewfuse_training.fusion.gates import Gates, Opinions
from viewfuse_training.job import Rows
from viewfuse_training.method import Fused

VARIANCE_FLOOR = 1e-3
"""A variance is a difference of terms near 1. Below this, its logarithm would show rounding."""
DISTANCE_FLOOR = 1e-2
"""As a share of the data's own scale. Below it, squared distances differ only by rounding."""
LEAST_INFORMED = 1e-2


class Interpreter(nn.Module):
    """From the experts' posteriors to opinions, with every scale fitted on held-out rows."""

    slopes: Tensor
    floors: Tensor
    usual: Tensor
    scales: Tensor

    def __init__(
        self, kernels: Kernels, faintness: Faintness, held_out: Latents, ratios: Tensor, rows: Rows
    ) -> None:
        """`held_out` and `ratios` are those of `rows`; see `Posterior`."""
        super().__init__()
        means, variances, explained, _ = held_out
        self.views, self.faintness = len(kernels.bases), faintness
        has = kernels.design.has_experts(rows.present)
        slopes = means.new_ones(has.shape[1], 2)
        for expert, able in enumerate(has.T):
            if able.any():
                slopes[expert] = fit_link(means[able, expert].double(), rows.labels[able])[0]
        sizes = [b.norms[c].median() for b, c in zip(kernels.bases, kernels.columns, strict=False)]
        usual = explained.masked_fill(~has, torch.nan).nanmedian(0).values
        # The served variance rests on few points. In a typical row it is set to the whole
        # posterior's. A mean would follow the few rows that lie far from all others.
        scales = (ratios / variances).masked_fill(~has, torch.nan).nanmedian(0).values
        self.register_buffer("slopes", slopes)
        self.register_buffer("floors", DISTANCE_FLOOR * torch.stack(sizes).clamp(min=1e-2))
        self.register_buffer("usual", usual.nan_to_num(1.0).clamp(min=LEAST_INFORMED))
        self.register_buffer("scales", scales.nan_to_num(1.0))

    def forward(self, latents: Latents, features: Sequence[Tensor]) -> Opinions:
        """The variance tells best what lies off the data; the nearest point never saturates."""
        means, variances, explained, nearest = latents
        far = (variances[:, : self.views] + VARIANCE_FLOOR) * nearest.maximum(self.floors)
        informed = (explained / self.usual).clamp(LEAST_INFORMED, 1)
        return Opinions(link(means, self.slopes), self.faintness(features, far.log()), informed)


class MGP(Model):
    """E[π] is the softmax of the gates' logits, and V[π] = E[π]·(1 − E[π])·u / (1 + u).

    u = Σ shares_e·variance_e / noise_e is the experts' posterior variance in units of one label's
    noise, so 1/u is the number of training rows that the answer is worth. V[π] is that of a
    Dirichlet with this many counts.
    """

    def __init__(
        self,
        encoders: Sequence[nn.Module],
        experts: Experts,
        interpreter: Interpreter,
        gates: Gates,
    ) -> None:
        super().__init__()
        self.encoders, self.experts = nn.ModuleList(encoders), experts
        self.interpreter, self.gates = interpreter, gates

    def read(self, features: Sequence[Tensor]) -> tuple[Opinions, Spread]:
        encoded = [encoder(f) for encoder, f in zip(self.encoders, features, strict=True)]
        latents = self.experts(encoded)
        return self.interpreter(latents, encoded), (latents.variances,)

    def fit_variance(self, clean: Opinions, means: Tensor, present: Tensor) -> None:
        """The link and the gates stretch the experts' means into probabilities, errors included.

        So the variances are scaled by the square of that stretch, as held-out rows show it.
        """
        weights = self.gates(clean, present)
        before, after = (weights.shares.unsqueeze(2) * means).sum(1), weights.logits.softmax(1)
        stretch = after.var(0, correction=0).sum() / before.var(0, correction=0).sum().clamp(1e-9)
        self.interpreter.scales *= stretch.clamp(min=1)

    def combine(
        self, opinions: Opinions, spread: Spread, present: Tensor, *costs: Tensor | None
    ) -> Fused:
        weights = self.gates(opinions, present, *costs)
        mean = weights.logits.softmax(1)
        ratio = (weights.shares * spread[0]) @ self.interpreter.scales[:, None]
        return weights.fused(opinions, mean, mean * (1 - mean) * (ratio / (1 + ratio)))

"""All the experts of a closed-form MGP, side by side."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from viewfuse_training.fusion.gates import Opinions
from viewfuse_training.job import Rows
from viewfuse_training.mgp.closed_form.design import Design
from viewfuse_training.mgp.closed_form.link import link
from viewfuse_training.mgp.expert import Expert, Readout
from viewfuse_training.mgp.kernel import kernel

VARIANCE_FLOOR = 1e-3
"""A variance is a difference of terms near 1. Below this, its logarithm would show rounding."""


class Readings(NamedTuple):
    """What the experts make of B rows, before any fitted weight."""

    means: Tensor
    """B × E × C."""
    variances: Tensor
    """B × V."""
    nearest: Tensor
    """B × V: the squared distance to the nearest basis point."""


class Panel(nn.Module):
    """One expert per view, and perhaps a joint one, which reuses their distances."""

    floors: Tensor
    priors: Tensor
    slopes: Tensor

    def __init__(
        self, design: Design, experts: Sequence[Expert], joint_weights: Tensor | None
    ) -> None:
        super().__init__()
        self.experts = nn.ModuleList(experts)
        self.joint_shape = design.shapes[-1]
        self.mix: list[float] = [] if design.mix is None else design.mix.tolist()
        self.joint_mean = None if joint_weights is None else Readout(joint_weights)
        # Below a hundredth of the data's own scale, distances differ only by rounding.
        scales = [e.basis.norms[e.columns].median().clamp(min=1e-2) for e in experts]
        self.register_buffer("floors", 1e-2 * torch.stack(scales))
        self.register_buffer("priors", self.floors.new_tensor([e.prior for e in experts]))
        self.register_buffer("slopes", self.floors.new_ones(len(design.shapes), 2))

    def forward(self, features: Sequence[Tensor]) -> Readings:
        moments = [expert(f) for expert, f in zip(self.experts, features, strict=True)]
        means = [view.mean for view in moments]
        if self.joint_mean is not None:
            means.append(self.joint_mean(self.joint_kernel([view.squared for view in moments])))
        return Readings(
            torch.stack(means, dim=1),
            torch.cat([view.variance for view in moments], dim=1),
            torch.cat([view.squared.amin(1, keepdim=True) for view in moments], dim=1),
        )

    def joint_kernel(self, squared: Sequence[Tensor]) -> Tensor:
        terms = [weight * d for weight, d in zip(self.mix, squared, strict=True) if weight > 0]
        return kernel(self.joint_shape, sum(terms[1:], terms[0]))

    def logit_variances(self, held_out: Readings, rows: Rows, noises: Sequence[float]) -> Tensor:
        """Rows × V: the latent variances, at the amplitude that explains the held-out errors."""
        variances, views = held_out.variances, len(self.experts)
        targets = functional.one_hot(rows.labels, held_out.means.shape[2]).unsqueeze(1)
        errors = (held_out.means[:, :views] - targets).square().mean(2)
        expected = variances + variances.new_tensor(noises[:views])
        amplitudes = (errors * rows.present).sum(0) / (expected * rows.present).sum(0).clamp(1e-9)
        return variances * amplitudes * self.slopes[:views].sum(1).square()

    def opinions(self, readings: Readings, present: Tensor) -> Opinions:
        """The variance tells best what lies off the data; the nearest point never saturates."""
        far = (readings.variances + VARIANCE_FLOOR) * (readings.nearest.relu() + self.floors)
        grip = (self.priors - readings.variances).clamp(min=1e-4).sqrt()
        return Opinions(link(readings.means, self.slopes), far.log(), present, grip)

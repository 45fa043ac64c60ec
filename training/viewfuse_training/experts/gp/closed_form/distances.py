"""Every view's squared distances to the basis, with the steps that views share taken once."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from viewfuse_training.experts.gp.expert import Basis
from viewfuse_training.experts.gp.kernel import ROOT_SOFTENING


class Distances(nn.Module):
    """What each `Basis` gives, stacked as V × B × M.

    Each operator of a graph has a fixed cost, and each pass over a B × M result a large one. So
    both norms go into the one product that makes that result.
    """

    rooted: Tensor
    centre: Tensor
    gain: Tensor
    owners: Tensor
    ones: Tensor

    def __init__(self, bases: Sequence[Basis]) -> None:
        super().__init__()
        self.bases, self.points = nn.ModuleList(bases), len(bases[0].norms)
        metrics = [basis.metric for basis in bases]
        self.widths, self.any_root = [len(m.centre) for m in metrics], any(m.root for m in metrics)
        gains = [m.gain if m.gain.dim() == 1 else torch.ones_like(m.centre) for m in metrics]
        rooted = [torch.full_like(m.centre, m.root) for m in metrics]
        self.register_buffer("rooted", torch.cat(rooted))
        self.register_buffer("centre", torch.cat([m.centre for m in metrics]))
        self.register_buffer("gain", torch.cat(gains))
        # Two columns for each view, which turn the squares of its x into ‖x‖² and 1.
        first, second = torch.eye(2).to(self.gain)
        owners = [first.repeat(len(basis.cross) - 2, 1) for basis in bases]
        self.register_buffer("owners", torch.block_diag(*owners))
        self.register_buffer("ones", second.repeat(len(bases)))

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        bases = cast(Sequence[Basis], self.bases)
        cuts = [basis.metric.pieces for basis in bases]
        joined = torch.cat([cut(f) if cut else f for cut, f in zip(cuts, features, strict=True)], 1)
        if self.any_root:
            # A column that takes no root is divided by 1.
            softening = self.rooted * ROOT_SOFTENING + (1 - self.rooted)
            joined = joined / (joined.abs() * self.rooted + softening).sqrt()
        parts = ((joined - self.centre) * self.gain).split(self.widths, 1)
        mapped = [
            part @ basis.metric.gain if basis.metric.gain.dim() == 2 else part
            for basis, part in zip(bases, parts, strict=True)
        ]
        whole = torch.cat(mapped, 1)
        ends = torch.addmm(self.ones, whole * whole, self.owners).split(2, dim=1)
        squared = [
            torch.cat([own, end], 1) @ basis.cross
            for basis, own, end in zip(bases, mapped, ends, strict=True)
        ]
        return torch.cat(squared).view(len(bases), -1, self.points)

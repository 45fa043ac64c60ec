"""Every view's squared distances to the basis, with the steps that views share taken once."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from viewfuse_training.experts.batching import PaddedColumns, by_width, padded_stack
from viewfuse_training.experts.gp.expert import Basis
from viewfuse_training.experts.gp.kernel import ROOT_SOFTENING

UNBATCHED = 4
"""The widest views keep a product each. onnxruntime packs a plain matrix once, at loading, and a
batched one in every run, which doubles the CPU time of a short batch."""


class Product(nn.Module):
    """The columns of each of G `views` times that view's matrix: B × N, or G × B × N."""

    matrix: Tensor

    def __init__(self, views: list[int], matrices: Sequence[Tensor]) -> None:
        super().__init__()
        self.views, self.widths = views, [own.shape[1] for own in matrices]
        self.columns = PaddedColumns([len(own) for own in matrices]) if len(views) > 1 else None
        self.register_buffer("matrix", padded_stack(matrices).squeeze(0))

    @classmethod
    def grouped(cls, matrices: dict[int, Tensor]) -> nn.ModuleList:
        views, own = list(matrices), list(matrices.values())
        widest = sorted(views, key=lambda view: -len(matrices[view]))[:UNBATCHED]
        groups = by_width([len(m) for m in own], [v if v in widest else None for v in views])
        return nn.ModuleList(cls([views[n] for n in g], [own[n] for n in g]) for g in groups)

    def forward(self, pieces: Sequence[Tensor]) -> Tensor:
        return (self.columns(pieces) if self.columns else torch.cat(list(pieces), 1)) @ self.matrix

    def by_view(self, pieces: Sequence[Tensor]) -> Sequence[Tensor]:
        if not self.columns:
            return [self(pieces)]
        joined = self(pieces).transpose(0, 1).reshape(-1, len(self.views) * max(self.widths))
        # The padding is cut off as pieces of its own, which nothing reads.
        cuts = [size for width in self.widths for size in (width, max(self.widths) - width)]
        return joined.split(cuts, 1)[::2]


class Distances(nn.Module):
    """What each `Basis` gives, stacked as V × B × M, with the views in the order `views`.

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
        self.points, metrics = len(bases[0].norms), [basis.metric for basis in bases]
        self.cuts = nn.ModuleList(m.pieces or nn.Identity() for m in metrics)
        self.widths, self.any_root = [len(m.centre) for m in metrics], any(m.root for m in metrics)
        self.maps = Product.grouped({v: m.gain for v, m in enumerate(metrics) if m.gain.dim() == 2})
        self.crosses = Product.grouped({view: basis.cross for view, basis in enumerate(bases)})
        self.views = [view for own in cast(Sequence[Product], self.crosses) for view in own.views]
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
        self.to(self.gain.device)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        joined = torch.cat([cut(own) for cut, own in zip(self.cuts, features, strict=True)], 1)
        if self.any_root:
            # A column that takes no root is divided by 1.
            softening = self.rooted * ROOT_SOFTENING + (1 - self.rooted)
            joined = joined / (joined.abs() * self.rooted + softening).sqrt()
        mapped = dict(enumerate(((joined - self.centre) * self.gain).split(self.widths, 1)))
        for own in cast(Sequence[Product], self.maps):
            mapped |= zip(own.views, own.by_view([mapped[v] for v in own.views]), strict=True)
        whole = torch.cat(list(mapped.values()), 1)
        ends = torch.addmm(self.ones, whole * whole, self.owners).split(2, dim=1)
        squared = []
        for own in cast(Sequence[Product], self.crosses):
            found = own([piece for view in own.views for piece in (mapped[view], ends[view])])
            squared.append(found.view(-1, self.points) if own.columns else found)
        return torch.cat(squared).view(len(self.views), -1, self.points)

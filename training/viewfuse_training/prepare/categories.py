"""Tell the categories that a model has learnt from those that it has not."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from viewfuse.schema.columns.category import UNKNOWN
from viewfuse.schema.views.vector import VectorView

EMPTY = UNKNOWN - 1
"""The code of an empty cell."""


class Levels(nn.Module):
    """From codes to the category whose feature each cell sets, and 1 where it is a gap.

    A gap is an unknown or rare category, or an empty cell that is not learnt. It takes the
    commonest category, so that its row still lies among the training rows. In an open-ended column
    it sets no feature, as many training rows do.
    """

    starts: Tensor
    lasts: Tensor
    levels: Tensor
    gaps: Tensor

    def __init__(self, specs: Sequence[VectorView]) -> None:
        super().__init__()
        table, starts, lasts = list[tuple[int, int]](), [], []
        for spec in specs:
            for column, known in spec.categories.items():
                commonest = int(spec.fill[column]) if spec.fill else UNKNOWN
                gap = UNKNOWN if column in spec.open_ended else commonest, 1
                rare = set(spec.rare.get(column, ()))
                table += [(EMPTY, 0) if column in spec.learnt_gaps else gap, gap]
                starts.append(len(table))
                table += [gap if code in rare else (code, 0) for code in range(len(known))]
                lasts.append(len(known) - 1.0)
        levels, gaps = torch.tensor(table).float().T.contiguous()
        self.register_buffer("starts", torch.tensor(starts))
        self.register_buffer("lasts", torch.tensor(lasts))
        self.register_buffer("levels", levels)
        self.register_buffer("gaps", gaps)

    def forward(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        entries = codes.clamp(min=EMPTY).minimum(self.lasts).long() + self.starts
        return self.levels[entries], self.gaps[entries]

"""Let views of like width share one batched product, so that a graph hardly grows with them."""

from collections.abc import Hashable, Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional


def by_width(widths: Sequence[int], kinds: Sequence[Hashable]) -> list[list[int]]:
    """Groups of views of one kind, in which padding to the widest at most doubles a view."""
    groups: list[list[int]] = []
    for view in sorted(range(len(widths)), key=lambda view: -widths[view]):
        fitting = (
            group
            for group in groups
            if kinds[group[0]] == kinds[view] and widths[group[0]] <= max(2 * widths[view], 16)
        )
        if group := next(fitting, None):
            group.append(view)
        else:
            groups.append([view])
    return sorted(map(sorted, groups))


def padded_stack(tensors: Sequence[Tensor], value: float = 0) -> Tensor:
    sizes = [max(own) for own in zip(*(tensor.shape for tensor in tensors), strict=True)]
    ends = [[size - own for size, own in zip(sizes, t.shape, strict=True)] for t in tensors]
    return torch.stack(
        [
            functional.pad(tensor, [n for end in reversed(own) for n in (0, end)], value=value)
            for tensor, own in zip(tensors, ends, strict=True)
        ]
    )


class PaddedColumns(nn.Module):
    """From G views side by side to G × B × the widest. A view is padded with its last column."""

    places: Tensor

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        starts, last = torch.tensor([0, *accumulate(widths)][:-1]), torch.tensor(widths) - 1
        self.register_buffer(
            "places", starts[:, None] + torch.arange(max(widths)).minimum(last[:, None])
        )

    def forward(self, pieces: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(pieces), 1)[:, self.places].transpose(0, 1)

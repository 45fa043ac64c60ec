"""Group the patterns of present views, so that each group gets thresholds of its own."""

import torch
from torch import Tensor

MOST_GROUPS = 128


class Patterns:
    """A group is `present @ code`: one bit for each leading view, and a count of the others.

    With up to seven views every pattern is a group by itself.
    """

    def __init__(self, importance: Tensor) -> None:
        views = len(importance)
        fitting = [k for k in range(views + 1) if 2**k * (views - k + 1) <= MOST_GROUPS]
        bits = max(fitting, default=0)
        order = importance.argsort(descending=True, stable=True)
        self._leading, self._others = order[:bits], order[bits:]
        self.count: int = 2**bits * (views - bits + 1)
        self.code = torch.full((views,), 2.0**bits)
        self.code[self._leading] = 2.0 ** torch.arange(bits)

    def masks(self, group: int, present: Tensor, generator: torch.Generator) -> Tensor:
        """For each row, a mask of `group` from the views it has, or as near to one as it gets."""
        bits = len(self._leading)
        masks = torch.zeros_like(present)
        masks[:, self._leading] = ((group >> torch.arange(bits)) & 1).float()
        has = present[:, self._others]
        rank = (torch.rand(has.shape, generator=generator) - has).argsort(1).argsort(1)
        masks[:, self._others] = (rank < group >> bits).float()
        return masks * present

"""Move a recording away from the training rows where a plain statistic shows a broken sensor.

One flat or clipped channel changes few of a thousand features, so their distance would miss it.
The limits come from the training rows alone, and no fault is used to fit them.
"""

import torch
from torch import Tensor, nn

from viewfuse_training.encoders.rocket import Arrays

MARGIN, FEW_ROWS = 0.7, 8.0
"""Beyond the most extreme training row, a limit lies this share of that row's distance from the
median, which follows a long tail, and 8 / √rows deviations."""
FARTHEST = 4.0
"""In deviations of every feature. It is reached half a deviation beyond a limit."""
ROWS_PER_STATISTIC = 4
"""With fewer, how the statistics go together would be mostly chance."""


class StatisticLimits(nn.Module):
    """(features − centre)·gain + excess·direction, for a fixed direction of ±1."""

    centre: Tensor
    gain: Tensor
    direction: Tensor
    bounds: Tensor
    offsets: Tensor

    def __init__(self, arrays: Arrays) -> None:
        super().__init__()
        for name in ("centre", "gain", "direction", "bounds", "offsets"):
            self.register_buffer(name, arrays[name])

    def forward(self, features: Tensor, statistics: Tensor) -> Tensor:
        excess = torch.addmm(self.offsets, statistics, self.bounds).amax(1, keepdim=True)
        return (features - self.centre) * self.gain + excess.clamp(0, FARTHEST) * self.direction


def fit_limits(statistics: Tensor, floors: Tensor, width: int) -> dict[str, Tensor]:
    """Limits on each statistic, and on what is left of it once the others have predicted it.

    The latter show a channel that is out of line with the rest. `floors` are the least deviations.
    """
    rows, count = statistics.shape
    statistics, maps = statistics.double(), torch.eye(count).double()
    if rows >= ROWS_PER_STATISTIC * count:
        precision = (statistics.T.cov().view(count, count) + floors.square().diag()).inverse()
        maps, floors = torch.cat([maps, precision / precision.diagonal()], 1), floors.repeat(2)
    mapped = statistics @ maps
    spread = mapped.std(0, correction=0).maximum(floors)
    both = torch.cat([maps, -maps], dim=1) / spread.repeat(2)
    found = statistics @ both
    tail = (found.amax(0) - found.median(0).values).clamp(min=2)
    limits = found.amax(0) + MARGIN * tail + FEW_ROWS / rows**0.5
    return {
        "bounds": (2 * FARTHEST * both).float(),
        "offsets": (-2 * FARTHEST * limits).float(),
        "direction": torch.randn(width).sign(),
    }

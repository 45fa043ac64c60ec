"""A date as features: its place in the year, the week and the day, and in the training range."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from viewfuse.batch import Array

DAY = 86_400.0
WEEK, YEAR = 7 * DAY, 365.2425 * DAY
STEPS = {YEAR: 1.0, WEEK: DAY, DAY: 1.0}
"""Each cycle, and the step in which it moves: a weekday lasts until midnight."""
COVERED = {YEAR: 51 * WEEK, WEEK: 6 * DAY, DAY: DAY * 23 / 24}
"""The span of training dates that shows the whole of a cycle."""


def find_cycles(times: Array, span: float) -> tuple[float, ...]:
    """The cycles that `span` covers, and in which `times` vary. The longest is first."""
    varied = [cycle for cycle, step in STEPS.items() if np.ptp(times // step % (cycle / step))]
    return tuple(cycle for cycle in varied if span >= COVERED[cycle])


class Calendar(nn.Module):
    """Times t in seconds, each with its training range and cycles, as features from 0 to 1.

    A cycle of length P gives ½ + ½·sin(2π·t / P), and the cosine. The trend is t's place in the
    range. A time outside the range has the trend of one inside it: it is moved by years, and then
    by the longest cycle. So it is not strange, and a season is never carried on as a trend.

    The waves of all columns come first, then their trends. `columns` says whose each feature is.
    """

    def __init__(self, dates: Sequence[tuple[int, float, float, Sequence[float]]]) -> None:
        """Each of `dates` is a column's position, first and last time, and cycles."""
        super().__init__()
        waves, trends = [], []
        for column, first, last, cycles in dates:
            waves += [(column, STEPS[c], c, shift) for c in cycles for shift in (0, 0.25)]
            # 52 weeks keep the weekday. A longer range needs no wrapping, and gets none.
            wrap = 1e15 if YEAR in cycles else 52 * WEEK
            trends.append((column, first, last - first, wrap, max(cycles, default=1e-3)))
        self.columns = [column for column, *_ in (*waves, *trends)]
        self.waves, self.trends = (
            [torch.from_numpy(np.array(field)) for field in zip(*table, strict=True)]
            for table in (waves, trends)
        )

    def forward(self, raw: Tensor) -> list[Tensor]:
        """All in float64: float32 would round a time to minutes, and a sine by the device."""
        features = []
        if self.waves:
            columns, step, cycle, shift = self.waves
            turns = (raw.index_select(1, columns) / step).floor() * (step / cycle) + shift
            features.append((((turns - turns.floor()) * math.tau).sin() * 0.5 + 0.5).float())
        columns, first, span, wrap, cycle = self.trends
        time = raw.index_select(1, columns) - first
        time = time - ((time - span / 2) / wrap + 0.5).floor() * wrap
        early, late = (time / cycle).floor(), ((time - span) / cycle).ceil()
        time = time - (early.clamp(max=0) + late.clamp(min=0)) * cycle
        return [*features, (time / span).float().clamp(0, 1)]

"""Scale raw vectors to their training range."""

import numpy as np
import torch
from torch import Tensor, nn

from viewfuse.artifact.manifest import ViewSpec

LIMIT = 1e4
"""Scaled values stop here: far enough to look strange, and near enough to square in float32."""
LOG_RATE = 4.0
"""An excess d beyond the bulk becomes log(1 + 4d) / 4, so that 1,000 bulks count as two."""


class Scaler(nn.Module):
    """x ↦ (x − low) / (high − low), with each category spread over columns of 0 and 1.

    The subtraction is in float64, since float32 has no digits left for a feature offset by 1e6.
    A feature with extreme values is compressed: linear in its bulk, and a logarithm outside it.
    """

    low: Tensor
    gain: Tensor
    columns: Tensor
    codes: Tensor
    numeric: Tensor
    log_gain: Tensor

    def __init__(self, spec: ViewSpec) -> None:
        super().__init__()
        low, high = np.array(spec.low), np.array(spec.high)
        for column, ends in spec.bulk.items():
            low[column], high[column] = ends
        gain = 1 / np.where(high - low > 1e-30, high - low, np.maximum(np.abs(low), 1))
        text = list(spec.categories)
        low[text], gain[text] = 0, 1
        pairs = [(c, code) for c, known in spec.categories.items() for code in range(len(known))]
        numeric = [column for column in range(spec.width) if column not in spec.categories]
        self.width = len(numeric) + len(pairs)
        self.has_categories, self.has_extremes = bool(pairs), bool(spec.bulk)
        first, last = _compressed(torch.tensor((np.array([spec.low, spec.high]) - low) * gain))
        marks = torch.tensor([column in spec.bulk for column in range(spec.width)])
        self.register_buffer("log_gain", torch.where(marks, 1 / (last - first), 0).float())
        self.register_buffer("low", torch.tensor(low))
        self.register_buffer("gain", torch.tensor(gain))
        self.register_buffer("numeric", torch.tensor(numeric, dtype=torch.int64))
        self.register_buffer("columns", torch.tensor([c for c, _ in pairs], dtype=torch.int64))
        self.register_buffer("codes", torch.tensor([float(code) for _, code in pairs]))

    def forward(self, raw: Tensor) -> Tensor:
        scaled = ((raw - self.low) * self.gain).float()
        if self.has_extremes:
            scaled = torch.where(self.log_gain > 0, _compressed(scaled) * self.log_gain, scaled)
        scaled = scaled.clamp(-LIMIT, LIMIT)
        if not self.has_categories:
            return scaled
        one_hot = (scaled.index_select(1, self.columns) == self.codes).float()
        return torch.cat([scaled.index_select(1, self.numeric), one_hot], dim=1)


def _compressed(values: Tensor) -> Tensor:
    inside = values.clamp(0, 1)
    # The clamp only keeps float32 finite.
    outside = LOG_RATE * (values - inside).clamp(-1e10, 1e10)
    return inside + ((outside.relu() + 1).log() - (outside.neg().relu() + 1).log()) / LOG_RATE

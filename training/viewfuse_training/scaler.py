"""Scale raw vectors to their training range."""

import numpy as np
import torch
from torch import Tensor, nn

from viewfuse.manifest import ViewSpec

LIMIT = 1e4
"""Scaled values stop here: far enough to look strange, and near enough to square in float32."""
BEND = 4.0


class Scaler(nn.Module):
    """x ↦ (x − low) / (high − low), with each category spread over columns of 0 and 1.

    The subtraction is in float64, since float32 has no digits left for a feature offset by 1e6.
    A feature with extreme values is scaled to its bulk, and grows as a logarithm outside that.
    """

    low: Tensor
    gain: Tensor
    columns: Tensor
    codes: Tensor
    numeric: Tensor
    compressed: Tensor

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
        marks = [float(column in spec.bulk) for column in range(spec.width)]
        self.register_buffer("compressed", torch.tensor(marks))
        self.register_buffer("low", torch.tensor(low))
        self.register_buffer("gain", torch.tensor(gain))
        self.register_buffer("numeric", torch.tensor(numeric, dtype=torch.int64))
        self.register_buffer("columns", torch.tensor([c for c, _ in pairs], dtype=torch.int64))
        self.register_buffer("codes", torch.tensor([float(code) for _, code in pairs]))

    def forward(self, raw: Tensor) -> Tensor:
        scaled = ((raw - self.low) * self.gain).float().clamp(-LIMIT, LIMIT)
        if self.has_extremes:
            inside = scaled.clamp(0, 1)
            outside = scaled - inside
            bent = (BEND * outside.relu() + 1).log() - (BEND * outside.neg().relu() + 1).log()
            scaled = torch.where(self.compressed > 0.5, inside + bent / BEND, scaled)
        if not self.has_categories:
            return scaled
        one_hot = (scaled.index_select(1, self.columns) == self.codes).float()
        return torch.cat([scaled.index_select(1, self.numeric), one_hot], dim=1)

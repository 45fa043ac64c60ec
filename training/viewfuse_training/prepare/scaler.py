"""Scale raw vectors so that their units do not matter."""

import numpy as np
import torch
from torch import Tensor, nn

from viewfuse.schema.scaling import SparseScale
from viewfuse.schema.views.vector import VectorView

LIMIT = 1e4
"""Scaled values stop here: far enough to look strange, and near enough to square in float32."""
LOG_RATE = 4.0
"""An excess d beyond the bulk becomes log(1 + 4d) / 4, so that 1,000 bulks count as two."""
LENGTH_WEIGHT = 0.25
"""Of a sparse row's log length beside its direction. Ordinary lengths then hardly move a row,
while a wrong unit or dense noise moves it as far as other words would."""


class Scaler(nn.Module):
    """x ↦ (x − low) / (high − low), with each category spread over columns of 0 and 1.

    The subtraction is in float64, since float32 has no digits left for a feature offset by 1e6.
    A feature with extreme values is compressed: linear in its bulk, and a logarithm outside it.
    An unused feature is always 0. Several views can be scaled in one pass, side by side.
    """

    fill: Tensor
    low: Tensor
    gain: Tensor
    log_gain: Tensor
    columns: Tensor
    codes: Tensor

    def __init__(self, *specs: VectorView) -> None:
        super().__init__()
        self.specs, self.widths = specs, list[int]()
        sources, start = list[tuple[int, int]](), 0
        for spec in specs:
            own = [(column, -1) for column in range(spec.width) if column not in spec.categories]
            own += [(c, code) for c, known in spec.categories.items() for code in range(len(known))]
            sources += [(start + column, code) for column, code in own]
            self.widths.append(len(own))
            start += spec.width
        low, gain, log_gain = map(torch.cat, zip(*map(_coefficients, specs), strict=True))
        columns, codes = torch.tensor(sources).T.contiguous()
        self.has_categories, self.has_extremes = bool((codes >= 0).any()), bool(log_gain.any())
        fills = [value for spec in specs for value in spec.fill or [0.0] * spec.width]
        self.register_buffer("fill", torch.tensor(fills, dtype=torch.float64))
        self.register_buffer("low", low)
        self.register_buffer("gain", gain)
        self.register_buffer("log_gain", log_gain)
        self.register_buffer("columns", columns)
        self.register_buffer("codes", codes.float())

    def forward(self, raw: Tensor) -> Tensor:
        scaled = ((torch.where(raw == raw, raw, self.fill) - self.low) * self.gain).float()
        if self.has_extremes:
            scaled = torch.where(self.log_gain > 0, _compressed(scaled) * self.log_gain, scaled)
        scaled = scaled.clamp(-LIMIT, LIMIT)
        if not self.has_categories:
            return scaled
        spread = scaled.index_select(1, self.columns)
        return torch.where(self.codes < 0, spread, (spread == self.codes).float())


class SparseScaler(nn.Module):
    """x ↦ (u / ‖u‖, w·log(1 + ‖u‖)), where u is the signed root of each used column × its gain.

    By its range, a word seen once would count as much as the commonest, and by the plain distance
    a text would be nearest to the shortest texts. The direction of the roots compares texts by
    their words, and the last feature keeps what the length can tell.
    """

    columns: Tensor
    gains: Tensor

    def __init__(self, scale: SparseScale) -> None:
        super().__init__()
        self.register_buffer("columns", torch.tensor(scale.columns))
        self.register_buffer("gains", torch.tensor(scale.gains, dtype=torch.float64))

    def forward(self, raw: Tensor) -> Tensor:
        raw = torch.where(raw == raw, raw, 0.0)
        scaled = (
            (raw.index_select(1, self.columns) * self.gains).float().clamp(-(LIMIT**2), LIMIT**2)
        )
        return direction_and_length(scaled / (scaled.abs() + 1e-20).sqrt())


def direction_and_length(roots: Tensor) -> Tensor:
    length = torch.linalg.vector_norm(roots, dim=1, keepdim=True)
    return torch.cat([roots / (length + 1e-10), LENGTH_WEIGHT * (length + 1).log()], dim=1)


def vector_stem(spec: VectorView) -> nn.Module:
    return SparseScaler(spec.sparse) if spec.sparse else Scaler(spec)


def _coefficients(spec: VectorView) -> tuple[Tensor, Tensor, Tensor]:
    """Each column's offset and gain, and its gain after compression, which is 0 without that."""
    low, high = np.array(spec.low), np.array(spec.high)
    for column, ends in spec.bulk.items():
        low[column], high[column] = ends
    # Format 1 lists no column as unused, and gives a constant one the scale of its value.
    gain = 1 / np.where(high - low > 1e-30, high - low, np.maximum(np.abs(low), 1))
    text = list(spec.categories)
    low[text], gain[text] = 0, 1
    first, last = _compressed(torch.tensor((np.array([spec.low, spec.high]) - low) * gain))
    marks = torch.tensor([column in spec.bulk for column in range(spec.width)])
    gain[list(spec.unused)] = 0
    return torch.tensor(low), torch.tensor(gain), torch.where(marks, 1 / (last - first), 0).float()


def _compressed(values: Tensor) -> Tensor:
    inside = values.clamp(0, 1)
    # The clamp only keeps float32 finite.
    outside = (values - inside).clamp(-1e10, 1e10)
    return inside + outside.sign() * (LOG_RATE * outside.abs() + 1).log() / LOG_RATE

"""A network for signals and sounds that is trained from scratch."""

import math

import torch
from torch import Tensor, nn

from viewfuse_training.encoders.encoder import Encoder
from viewfuse_training.encoders.recordings import last_steps
from viewfuse_training.encoders.settings import EncoderSettings

FILTERS, TAPS, DILATIONS = 64, 5, (1, 3, 9)
USUAL_POSITIONS = 64
"""The first layer strides so that a recording of the median length has about this many."""


class TemporalConvolution(Encoder):
    """Residual dilated convolutions (Bai et al., 2018), then each filter's mean and greatest value.

    It takes rows × channels × steps, whose last channel is 1 where the recording has a sample.
    Every layer is 0 elsewhere, as past a batch's end, so padding changes nothing.
    """

    width = 2 * FILTERS

    def __init__(self, example: Tensor, settings: EncoderSettings) -> None:
        super().__init__()
        self.stride = math.ceil(float(example[:, -1].sum(1).median()) / USUAL_POSITIONS) or 1
        reach = max(TAPS // 2, self.stride)
        self.first = nn.Conv1d(example.shape[1] - 1, FILTERS, 2 * reach + 1, self.stride, reach)
        self.layers = nn.ModuleList(
            nn.Conv1d(FILTERS, FILTERS, TAPS, padding=TAPS // 2 * d, dilation=d) for d in DILATIONS
        )
        self.norm = nn.LayerNorm(self.width)

    def forward(self, rows: Tensor) -> Tensor:
        known = (rows[:, -1:] > 0.5).float()
        if not torch.onnx.is_in_onnx_export():  # For a graph, the runtime trims.
            longest = last_steps(known).max().clamp(min=1).long()
            rows, known = rows[:, :, :longest], known[:, :, :longest]
        inside = known[:, :, :: self.stride]
        hidden = self.first(rows[:, :-1] * known).relu() * inside
        for layer in self.layers:
            hidden = hidden + layer(hidden).relu() * inside
        mean = hidden.sum(2) / inside.sum(2).clamp(min=1)
        return self.norm(torch.cat([mean, hidden.amax(2)], dim=1))

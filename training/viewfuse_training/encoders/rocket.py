"""Fixed random convolutions, pooled over time, after MiniRocket (Dempster et al., 2021).

A feature is the share of time in which a kernel's response lies above a threshold. Unlike there,
the step is a steep ramp, so that rounding cannot tip it, and time is weighted, so that padding and
missing samples do not count. Nothing here sees a label.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

TAPS = 9
LEAST_SPREAD = 0.01
"""Of a kernel's usual response. It bounds the ramp's slope where a recording is flat."""
POOLED_SPREAD = 0.1
"""Of the mean deviation, added to each feature's own, so that a steady one stays small."""
THRESHOLD_ROWS, SCALE_ROWS = 96, 128
"""The recordings that thresholds are drawn from, and those that scale the features."""
STEP_CELLS = 2**20
"""Of the responses that training holds at once, which then stay in the processor's cache."""

Arrays = Mapping[str, Tensor]


class Bank(NamedTuple):
    """Kernels with one dilation, and their input."""

    kernels: Tensor
    """K × channels × taps."""
    dilation: int
    x: Tensor


class Convolutions(nn.Module):
    """h = clamp(x ∗ kernel + offset, 0, 1), for each of a kernel's offsets, pooled by `weights`."""

    offsets: Tensor

    def __init__(self, arrays: Arrays) -> None:
        super().__init__()
        self.stride, *dilations = arrays["steps"].tolist()
        self.layers = nn.ModuleList(
            _layer(arrays[f"kernels{number}"], dilation, self.stride)
            for number, dilation in enumerate(dilations)
        )
        self.register_buffer("offsets", arrays["thresholds"])

    def forward(self, inputs: Sequence[Tensor], weights: Tensor) -> Tensor:
        """From each bank's B × channels × T, and B × ⌈T / stride⌉ × P, to B × Q × K × P."""
        if torch.onnx.is_in_onnx_export():
            return self._pool(weights, *inputs)
        step = max(STEP_CELLS // (self.offsets.numel() * weights.shape[1]), 1)
        return torch.cat([*map(self._pool, *(own.split(step) for own in (weights, *inputs)))])

    def _pool(self, weights: Tensor, *inputs: Tensor) -> Tensor:
        found = torch.cat([layer(x) for layer, x in zip(self.layers, inputs, strict=True)], dim=1)
        return (found.unsqueeze(1) + self.offsets).clamp_(0, 1) @ weights.unsqueeze(1)


def fit_convolutions(
    banks: Sequence[Bank], weights: Tensor, *, thresholds: int, ramp: float, stride: int = 1
) -> dict[str, Tensor]:
    """The arrays of `Convolutions`, from recordings in random order.

    Each threshold is the response at a random moment of a random recording, so quiet and lively
    ones both get their share. A ramp is `ramp` times as wide as the quietest of these responses.
    """
    arrays = {"steps": torch.tensor([stride, *(bank.dilation for bank in banks)])}
    weights, offsets = weights[:THRESHOLD_ROWS, :, 0] + 1e-12, []
    for number, bank in enumerate(banks):
        count = len(bank.kernels)
        rows = torch.randint(len(weights), (thresholds, count))
        own = _layer(bank.kernels, bank.dilation, stride)(bank.x[:THRESHOLD_ROWS])[
            rows, torch.arange(count)
        ]
        moments = torch.multinomial(weights[rows.flatten()], 1).view(thresholds, count, 1)
        spread = weighted_moments(own, weights[rows])[1]
        gain = 1 / (ramp * (spread.amin(0) + LEAST_SPREAD * spread.mean(0)) + 1e-5)
        arrays[f"kernels{number}"] = bank.kernels * gain.unsqueeze(2)
        offsets.append(0.5 - own.gather(2, moments) * gain)
    return arrays | {"thresholds": torch.cat(offsets, dim=1)}


def _layer(kernels: Tensor, dilation: int, stride: int) -> nn.Module:
    count, channels, taps = kernels.shape
    layer = nn.Conv1d(
        channels, count, taps, stride, taps // 2 * dilation, dilation, bias=False, device="meta"
    )
    layer.weight = nn.Parameter(kernels, requires_grad=False)
    return layer


def mix_channels(count: int, channels: int, most: int) -> Tensor:
    """Count × channels × 1: signs for 1 to `most` random channels, and mostly for few."""
    sizes = ((min(channels, most) + 1) ** torch.rand(count, 1)).long()
    chosen = torch.rand(count, channels).argsort(1) < sizes
    return (chosen * torch.randn(count, channels).sign()).unsqueeze(2)


def weighted_moments(x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the deviation along the last axis, which stays. `weights` add up to 1."""
    mean = (x * weights).sum(-1, keepdim=True)
    apart = x - mean
    return mean, (apart * apart * weights).sum(-1, keepdim=True).sqrt()


def time_weights(weights: Tensor, count: int) -> Tensor:
    """From B × 1 × T to B × T × `count`: a mean, and cosines that tell early from late.

    Time runs with the weights, from 0 to 1, so recordings of different lengths line up.
    """
    weights = weights / weights.sum(2, keepdim=True).clamp(min=1e-12)
    if count > 1:
        turns = math.pi * torch.arange(count, device=weights.device)[:, None]
        weights = weights * ((weights.cumsum(2) - weights / 2) * turns).cos()
    return weights.transpose(1, 2)


def standardise(features: Tensor, blocks: Tensor, shares: Sequence[float]) -> dict[str, Tensor]:
    """The `centre` and `gain` that give each block of features its share of a mean variance of 1.

    `features` is rows × features × poolings, and `blocks` has each feature's number of a block.
    A feature's poolings share a gain.
    """
    variance = features.var(0, correction=0)
    spread, gain = variance.sum(1).sqrt(), torch.ones(len(blocks))
    for block, share in enumerate(shares):
        own = spread[blocks == block]
        even = 1 / (own + POOLED_SPREAD * own.mean() + 1e-4)
        total = share / sum(shares) * variance.numel()
        gain[blocks == block] = even * (total / (own * even).square().sum().clamp(min=1)).sqrt()
    return {"centre": features.mean(0).flatten(), "gain": gain.repeat_interleave(features.shape[2])}

"""The stems of a signal: `rocket`, which gives features, and the samples for a network."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from viewfuse.data.dataset import ViewData
from viewfuse.errors import DataError, InputError, placed
from viewfuse.schema.views.base import ViewSpec
from viewfuse.schema.views.recording import lengths
from viewfuse.schema.views.signal import (
    MOST_SAMPLES,
    MOST_STEPS,
    SignalView,
    read_signal,
    without_zero_end,
)
from viewfuse_training.encoders.checkpoint import ModelFiles
from viewfuse_training.encoders.limits import StatisticLimits, fit_limits
from viewfuse_training.encoders.recordings import (
    ROOM,
    fitting_rows,
    last_steps,
    read_weights,
    step_numbers,
    trim,
    with_weights,
)
from viewfuse_training.encoders.rocket import (
    SCALE_ROWS,
    TAPS,
    Arrays,
    Bank,
    Convolutions,
    fit_convolutions,
    mix_channels,
    standardise,
    time_weights,
)
from viewfuse_training.encoders.settings import EncoderSettings

DILATIONS, KERNELS, LEVEL_KERNELS, THRESHOLDS, RAMP = 8, 32, 96, 3, 0.2
"""`KERNELS` is for each dilation."""
LEVEL_SHARE = 0.4
"""Of the features of levels, against those of shapes."""
FEW_CHANNELS = 3
"""A view with no more has twice the kernels, which then cost little."""
MOST_MIXED = 2
USUAL_POSITIONS, MOST_POSITIONS = 512, 2048
"""At which the kernels are tried in a recording of the median length, and in the longest."""
REACH, FADING = 8, 3.0
"""A missing sample is a mean of those within 8 steps, whose weight falls to a third with each."""
RARE_ZEROS = 0.01
"""Where fewer of the recordings' other steps are all 0, zeros at their ends are padding."""
LIMIT, QUIET = 1e4, 1e-4
"""In a channel's deviations: the largest value, and a change that counts as none."""


class Scaled(NamedTuple):
    values: Tensor
    """B × C × T, in each channel's deviations, with 0 after the recording's end."""
    shapes: Tensor
    """The same less each recording's own means."""
    known: Tensor
    counted: Tensor
    """B × 1 × T: 1 where any channel is `known`."""


class Samples(nn.Module):
    """Give every channel one scale, and bridge its missing samples."""

    middle: Tensor
    scale: Tensor
    bridge: Tensor

    def __init__(self, arrays: Arrays) -> None:
        super().__init__()
        self.channels = len(arrays["middle"])
        self.register_buffer("middle", arrays["middle"])
        self.register_buffer("scale", arrays["scale"])
        fading = FADING ** -torch.arange(-REACH, REACH + 1.0).abs()
        self.register_buffer("bridge", fading.repeat(2 * self.channels, 1, 1))

    def read(self, raw: Tensor, known: Tensor) -> Scaled:
        x = ((raw - self.middle) * self.scale).float()
        x = torch.where(known > 0, x, 0).clamp(-LIMIT, LIMIT)
        mean = x.sum(2, keepdim=True) / known.sum(2, keepdim=True).clamp(min=1)
        x, counted = (x - mean) * known, known.amax(1, keepdim=True)
        both = torch.cat([x, known], dim=1)
        near = functional.conv1d(both, self.bridge, padding=REACH, groups=2 * self.channels)
        sums, counts = near.split([self.channels] * 2, dim=1)
        inside = (step_numbers(counted) <= last_steps(counted)).float()
        shapes = x + (inside - known) * sums / (counts + FADING**-REACH)
        return Scaled(shapes + mean * inside, shapes, known, counted)

    def forward(self, raw: Tensor) -> Tensor:
        """For a network: the channels, and last 1 for each step that has a sample."""
        scaled = self.read(*trim(raw, shorten=False))
        return torch.cat([scaled.values, scaled.counted], dim=1)

    def statistics(self, scaled: Scaled) -> Tensor:
        """Each channel's mean, the logs of its deviation and of its mean step, and the share of
        samples that repeat its extremes. Then their means, and the log distance from 0."""
        x, shapes, known, _ = scaled
        pairs, changes = known[:, :, 1:] * known[:, :, :-1], (x[:, :, 1:] - x[:, :, :-1]).abs()
        unknown = (1 - known) * (2 * LIMIT)
        highest, lowest = (x - unknown).amax(2, keepdim=True), (x + unknown).amin(2, keepdim=True)
        inner = ((x < highest) & (x > lowest)).float() * known
        moves = pairs * inner[:, :, 1:]
        terms = known, x * known, (shapes * known).square(), inner, pairs, changes * pairs
        counts, total, squares, inside, paired, changed, moved, repeated = (
            term.sum(2, keepdim=True) for term in (*terms, moves, moves * (changes <= 0))
        )
        counts = counts.clamp(min=1)
        mean, variance = total / counts, squares / counts
        # A coarse sensor repeats all its values, and a clipped one only the extremes.
        ties = (1 - (inside + 2) / counts) * (1 - 2 * repeated / (moved + 1)).relu()
        sizes = (torch.cat([variance.sqrt(), changed / paired.clamp(min=1)], dim=2) + QUIET).log()
        own = torch.cat([mean, sizes, ties], dim=2)
        level = mean + (self.middle * self.scale).float().clamp(-LIMIT, LIMIT)
        energy = ((level * level + variance).mean(1) + QUIET**2).log() / 2
        return torch.cat([own.flatten(1), own.mean(1), energy], dim=1)


class Rocket(nn.Module):
    """Kernels of nine taps see each recording's shape, and kernels of one tap its levels."""

    def __init__(self, arrays: Arrays) -> None:
        super().__init__()
        self.samples, self.limits = Samples(arrays), StatisticLimits(arrays)
        self.convolutions = Convolutions(arrays)

    def forward(self, raw: Tensor) -> Tensor:
        scaled, own = self.samples.read(*trim(raw)), self.convolutions
        inputs = [scaled.shapes] * (len(own.layers) - 1) + [scaled.values]
        features = own(inputs, _pooling(scaled, own.stride)).flatten(1)
        return self.limits(features, self.samples.statistics(scaled))


def signal_stem(spec: ViewSpec, files: Mapping[str, bytes]) -> nn.Module:
    assert isinstance(spec, SignalView)
    return (Rocket if spec.encoder == "rocket" else Samples)(read_weights(spec, files))


@torch.no_grad()
def describe_signal(
    fields: dict[str, Any],
    position: int,
    view: ViewData,
    settings: EncoderSettings,
    checkpoint: ModelFiles | None,
) -> tuple[ViewSpec, dict[str, bytes]]:
    sizes, low, high, zeros_pad = _survey(fields["name"], view)
    steps = min(ROOM * int(sizes.max()), MOST_STEPS, MOST_SAMPLES // len(low))
    spec = SignalView(
        **fields,
        width=len(low) * steps,
        channels=len(low),
        low=low,
        high=high,
        features=view.features if view.columns_hold else None,
        columns_hold=view.columns_hold,
        zeros_pad=zeros_pad,
    )
    raw = fitting_rows(spec, view.values, sizes)
    arrays = _scales(raw)
    if spec.encoder == "rocket":
        arrays |= _fit_rocket(Samples(arrays), raw, float(np.median(lengths(raw.numpy()))), steps)
    return with_weights(spec, position, arrays)


def _survey(name: str, view: ViewData) -> tuple[Any, list[float], list[float], bool]:
    """Each row's steps, each channel's range and `zeros_pad`, from one recording at a time."""
    sizes, ends = np.zeros(len(view.values), dtype=int), None
    zeros = steps = 0
    for row, value in enumerate(view.values):
        with placed(row=row, view=name):
            if (samples := read_signal(value, view.missing)) is None:
                continue
            own = np.fmax.reduce([-samples, samples], axis=2)
            if ends is not None and own.shape != ends.shape:
                expected = f"expected {ends.shape[1]} channels, as before, got {len(samples)}"
                raise InputError(expected, code="wrong_shape")
        sizes[row], ends = samples.shape[1], own if ends is None else np.fmax(ends, own)
        inner = without_zero_end(samples)
        if inner.any():
            zeros, steps = zeros + (inner == 0).all(axis=0).sum(), steps + inner.shape[1]
    if ends is None:
        raise DataError(f"view '{name}' has no sample in any row", code="empty_view")
    low, high = np.nan_to_num([-ends[0], ends[1]]).tolist()
    return sizes, low, high, bool(zeros < RARE_ZEROS * steps)


def _scales(raw: Tensor) -> dict[str, Tensor]:
    """Each channel's median, and one over its mean distance from that. Medians over the rows keep
    one wild recording from setting either."""
    middle = raw.nanmedian(2).values.nanmedian(0).values.nan_to_num()[:, None]
    apart = (raw - middle).abs().nanmean(2)
    spread = apart.nanquantile(0.75, dim=0).nan_to_num()
    spread = spread.where(spread > 0, apart.nanmean(0).nan_to_num())[:, None]
    return {"middle": middle, "scale": 1 / spread.where(spread > 0, middle.abs().clamp(min=1))}


def _pooling(scaled: Scaled, stride: int) -> Tensor:
    return time_weights(scaled.counted[:, :, ::stride], 1)


def _fit_rocket(samples: Samples, raw: Tensor, usual: float, steps: int) -> dict[str, Tensor]:
    scaled, channels = samples.read(*trim(raw)), samples.channels
    # An even stride would meet only one phase of the commonest short cycles.
    stride = math.ceil(max(usual / USUAL_POSITIONS, steps / MOST_POSITIONS)) | 1
    spread = np.geomspace(1, max((usual - 1) / (TAPS - 1), 1) + 0.99, DILATIONS).astype(int)
    banks = []
    for dilation, times in zip(*np.unique(spread, return_counts=True), strict=True):
        count = KERNELS * int(times) * (2 if channels <= FEW_CHANNELS else 1)
        # As in MiniRocket, three taps are 2 and six are −1, so a kernel ignores a level.
        taps = 3.0 * (torch.rand(count, 1, TAPS).argsort(2) < TAPS // 3) - 1
        kernels = taps * mix_channels(count, channels, MOST_MIXED)
        banks.append(Bank(kernels, int(dilation), scaled.shapes))
    banks.append(Bank(mix_channels(LEVEL_KERNELS, channels, MOST_MIXED), 1, scaled.values))
    weights = _pooling(scaled, stride)
    arrays = fit_convolutions(banks, weights, thresholds=THRESHOLDS, ramp=RAMP, stride=stride)
    found = Convolutions(arrays)([bank.x[:SCALE_ROWS] for bank in banks], weights[:SCALE_ROWS])
    of_levels = torch.arange(found.shape[2]).flip(0) < LEVEL_KERNELS
    arrays |= standardise(found.flatten(1, 2), of_levels.repeat(THRESHOLDS), (1, LEVEL_SHARE))
    # By chance a short recording repeats an extreme, or a quiet one has half the usual deviation.
    floors = torch.tensor([0.1, 0.1, 0.1, 0.02 + 1 / usual]).repeat(channels + 1)
    floors = torch.cat([floors, torch.tensor([0.1])]).double()
    return arrays | fit_limits(samples.statistics(scaled), floors, len(arrays["gain"]))

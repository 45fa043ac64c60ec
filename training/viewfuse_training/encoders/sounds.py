"""The stems of a sound: `mel`, which gives features, and the log-mel frames for a network."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from viewfuse.data.dataset import ViewData
from viewfuse.errors import DataError, placed
from viewfuse.schema.cells import is_missing
from viewfuse.schema.views.base import ViewSpec
from viewfuse.schema.views.sound import MOST_SECONDS, SoundView
from viewfuse_training.encoders.checkpoint import PREPROCESSOR, ModelFiles
from viewfuse_training.encoders.limits import StatisticLimits, fit_limits
from viewfuse_training.encoders.recordings import (
    ROOM,
    fitting_rows,
    read_weights,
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
    standardise,
    time_weights,
    weighted_moments,
)
from viewfuse_training.encoders.settings import EncoderSettings

HIGHEST_RATE, LEAST_SECONDS = 16_000, 5
WINDOW_SECONDS, HOP_SECONDS, LEAST_WINDOW = 0.025, 0.01, 128
BANDS, CEPSTRA, TOP = 40, 13, 0.925
"""The bands end at this share of the highest frequency, above which resampling cuts."""
FLOOR = 1e-6
"""Of a clip's largest power. What lies lower is hiss, or the rounding of its samples."""
LOUDNESS = 0.35
"""A frame weighs as its power to this, so that pauses count little and soft sounds still do."""
COLOURING = 0.4
"""The share of a clip's mean spectrum that is put down to the voice or the microphone."""
DILATIONS, KERNELS, RAMP, MIXED_SHARE, POOLINGS = (1, 2, 3, 4), 128, 1.0, 0.4, 3
SPECTRUM_SHARE = 0.1
"""Of the bands' means and deviations with the clip's level, against the kernels' features."""


class Frames(NamedTuple):
    bands: Tensor
    """B × bands × T: log powers, as shares of the clip's largest."""
    weights: Tensor
    """B × 1 × T, adding up to 1."""
    inside: Tensor
    level: Tensor
    """B × 1 × 1: the log of the largest amplitude of a band."""


class Spectrogram(nn.Module):
    """The power in each of `filters` under a Hann window, with a convolution as the transform."""

    waves: Tensor
    filters: Tensor

    def __init__(self, window: int, hop: int, filters: Tensor) -> None:
        """`window` is even, and `filters` is bands × (window / 2 + 1)."""
        super().__init__()
        self.hop, self.padding = hop, window // 2
        steps = torch.arange(window + 1.0).double()
        turns = 2 * math.pi * steps[: window // 2 + 1, None] * steps / window
        hann = (math.pi * steps / window).sin().square()
        self.register_buffer(
            "waves", (torch.cat([turns.cos(), turns.sin()]) * hann)[:, None].float()
        )
        self.register_buffer("filters", filters.repeat(1, 2).float())

    def forward(self, raw: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """B × bands × T, and 1 for each frame whose middle is a sample."""
        samples = torch.where(known > 0, raw, 0)
        parts = functional.conv1d(samples, self.waves, None, self.hop, self.padding)
        inside = known[:, :, :: self.hop]
        return self.filters @ (parts * parts) * inside, inside


class LogMel(nn.Module):
    def __init__(self, rate: int) -> None:
        super().__init__()
        window = max(2 * round(WINDOW_SECONDS * rate / 2), LEAST_WINDOW)
        mels = np.log1p(np.arange(window // 2 + 1) * rate / window / 700)
        # The first band starts above the bins into which a constant offset leaks.
        edges = np.linspace(mels[1], np.log1p(TOP * rate / 2 / 700), BANDS + 2)
        filters = (1 - np.abs(mels - edges[1:-1, None]) / (edges[1] - edges[0])).clip(0)
        self.spectrogram = Spectrogram(window, round(HOP_SECONDS * rate), torch.tensor(filters))

    def read(self, raw: Tensor, known: Tensor) -> Frames:
        power, inside = self.spectrogram(raw, known)
        peak = power.amax((1, 2), keepdim=True) + 1e-12
        power = power / peak + FLOOR
        weights = power.sum(1, keepdim=True) ** LOUDNESS * inside
        weights = weights / weights.sum(2, keepdim=True).clamp(min=1e-12)
        return Frames(power.log(), weights, inside, peak.log() / 2)

    def forward(self, raw: Tensor) -> Tensor:
        """For a network: the bands from about −2 to 2, and last 1 for each frame of the clip."""
        bands, _, inside, _ = self.read(*trim(raw, shorten=False))
        return torch.cat([(2 - bands * (4 / math.log(FLOOR))) * inside, inside], dim=1)


class Mel(nn.Module):
    """Random kernels on the cepstrum, pooled over the clip and by how early they respond."""

    cosines: Tensor
    usual: Tensor

    def __init__(self, rate: int, arrays: Arrays) -> None:
        super().__init__()
        self.frames, self.limits = LogMel(rate), StatisticLimits(arrays)
        self.convolutions = Convolutions(arrays)
        self.register_buffer("cosines", _cosines())
        self.register_buffer("usual", arrays["usual"])

    def forward(self, raw: Tensor) -> Tensor:
        raw, known = trim(raw)
        frames = self.frames.read(raw, known)
        cepstra = (self.cosines @ _uncoloured(frames) - self.usual) * frames.inside
        weights = time_weights(frames.weights, POOLINGS)
        pooled = self.convolutions([cepstra] * len(DILATIONS), weights)
        features = torch.cat([pooled.flatten(1), _spectrum(frames).flatten(1)], dim=1)
        return self.limits(features, _statistics(raw, known, frames))


def sound_stem(spec: ViewSpec, files: Mapping[str, bytes]) -> nn.Module:
    assert isinstance(spec, SoundView)
    return Mel(spec.rate, read_weights(spec, files)) if spec.encoder == "mel" else LogMel(spec.rate)


@torch.no_grad()
def describe_sound(
    fields: dict[str, Any],
    position: int,
    view: ViewData,
    settings: EncoderSettings,
    checkpoint: ModelFiles | None,
) -> tuple[ViewSpec, dict[str, bytes]]:
    """Nine files in ten reach the model's rate, or the band above would tell a file's origin."""
    preprocessor = checkpoint.json(PREPROCESSOR) if checkpoint else {}
    most = preprocessor.get("chunk_length", MOST_SECONDS)
    seconds, rates = _survey(fields["name"], view, most)
    rate = (
        preprocessor.get("sampling_rate")
        or settings.sample_rate
        or min(sorted(rates)[len(rates) // 10], HIGHEST_RATE)
    )
    width = rate * min(max(math.ceil(ROOM * seconds.max()), LEAST_SECONDS), most)
    spec = SoundView(**fields, width=width, rate=rate)
    raw = fitting_rows(spec, view.values, np.ceil(seconds * rate).astype(int))
    peak = float(raw.nan_to_num().abs().amax((1, 2)).median())
    spec = spec.model_copy(update={"low": (-peak,), "high": (peak,)})
    return (
        with_weights(spec, position, _fit_mel(rate, raw)) if spec.encoder == "mel" else (spec, {})
    )


def _survey(name: str, view: ViewData, most_seconds: float) -> tuple[Any, list[int]]:
    """Each row's seconds, and the files' rates, from their headers."""
    from viewfuse import sounds

    seconds, rates = np.zeros(len(view.values)), []
    for row, value in enumerate(view.values):
        if not is_missing(value):
            with placed(row=row, view=name), sounds.opened(value) as sound:
                sounds.check_length(sound, most_seconds)
                seconds[row] = max(sound.frames, 1) / sound.samplerate
                rates.append(sound.samplerate)
    if not rates:
        raise DataError(f"view '{name}' has no sound in any row", code="empty_view")
    return seconds, rates


def _cosines() -> Tensor:
    """The cepstrum, with the higher terms lifted by their root, since they are smaller."""
    orders = torch.arange(CEPSTRA)[:, None]
    waves = (math.pi * (torch.arange(BANDS) + 0.5) / BANDS * orders).cos()
    return waves * orders.clamp(min=0.5).sqrt() / BANDS


def _uncoloured(frames: Frames) -> Tensor:
    mean = (frames.bands * frames.weights).sum(2, keepdim=True)
    return frames.bands - COLOURING * (mean - mean.mean(1, keepdim=True))


def _spectrum(frames: Frames) -> Tensor:
    """Each band's mean and deviation, and last the level."""
    return torch.cat([*weighted_moments(frames.bands, frames.weights), frames.level], dim=1)


def _statistics(raw: Tensor, known: Tensor, frames: Frames) -> Tensor:
    """The level, and the share of the samples that lie within 2% of the largest."""
    sizes = torch.where(known > 0, raw, 0).abs()
    top = ((sizes / (sizes.amax(2, keepdim=True) + 1e-12) - 0.98) * 100).clamp(0, 1)
    return torch.cat([frames.level[:, 0], top.sum(2) / known.sum(2).clamp(min=1)], dim=1)


def _fit_mel(rate: int, raw: Tensor) -> dict[str, Tensor]:
    reader, pieces = LogMel(rate), [trim(piece, shorten=False) for piece in raw.split(16)]
    each = [reader.read(*piece) for piece in pieces]
    frames = Frames(*map(torch.cat, zip(*each, strict=True)))
    cepstra, weights = _cosines() @ _uncoloured(frames), time_weights(frames.weights, POOLINGS)
    arrays = {"usual": (cepstra * frames.weights).sum(2, keepdim=True).mean(0)}
    cepstra, banks = (cepstra - arrays["usual"]) * frames.inside, []
    for dilation in DILATIONS:
        mixed = torch.rand(KERNELS, CEPSTRA, 1) < MIXED_SHARE
        banks.append(Bank(torch.randn(KERNELS, CEPSTRA, TAPS) * mixed, dilation, cepstra))
    arrays |= fit_convolutions(banks, weights, thresholds=1, ramp=RAMP)
    pooled = Convolutions(arrays)([cepstra[:SCALE_ROWS]] * len(banks), weights[:SCALE_ROWS])[:, 0]
    scales = standardise(pooled, torch.zeros(pooled.shape[1]), [1])
    plain = standardise(spectrum := _spectrum(frames), torch.zeros(spectrum.shape[1]), [1])
    plain["gain"] *= math.sqrt(SPECTRUM_SHARE * pooled[0].numel() / spectrum.shape[1])
    arrays |= {name: torch.cat([scales[name], plain[name]]) for name in scales}
    found = torch.cat([_statistics(*piece, own) for piece, own in zip(pieces, each, strict=True)])
    # A recorder's gain is no fault, so only a level some 25 dB beyond all others counts.
    return arrays | fit_limits(found, torch.tensor([1.5, 0.003]).double(), len(arrays["gain"]))

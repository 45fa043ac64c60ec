"""What signals and sounds share: channels of samples, in recordings whose lengths differ."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from viewfuse.batch import Array
from viewfuse.schema.views.base import ViewSpec

_LAGS = (1, 2, 4, 8, 16, 32)


class Recording(ViewSpec):
    """The graph takes channels × `steps`, with NaN for a missing sample and after the last one."""

    channels: int = Field(1, gt=0)
    low: tuple[float, ...] | None = None
    high: tuple[float, ...] | None = None
    """With `low`, each channel's range in training."""
    weights: str | None = None
    """The role of the file with what the encoder has taken from the training rows."""

    is_padded: ClassVar[bool] = True

    @property
    def steps(self) -> int:
        """The longest recording that the model takes."""
        return self.width // self.channels

    @property
    def shape(self) -> tuple[int, ...]:
        return self.channels, self.steps

    @property
    def files(self) -> tuple[str, ...]:
        return (self.weights,) if self.weights else ()

    @property
    def measured(self) -> Array:
        return np.ones(self.shape, dtype=bool)

    @property
    def ranges(self) -> Array:
        """Channels × 1."""
        spans = np.subtract(self.high or [1.0], self.low or [0.0])
        return np.where(spans > 0, spans, 1)[:, None]

    def stretch(self, channel: int, start: int, stop: int) -> tuple[str, dict[str, float]]:
        """The name and the bounds of some steps of a channel, as an explanation gives them."""
        raise NotImplementedError

    def add_noise(self, inputs: Array, level: float, random: np.random.Generator) -> Array:
        """A sample gains N(0, level²) times its channel's range."""
        noisy, used = inputs.copy(), int(lengths(inputs).max(initial=0))
        shape = (len(inputs), self.channels, used)
        noisy[..., :used] += level * self.ranges * random.standard_normal(shape, dtype=np.float32)
        return noisy

    def as_points(self, inputs: Array) -> Array:
        """Each channel's mean, and the log of how much it changes over several lags."""
        middle = np.add(self.high or [0.0], self.low or [0.0])[:, None] / 2
        scaled = (inputs[..., : lengths(inputs).max(initial=1)] - middle) / self.ranges
        changes = [_mean(np.abs(scaled[..., lag:] - scaled[..., :-lag])) for lag in _LAGS]
        points = np.hstack([_mean(scaled).clip(-2, 2), *(np.log(c + 1e-4) / 5 for c in changes)])
        return points / np.sqrt(points.shape[1])

    def padded(self, samples: Array) -> Array:
        row = np.full(self.shape, np.nan, dtype=self.dtype)
        row[:, : samples.shape[1]] = samples
        return row


def lengths(inputs: Array) -> Array:
    """The steps up to the last sample, for (rows ×) channels × steps."""
    empty = np.isnan(inputs[..., ::-1]).all(axis=-2)
    return np.asarray(inputs.shape[-1] - empty.argmin(axis=-1))


def _mean(values: Array) -> Array:
    return np.asarray(np.nansum(values, axis=2) / (~np.isnan(values)).sum(axis=2).clip(1))

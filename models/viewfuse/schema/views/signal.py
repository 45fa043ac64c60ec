"""A view of a sensor's samples: channels × steps numbers."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic_core import from_json

from viewfuse.batch import Array
from viewfuse.errors import InputError, placed
from viewfuse.schema.cells import is_missing, plain_array
from viewfuse.schema.columns.base import Notation
from viewfuse.schema.columns.number import LARGEST, too_large
from viewfuse.schema.numerals import marked_numbers
from viewfuse.schema.views.base import FEWEST_BLENDED, ViewDecoder
from viewfuse.schema.views.recording import Recording, lengths
from viewfuse.schema.views.vector import NUMBER, RowCells

MOST_CHANNELS, MOST_STEPS, MOST_SAMPLES = 256, 100_000, 1_000_000
"""Of one recording. The last is channels × steps."""
_EXAMPLE_SAMPLES = 20_000
_FORM = "a list of channels, each a list of numbers"


class SignalView(Recording):
    """The graph takes float64, since a channel may vary little about a large value."""

    kind: Literal["signal"] = "signal"
    columns_hold: Literal["channels", "steps"] | None = None
    """What each of `features` is, if the training table had the signal in several columns."""
    zeros_pad: bool = False
    """Whether last steps in which every channel is 0 are padding, and no readings."""

    dtype: ClassVar[str] = "float64"
    cell_type: ClassVar[str] = "lists"
    has_unit: ClassVar[bool] = True

    @property
    def spans_columns(self) -> bool:
        return self.columns_hold is not None

    @property
    def column_names(self) -> list[str]:
        own = self.features if self.columns_hold else None
        return [f"{self.name}.{name}" for name in own] if own else [self.name]

    def channel(self, position: int) -> str:
        """Channels that have no names are numbered from 0."""
        named = self.features if self.columns_hold == "channels" else None
        return named[position] if named else f"channel {position}"

    def stretch(self, channel: int, start: int, stop: int) -> tuple[str, dict[str, float]]:
        name = f"{self.channel(channel)}, steps {start}-{stop - 1}"
        return name, {"channel": channel, "start": start, "stop": stop}

    def describe(self) -> str:
        return f"signal of {self.channels} × up to {self.steps:,} steps"

    def decoder(self, files: Mapping[str, bytes]) -> ViewDecoder:
        return partial(self._decode_rows, self._row)

    def describe_tensor(self) -> tuple[str, list[int]]:
        return "FP32", [self.channels, -1]

    def check_tensor(self, datatype: str, shape: list[int]) -> None:
        if datatype in ("BYTES", "BOOL"):
            raise InputError(f"expected numbers, got {datatype}", code="wrong_type")
        if len(shape) != 3 or not shape[2]:
            expected = f"expected shape [rows, {self.channels}, steps], got {shape}"
            raise InputError(expected, code="wrong_shape")
        self._check_channels(*shape[1:])
        check_size(*shape[1:])

    def from_tensor(self, tensor: Array) -> Any:
        return tensor

    def show(self, row: Array, original: Any = None) -> Any:
        samples = row[:, : lengths(row)]
        return np.where(np.isnan(samples), None, samples).tolist()  # type: ignore[call-overload]

    def gaps(self, inputs: Array) -> Array | None:
        """A column counts if a sample is missing from it, before the recording's end."""
        empty: Array = np.isnan(inputs)
        ends = lengths(inputs)
        if np.count_nonzero(empty) == self.channels * (self.steps - ends).sum():
            return None
        empty &= np.arange(self.steps) < ends[:, None, None]
        if self.columns_hold == "steps":
            return np.asarray(empty[:, 0, : len(self.column_names)])
        return np.asarray(
            (empty if self.columns_hold else empty.reshape(len(empty), 1, -1)).any(axis=2)
        )

    def examples(self, inputs: Array, values: Array) -> list[Any]:
        """Means of many rows, or of a few that are alike. Swings that are out of step cancel in
        a mean, so each is also offered with the spread that those rows have."""
        steps = min(int(np.median(lengths(inputs))), _EXAMPLE_SAMPLES // self.channels)
        rows = np.ma.masked_invalid(inputs[..., :steps])
        points = self.as_points(inputs)
        central = points[np.square(points - points.mean(axis=0)).sum(axis=1).argmin()]
        alike = np.square(points - central).sum(axis=1).argsort()[:FEWEST_BLENDED]
        made = []
        for chosen in (rows, rows[alike]):
            mean = chosen.mean(axis=0)
            level, spread = mean.mean(axis=1)[:, None], mean.std(axis=1)[:, None]
            gain = chosen.std(axis=2).mean(axis=0)[:, None] / (spread + 1e-300)
            made += [mean, level + (mean - level) * gain.clip(max=math.sqrt(len(chosen)))]
        # Five digits of each channel's range keep the example short.
        scale = 10.0 ** (4 - np.floor(np.log10(self.ranges)))
        return [self.show(np.rint(own.filled(np.nan) * scale) / scale) for own in made]

    def _row(self, value: Any) -> Array | None:
        if isinstance(value, RowCells):
            value = self._of_columns(value)
        if (samples := read_signal(value, self.missing)) is None:
            return None
        self._check_channels(*samples.shape)
        samples = without_zero_end(samples) if self.zeros_pad else samples
        if samples.shape[1] > self.steps:
            raise InputError(
                f"expected at most {self.steps:,} steps, got {samples.shape[1]:,}: cut the "
                "recording into windows like those of training",
                code="too_long",
            )
        return self.padded(samples)

    def _of_columns(self, given: RowCells) -> Array:
        notation, read = Notation(self.missing, given.decimal), {}
        for position, cell in given.cells.items():
            with placed(column=self.column_names[position]):
                if self.columns_hold == "steps":
                    read[position] = np.array([[NUMBER.read(cell, notation)]])
                elif not is_missing(cell := self.from_cell(cell)):
                    read[position] = as_samples(cell)
        joined = join_channels([read.get(p) for p in range(len(self.column_names))])
        return joined.T if self.columns_hold == "steps" else joined

    def _check_channels(self, channels: int, steps: int) -> None:
        if channels != self.channels:
            advice = ": put the channels first" * (steps == self.channels)
            raise InputError(
                f"expected {self.channels} × steps samples, got {channels:,} × {steps:,}{advice}",
                code="wrong_shape",
            )


def read_signal(value: Any, missing: tuple[str, ...] = ()) -> Array | None:
    """Channels × steps, from the first sample to the last. None if there is no sample."""
    if is_missing(value):
        return None
    samples = as_samples(value)
    if markers := marked_numbers(missing):
        samples = np.where(np.isin(samples, markers), np.nan, samples)
    if samples.size and np.abs(samples).max() <= LARGEST:  # False with a NaN too.
        return samples
    if (np.abs(samples) > LARGEST).any():
        raise too_large()
    used = np.flatnonzero(~np.isnan(samples).all(axis=0))
    return samples[:, used[0] : used[-1] + 1] if len(used) else None


def without_zero_end(samples: Array) -> Array:
    """A recording of nothing but zeros stays, as that of a dead sensor."""
    used = np.flatnonzero((np.abs(samples) > 0).any(axis=0))
    return samples[:, : used[-1] + 1] if len(used) else samples


def join_channels(channels: Sequence[Array | None]) -> Array:
    """One recording from several of 1 × steps. None stands for a channel with no sample."""
    shapes = {own.shape for own in channels if own is not None and own.size}
    if len(shapes) > 1 or any(shape[0] != 1 for shape in shapes):
        raise _unequal_channels()
    blank = np.full(next(iter(shapes), (1, 0)), np.nan)
    return np.vstack([blank if own is None or not own.size else own for own in channels])


def check_size(channels: int, steps: int) -> None:
    if channels > MOST_CHANNELS or steps > MOST_STEPS or channels * steps > MOST_SAMPLES:
        advice = ": put the channels first" * (channels > steps)
        raise InputError(
            f"expected at most {MOST_CHANNELS} channels, {MOST_STEPS:,} steps and "
            f"{MOST_SAMPLES:,} samples in all, got {channels:,} × {steps:,}{advice}",
            code="too_long",
        )


def as_samples(value: Any) -> Array:
    """Channels × steps. A lone channel may come without the outer list, and a table has text."""
    if isinstance(value, str):
        try:
            value = from_json(value.replace("nan", "NaN").replace("None", "null"))
        except ValueError:
            raise InputError(f"expected {_FORM}, got other text", code="wrong_type") from None
    array = plain_array(value) if hasattr(value, "__array__") else None
    if array is not None and array.dtype.kind in "fiub":
        if array.ndim not in (1, 2):
            expected = f"expected channels × steps, got the shape {array.shape}"
            raise InputError(expected, code="wrong_shape")
        check_size(*np.atleast_2d(array).shape)
        return np.atleast_2d(np.asarray(array, dtype=np.float64))
    value = value if array is None else array.tolist()
    if not isinstance(value, list | tuple):
        raise InputError(f"expected {_FORM}, got {type(value).__name__}", code="wrong_type")
    nested = any(map(_is_channel, value[: MOST_CHANNELS + 1]))
    channels = value if nested else [value]
    sizes = {len(own) if _is_channel(own) else None for own in channels}
    if len(sizes) > 1 or None in sizes:
        raise _unequal_channels()
    check_size(len(channels), len(channels[0]))
    # Left to itself, numpy would read true and "1" as numbers.
    for kind in set(map(type, chain.from_iterable(channels))) - {float, int, type(None)}:
        if not issubclass(kind, np.floating | np.integer):
            raise InputError(f"expected {_FORM}, got a {kind.__name__} in it", code="wrong_type")
    try:
        return np.array(channels, dtype=np.float64)
    except OverflowError:
        raise too_large() from None


def _is_channel(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _unequal_channels() -> InputError:
    return InputError(
        "expected channels of one length, with null for a missing sample, got others: sensors "
        "with different rates are different views",
        code="wrong_shape",
    )

"""The file of an artifact that describes its training rows, column by column."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
import numpy as np

from viewfuse.batch import Array
from viewfuse.drift.histogram import Change, Histogram
from viewfuse.drift.readings import Measurement
from viewfuse.schema.columns.category import UNKNOWN

BLOCKS = 8
"""Groups are dealt into this many blocks, each of which is compared with the others."""


class Blocks(msgspec.Struct):
    """How many rows and groups a block has."""

    rows: float = 0.0
    groups: float = 1.0


class Summary(msgspec.Struct):
    histograms: list[Histogram]
    """One for each of `Readings.each`."""
    blocks: Blocks

    @classmethod
    def parse(cls, content: bytes) -> "Summary":
        return msgspec.json.decode(content, type=cls)

    def encode(self) -> bytes:
        return msgspec.json.encode(self)


def summarise(readings: Sequence[Measurement], values: Array, groups: Array | None) -> Summary:
    """`values` is rows × `readings`."""
    columns = zip(readings, values.T, strict=True)
    histograms = [Histogram.of(own, reading.is_category) for reading, own in columns]
    names, codes = np.unique([0] if groups is None else groups, return_inverse=True)
    count = min(len(names), BLOCKS)
    if count < 2:
        return Summary(histograms, Blocks())
    for histogram, own in zip(histograms, values.T, strict=True):
        histogram.between_groups = _between(own, codes % count, histogram.is_category)
    return Summary(histograms, Blocks(len(values) / count, len(names) / count))


def _between(values: Array, blocks: Array, is_category: bool) -> dict[Change, float]:
    """The root mean square over the blocks, of each change's largest size."""
    sizes = defaultdict[Change, list[float]](list)
    for block in range(blocks.max() + 1):
        own, others = values[blocks == block], values[blocks != block]
        if is_category:
            own = np.where(np.isin(own, others) | np.isnan(own), own, UNKNOWN)
        for shares in Histogram.of(others, is_category).compare(own):
            sizes[shares.change].append(float(shares.sizes().max()))
    return {
        change: round(float(np.mean(np.square(own)) ** 0.5), 3) for change, own in sizes.items()
    }

"""Tell arrays of signals from those of images, and of vectors."""

from collections.abc import Sequence

import numpy as np

from viewfuse.batch import Array
from viewfuse.data.messages import choices, option
from viewfuse.data.options import Reading, matches
from viewfuse.errors import DataError

_MOST_COLOURS = 4
_LONGEST_PICTURE = 4
"""In heights. Pixels that are longer could as well be a signal scaled to their range."""


def is_signal(name: str, arrays: Sequence[Array], place: str, reading: Reading) -> bool:
    """For a view that comes as one or more arrays with rows first. Without the model or an option,
    only rows of two axes that cannot be pixels are signals."""
    options, shape = reading.options, arrays[0].shape[1:]
    if spec := reading.spec(name):
        return spec.kind == "signal"
    if matches(name, options.signal) or matches(name, options.image) or len(shape) != 2:
        return matches(name, options.signal)
    sizes = f"{place} has rows of {shape[0]:,} × {shape[1]:,}"
    if shape[1] > _MOST_COLOURS and all(map(_could_be_pixels, arrays)):
        if shape[1] > _LONGEST_PICTURE * shape[0]:
            question = f"{sizes}, which could be channels and steps, or pixels"
            raise DataError(question, code="ambiguous", advice=choices(name, "--signal", "--image"))
        return False
    if all(own.shape[1] > own.shape[2] for own in arrays):
        raise DataError(
            f"{sizes}, and a signal has its channels first, and then its steps",
            code="ambiguous",
            advice=f"swap the last two axes, or if they are right, pass {option('--signal', name)}",
        )
    return True


def _could_be_pixels(values: Array) -> bool:
    """Floats from 0 to 1, or whole numbers from 0 to 255."""
    if values.dtype in (np.uint8, np.bool_) or not values.size:
        return True
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    if low < -1e-3 or high > 255:
        return False
    return not high > 1 + 1e-3 or not any((np.nan_to_num(row) % 1).any() for row in values)

"""Hold a file's numbers to what a model can take."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from viewfuse.data.options import ReadOptions
from viewfuse.errors import DataError
from viewfuse.inputs.batch import Array
from viewfuse.inputs.vectors import LARGEST


def check_range(
    matrix: Array,
    options: ReadOptions,
    place: Callable[[int, int], str],
    coded: Sequence[int] = (),
) -> Array:
    """Empty the cells that --missing names, and refuse infinities by their row and column.

    The columns in `coded` hold positions of categories, and are left as they are.
    """
    for word in options.missing:
        with suppress(ValueError):
            marked = matrix == float(word)
            marked[:, list(coded)] = False
            matrix = np.where(marked, np.nan, matrix) if marked.any() else matrix
    if matrix.dtype.kind != "f" or not matrix.size:
        return matrix
    # fmax and fmin pass over NaN, and need no second matrix.
    high, low = float(np.fmax.reduce(matrix, axis=None)), float(np.fmin.reduce(matrix, axis=None))
    if high > LARGEST or low < -LARGEST:
        row, column = np.argwhere(np.abs(matrix) > np.float64(LARGEST))[0]
        value = matrix[row, column]
        raise DataError(
            f"{place(int(row), int(column))}: expected a finite number within float32's range, got "
            f"{value}: pass --missing={value} if that means an empty cell",
            code="non_finite",
        )
    return matrix

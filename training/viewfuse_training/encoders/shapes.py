"""Choose the size and channels that an image view is decoded to."""

import math
from statistics import median_low

import numpy as np

from viewfuse.batch import Array
from viewfuse.errors import DataError, placed
from viewfuse.images import opened, upright

LONGEST_SIDE = 64
"""Of an image for an encoder that is trained from scratch, unless the settings say otherwise."""
_IMAGES_SEEN = 64


def choose_shape(name: str, images: Array, side: int | None) -> tuple[int, int, int]:
    """The median height and width, scaled to a longer side of `side`, and 1 channel if all grey."""
    rows = [row for row, image in enumerate(images) if _is_given(image)]
    sizes, channels = [], 1
    for row in rows[:: max(1, math.ceil(len(rows) / _IMAGES_SEEN))]:
        with placed(row=row, view=name), opened(images[row]) as image:
            if image is not None:
                pixels = np.atleast_3d(np.asarray(upright(image)))
                sizes.append(pixels.shape[:2])
                channels = 3 if (pixels != pixels[..., :1]).any() else channels
    if not sizes:
        raise DataError(f"view '{name}' has no image in any row", code="empty_view")
    height, width = (median_low(lengths) for lengths in zip(*sizes, strict=True))
    longer = max(height, width)
    scale = (side or min(longer, LONGEST_SIDE)) / longer
    return max(1, round(height * scale)), max(1, round(width * scale)), channels


def _is_given(image: object) -> bool:
    if isinstance(image, np.ndarray) and image.dtype.kind == "f":
        return not np.isnan(image).all()
    return image is not None

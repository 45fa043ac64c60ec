"""Let rows count by their weights, in figures and thresholds that know only rows and groups."""

import numpy as np

from viewfuse.batch import Array


def copies(weights: Array, most: int) -> Array:
    """The rows' positions, repeated by weight: the lightest row once, or else `most` in all.

    Counts are rounded up or down without a bias. A row's copies must then be one group, or they
    would seem to be independent evidence.
    """
    scale = min(1 / weights[weights > 0].min(initial=np.inf), most / max(weights.sum(), 1e-300))
    ends = np.floor((weights * scale).cumsum() + 0.5)
    return np.repeat(np.arange(len(weights)), np.diff(ends, prepend=0).astype(int))


def weighting_note(weights: Array) -> str:
    """It gives Kish's (1965) effective number of rows."""
    return (
        f"{np.count_nonzero(weights):,} rows count by their chance of being kept, and are as good "
        f"as {weights.sum() ** 2 / np.square(weights).sum():,.0f} drawn at random. A higher "
        "--capture-share gives more"
    )

"""What training measured of a vector's columns, by which the graph scales them."""

from pydantic import Field

from viewfuse.schema.record import Record


class SparseScale(Record):
    """How a sparse view, such as word counts, is scaled in place of by its ranges."""

    columns: tuple[int, ...]
    """The columns that are used."""
    gains: tuple[float, ...]
    """What each of those is multiplied by."""
    fewest_rows: int
    """A column had to be set in this many rows of the training sample to be used."""


class Scaling(Record):
    fill: tuple[float, ...] | None = None
    """Each column's typical value: the training median, or the commonest category."""
    low: tuple[float, ...] | None = None
    high: tuple[float, ...] | None = None
    """With `low`, each feature's training range."""
    bulk: dict[int, tuple[float, float]] = Field(default_factory=dict)
    """For a feature with extreme values, the range of the rest, outside which it is compressed."""
    unused: tuple[int, ...] = ()
    """The columns of a dense view that were constant or empty in training, and have no effect."""
    sparse: SparseScale | None = None
    learnt_gaps: tuple[int, ...] = ()
    """The columns whose emptiness is a feature."""
    rare: dict[int, tuple[int, ...]] = Field(default_factory=dict)
    """By column, the positions of the categories that had too few rows, and count as unknown."""
    open_ended: tuple[int, ...] = ()
    """The columns in which training often met a category that was new."""
    cycles: dict[int, tuple[float, ...]] = Field(default_factory=dict)
    """For each date that varies, the seconds in each of its cycles: a year, a week or a day."""

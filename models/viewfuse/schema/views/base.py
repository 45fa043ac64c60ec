"""What every kind of view does, with the defaults for one that fills a single cell."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from viewfuse.batch import Array
from viewfuse.errors import InputError
from viewfuse.schema.cells import is_missing
from viewfuse.schema.columns.base import Notation
from viewfuse.schema.numerals import EMPTY_WORDS
from viewfuse.schema.record import Record

Faults = dict[int, InputError] | None
"""Where the errors of bad rows are put, so that the other rows are still decoded."""
ViewDecoder = Callable[..., tuple[Array, Array]]
"""From one value a row (None where missing), and perhaps `Faults`, to the graph's input and the
rows that are present. The input of a missing view is zeros."""

FEWEST_BLENDED = 5
"""An example that is made from fewer rows would give too much of them away."""


class ViewSpec(Record):
    """One view: what a caller gives for it, and how that becomes an input of the graph."""

    name: str
    kind: str
    width: int = Field(gt=0)
    """The numbers in one row of the graph's input."""
    features: tuple[str, ...] | None = None
    """The names of its columns in the training table."""
    missing: tuple[str, ...] = ()
    """The words that --missing named at training. They mean an empty cell ever after."""
    encoder: str | None = None
    encoder_sha256: str | None = None
    """The digest of a pretrained encoder's weights, which `update` and workers must find again."""
    encoder_revision: str | None = None
    """The Hub commit that a pretrained encoder was taken from."""

    dtype: ClassVar[str]
    has_columns: ClassVar[bool] = False
    """Whether the graph takes a number for each column. Else a costly encoder reads the view."""
    has_unit: ClassVar[bool] = False
    """Whether the size of its numbers means something, so that another unit is a fault."""
    is_padded: ClassVar[bool] = False
    """Whether its last axis ends in −1s or NaNs, which the graph does not need."""
    cell_type: ClassVar[str] = "string"
    """What one cell holds of it: string, lists or binary. Bytes stand in JSON as {"b64": …}."""
    suffixes: ClassVar[tuple[str, ...]] = ()
    """The endings of its files, by which a column of paths is known to hold it."""
    signature: ClassVar[bytes] = b"(?!)"
    """A pattern for the start of its files, by which a column of bytes is known to hold it."""

    @property
    def spans_columns(self) -> bool:
        """Whether a table may have it in the several columns of `column_names`."""
        return self.has_columns

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one row of the graph's input."""
        return (self.width,)

    @property
    def files(self) -> tuple[str, ...]:
        """The roles of the artifact's files that `decoder` needs."""
        return ()

    @property
    def is_plain(self) -> bool:
        """Whether a list of numbers is the graph's input as it stands."""
        return False

    @property
    def is_sparse(self) -> bool:
        """Whether it is scaled as word counts are."""
        return False

    @property
    def column_names(self) -> list[str]:
        """The columns of a wide table that hold it."""
        return [self.name]

    @property
    def categories(self) -> dict[int, tuple[str, ...]]:
        """The values of each column of categories, by its position."""
        return {}

    @property
    def measured(self) -> Array:
        """Marks the numbers of a row that are readings, which a faulty sensor could set to 0."""
        return np.zeros(self.shape, dtype=bool)

    def describe(self) -> str:
        return self.kind

    def decoder(self, files: Mapping[str, bytes]) -> ViewDecoder:
        raise NotImplementedError

    def from_cell(self, cell: Any) -> Any:
        """The value in a table's cell, where a word such as NA means that there is none."""
        word = cell.strip().lower() if isinstance(cell, str) else None
        empty = word is not None and (word in EMPTY_WORDS or Notation(self.missing).is_marker(word))
        return None if empty else cell

    def describe_tensor(self) -> tuple[str, list[int]]:
        """The datatype and the shape of a row, in the Open Inference Protocol."""
        return "BYTES", []

    def check_tensor(self, datatype: str, shape: list[int]) -> None:
        if datatype != "BYTES":
            raise InputError(f"expected BYTES, got {datatype}", code="wrong_type")
        if shape[1:] not in ([], [1]):
            raise InputError(f"expected shape [rows, 1], got {shape}", code="wrong_shape")

    def from_tensor(self, tensor: Array) -> Any:
        """What `decoder` takes. An element of BYTES is bytes, or a string if it came in JSON."""
        raise NotImplementedError

    def originals(self, values: Any, inputs: Array) -> list[Any] | None:
        """For each row, what `show` needs and the graph's input has lost."""
        return None

    def show(self, row: Array, original: Any = None) -> Any:
        """One row as a request would have it, which gets the same answer again."""
        raise NotImplementedError

    def gaps(self, inputs: Array) -> Array | None:
        """Rows × columns: the cells that are empty or unknown. None if there are none."""
        return None

    def examples(self, inputs: Array, values: Array) -> list[Any]:
        """Typical values for a request, each blended from many of these rows."""
        raise NotImplementedError

    def add_noise(self, inputs: Array, level: float, random: np.random.Generator) -> Array:
        """The rows with noise of this strength, as `evaluate` tries it."""
        raise NotImplementedError

    def as_points(self, inputs: Array) -> Array:
        """Rows × numbers, in which two ordinary rows lie about 0.3 apart, for the review queue."""
        raise NotImplementedError

    def _decode_rows(
        self, decode: Callable[[Any], Any], values: Any, faults: Faults = None
    ) -> tuple[Array, Array]:
        """A `ViewDecoder`, given a function from one value to its row, or to None if missing."""
        inputs = np.zeros((len(values), *self.shape), dtype=self.dtype)
        present = np.zeros(len(values), dtype=bool)
        for row, value in enumerate(values):
            try:
                if not is_missing(value) and (found := decode(value)) is not None:
                    inputs[row], present[row] = found, True
            except InputError as error:
                if faults is None:
                    raise error.at(row=row, view=self.name) from None
                faults.setdefault(row, error.at(row=row, view=self.name).with_traceback(None))
        return inputs, present


def unit_rows(values: Array) -> Array:
    """Counts as points, which compare by their direction."""
    return 0.25 * values / np.linalg.norm(values, axis=1, keepdims=True).clip(min=1e-12)

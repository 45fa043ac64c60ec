"""Checked rows, in the form that the graph takes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True, slots=True)
class Batch:
    """One array per view, in the manifest's order, shaped and typed as its `ViewSpec` says.

    `present` is a rows × views mask. Where it is false the view's row is all zeros.
    """

    inputs: tuple[Array, ...]
    present: NDArray[np.bool_]
    originals: dict[str, list[Any]] = field(default_factory=dict)
    """What `inputs` lose, such as texts as they came, by view. `take` and `join` drop it."""

    def __len__(self) -> int:
        return len(self.present)

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in self.inputs)

    def take(self, rows: slice | Array) -> "Batch":
        return Batch(tuple(values[rows] for values in self.inputs), self.present[rows])

    @classmethod
    def join(cls, batches: Sequence["Batch"]) -> "Batch":
        if len(batches) == 1:
            return batches[0]
        by_view = zip(*(batch.inputs for batch in batches), strict=True)
        return cls(
            tuple(np.concatenate(arrays) for arrays in by_view),
            np.concatenate([batch.present for batch in batches]),
        )

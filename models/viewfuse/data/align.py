"""Match rows from a file to a model's views."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from viewfuse.batch import Batch
from viewfuse.data.dataset import Dataset
from viewfuse.decoder import Decoder
from viewfuse.errors import DataError
from viewfuse.vectors import check_finite


class Aligned(NamedTuple):
    batch: Batch
    repairs: Counter[str]
    """How often each repair was made, by a phrase that reads well after a count."""


def align(dataset: Dataset, decoder: Decoder, first_row: int = 0) -> Aligned:
    """Match columns by name, recode categories and fill scattered empty cells.

    `first_row` is the chunk's place in its source, for messages.
    """
    decoded, repairs = {}, Counter[str]()
    for spec in decoder.views:
        view = dataset.views.get(spec.name)
        if view is None:
            continue
        if spec.kind != "vector":
            decoded[spec.name] = decoder.by_view[spec.name](view.values)
            continue
        values = np.asarray(view.recode(spec.categories), dtype=np.float64)
        if values.shape[1] != spec.width:
            raise DataError(
                f"view '{spec.name}': expected {spec.width} features, got {values.shape[1]}",
                code="wrong_width",
            )
        empty = np.isnan(values)
        empty &= ~empty.all(axis=1, keepdims=True)
        if empty.any():
            values = np.where(empty, np.asarray(spec.fill), values)
            repairs[f"empty cells of '{spec.name}' filled from the training data"] += empty.sum()
        decoded[spec.name] = check_finite(spec, values)
    return Aligned(decoder.assemble(decoded), repairs)

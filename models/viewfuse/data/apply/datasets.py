"""Match rows from a file to a model's views."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from viewfuse.artifact.manifest import ViewSpec
from viewfuse.batch import Array, Batch
from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.data.matching import column_order, match_views, refuse_unknown_views
from viewfuse.data.messages import listed, shown
from viewfuse.errors import DataError, InputError
from viewfuse.schema.cells import cell_text, fill_cells
from viewfuse.schema.spelling import match_spellings
from viewfuse.schema.vectors import check_finite

_KINDS = {"vector": "numbers", "image": "images", "text": "text"}
_FEWEST_ROWS = 10
"""A column of fewer cells can be all empty, or all unknown, by chance."""


class Aligned(NamedTuple):
    batch: Batch
    repairs: Counter[str]
    """How often each repair was made, by a phrase that reads well after a count."""
    filled: dict[str, Array]
    """By view, a mask of the cells that were filled. A view with none is left out."""


def align(dataset: Dataset, decoder: Decoder, first_row: int = 0) -> Aligned:
    """Match views and columns by name, recode categories and fill scattered empty cells.

    `first_row` is the chunk's place in its source, for messages.
    """
    names = match_views(list(dataset.views), decoder.views)
    refuse_unknown_views(list(dataset.views), names, decoder.views, "the data")
    given = {own: dataset.views[name] for name, own in names.items()}
    decoded, repairs, masks = {}, Counter[str](), dict[str, Array]()

    def row_name(found: re.Match[str]) -> str:
        row = int(found[1])
        own = "" if dataset.ids is None else f" (id {shown(dataset.ids[row])})"
        return f"row {first_row + row + 1:,} of the data{own}"

    try:
        for spec in decoder.views:
            view = given.get(spec.name)
            if view is None:
                repairs[f"rows with no view {shown(spec.name)}, which the data lacks"] += len(
                    dataset
                )
            elif view.kind != spec.kind:
                raise DataError(
                    f"view {shown(spec.name)}: expected {_KINDS[spec.kind]}, "
                    f"got {_KINDS[view.kind]}",
                    code="wrong_type",
                )
            elif spec.kind == "vector":
                matrix, filled = _matrix(spec, view, repairs)
                decoded[spec.name] = check_finite(spec, matrix)
                masks |= {} if filled is None or not filled.any() else {spec.name: filled}
            else:
                decoded[spec.name] = decoder.by_view[spec.name](view.values)
        batch = decoder.assemble(decoded)
        for name, view in given.items():
            if view.kind == "text":
                batch.keep_originals(name, view.values)
        return Aligned(batch, +repairs, masks)
    except InputError as error:
        raise DataError(re.sub(r"^instance (\d+)", row_name, str(error)), code=error.code) from None


def _matrix(spec: ViewSpec, view: ViewData, repairs: Counter[str]) -> tuple[Array, Array | None]:
    width = view.values.shape[1]
    order = column_order(spec, view.features, width)
    values = view.values if order == list(range(width)) else view.values[:, order]
    values = np.ascontiguousarray(values, dtype=np.float64)
    empty = np.isnan(values)
    coded = [
        p for p, column in enumerate(order) if p in spec.categories or column in view.categories
    ]
    if not coded and not empty.any():
        return values, None
    values = values.copy()
    for position in coded:
        own = view.categories.get(order[position])
        values[:, position] = _recode(spec, position, values[:, position], own)
    unknown = np.isnan(values) & ~empty
    for position in np.flatnonzero(unknown.any(axis=0)).tolist():
        feature = shown(spec.features[position] if spec.features else position + 1)
        count = int(unknown[:, position].sum())
        if count >= _FEWEST_ROWS and np.isnan(values[:, position]).all():
            _refuse_other_coding(spec, position, view, order[position])
        phrase = f"unknown categories in {feature} of {shown(spec.name)} treated as empty cells"
        repairs[phrase] += count
    values, filled = fill_cells(spec, values)
    counts = (empty & filled).sum(axis=0)
    # Training may have had no value in such a column either.
    blank = empty.all(axis=0) & (len(values) >= _FEWEST_ROWS)
    names = listed(spec.features[p] if spec.features else p + 1 for p in np.flatnonzero(blank))
    phrase = f"empty cells in {names} of {shown(spec.name)} filled with a constant"
    repairs[phrase] += int(counts[blank].sum())
    phrase = f"empty cells of {shown(spec.name)} filled from the training data"
    repairs[phrase] += int(counts[~blank].sum())
    return values, filled


def _refuse_other_coding(spec: ViewSpec, position: int, view: ViewData, column: int) -> None:
    """Several values, none of them known, are another coding. One alone is a new category."""
    known = spec.categories.get(position, ())
    numbers = np.unique(view.values[:, column])
    own = view.categories.get(column) or [text for text in map(cell_text, numbers) if text]
    if len(own) > 1 and max(match_spellings(own, known)) < 0:
        raise DataError(
            f"view {shown(spec.name)}, feature {shown(view.feature(column))}: expected any of "
            f"{listed(known)}, and every value is another: {listed(own)}",
            code="unknown_category",
        )


def _recode(spec: ViewSpec, position: int, column: Array, own: tuple[str, ...] | None) -> Array:
    """Codes into the model's categories, or numbers where the model has none in this column."""
    known = spec.categories.get(position)
    if own is None:  # Categories such as 1, 2 and "many" are all numbers in some files.
        distinct, codes = np.unique(column, return_inverse=True)
        own = tuple(cell_text(number) or "" for number in distinct)
        codes = np.where(np.isnan(column), -1, codes)
    else:
        codes = np.nan_to_num(column, nan=-1).astype(np.int64)
    if known is not None:
        table = [np.nan if found < 0 else found for found in match_spellings(own, known)]
        return np.array([*table, np.nan])[codes]
    try:
        return np.array([*map(float, own), np.nan])[codes]
    except ValueError:
        feature = shown(spec.features[position] if spec.features else position + 1)
        raise DataError(
            f"view {shown(spec.name)}, feature {feature}: expected numbers, got {listed(own)}",
            code="wrong_type",
        ) from None

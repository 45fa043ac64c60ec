"""Apply a schema to rows that a reader has found."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from viewfuse.batch import Array, Batch
from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.data.matching import feature_order, match_views, refuse_unknown_views
from viewfuse.data.messages import shown
from viewfuse.errors import DataError, InputError, placed
from viewfuse.schema.columns.base import Notation
from viewfuse.schema.views.vector import VectorView


class Aligned(NamedTuple):
    batch: Batch
    repairs: Counter[str]
    """How often each gap was met, by a phrase that reads well after a count."""


def align(dataset: Dataset, decoder: Decoder, first_row: int = 0, place: str = "") -> Aligned:
    """Match views and columns by name. The rows start at `first_row` of their source."""
    names = match_views(list(dataset.views), decoder.views)
    refuse_unknown_views(list(dataset.views), names, decoder.views, "the data")
    given = {own: dataset.views[name] for name, own in names.items()}
    values, numbers, repairs = {}, {}, Counter[str]()
    try:
        for spec in decoder.views:
            if (view := given.get(spec.name)) is None:
                phrase = f"rows with no view {shown(spec.name)}, which the data lacks"
                repairs[phrase] += len(dataset)
            elif view.kind != spec.kind:
                expected = f"expected the kind {spec.kind}, got {view.kind}"
                raise InputError(expected, code="wrong_type").at(view=spec.name)
            elif isinstance(spec, VectorView):
                numbers[spec.name] = spec.from_numbers(_in_model_terms(spec, view))
                repairs += _count_gaps(spec, numbers[spec.name][0])
            else:
                values[spec.name] = view.values
        return Aligned(decoder.apply(values, numbers), +repairs)
    except InputError as error:
        row = ""
        if error.row is not None:
            own = "" if dataset.ids is None else f" (id {shown(dataset.ids[error.row])})"
            row = f"row {first_row + error.row + 1:,} of the data{own}"
        raise DataError(f"{place}: " * bool(place) + error.after(row), code=error.code) from None


def _in_model_terms(spec: VectorView, view: ViewData) -> Array:
    """The view's numbers in the model's order, and as the model's columns number their cells."""
    order = feature_order(spec, view.features, view.values.shape[1])
    values = view.values if order == list(range(view.values.shape[1])) else view.values[:, order]
    values = np.ascontiguousarray(values, dtype=np.float64)
    if -1 in order:
        values[:, np.less(order, 0)] = np.nan
    special = [p for p, own in enumerate(order) if p in spec.columns or own in view.columns]
    differing = [p for p in special if order[p] >= 0 and spec.column(p) != view.column(order[p])]
    values = values.copy() if differing else values
    for position in differing:
        with placed(column=spec.column_name(position)):
            notation = Notation(spec.missing, ".")
            values[:, position] = view.recode(order[position], spec.column(position), notation)
    return spec.without_markers(values) if view.missing != spec.missing else values


def _count_gaps(spec: VectorView, inputs: Array) -> Counter[str]:
    found = Counter[str]()
    if (gaps := spec.gaps(inputs)) is not None:
        empty = np.isnan(inputs)
        found[f"empty cells in view {shown(spec.name)}"] = int(empty.sum())
        for position, count in enumerate((gaps & ~empty).sum(axis=0).tolist()):
            found[f"unknown categories in {shown(spec.column_name(position))}"] = count
    return found

"""What the drift check reads of each row: one number for each column that it judges."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from viewfuse.batch import Array, Batch
from viewfuse.schema.columns.base import Column
from viewfuse.schema.columns.category import Category
from viewfuse.schema.record import Label
from viewfuse.schema.views.base import ViewSpec
from viewfuse.schema.views.vector import NUMBER, VectorView

WIDEST_VIEW = 2048
"""A wider view is judged as a whole, as an image is."""
MOST_BYTES = 32 << 20
"""Of the readings that are held at once."""


class Measurement(NamedTuple):
    view: str | None
    feature: str | None
    source: Literal["cell", "score", "label"]
    """A column's cell, the OOD score of a view that is judged as a whole, or the row's answer."""
    column: Column

    @property
    def is_category(self) -> bool:
        return isinstance(self.column, Category)


class Readings:
    """The cells of all views come first, then the scores, and last the label."""

    def __init__(self, views: Sequence[ViewSpec], classes: Sequence[Label]) -> None:
        self._cells: dict[int, list[int]] = {}
        self._whole: list[int] = []
        self.each: list[Measurement] = []
        for view, spec in enumerate(views):
            if isinstance(spec, VectorView) and not spec.is_sparse and spec.width <= WIDEST_VIEW:
                # Later rows have later dates, and an unused column changes no answer.
                self._cells[view] = own = sorted({*range(spec.width)} - {*spec.dates, *spec.unused})
                self.each += [
                    Measurement(spec.name, spec.feature(p), "cell", spec.column(p)) for p in own
                ]
            else:
                self._whole.append(view)
        self.cell_count = len(self.each)
        self.each += [Measurement(views[view].name, None, "score", NUMBER) for view in self._whole]
        self.each.append(
            Measurement(None, None, "label", Category(values=tuple(map(str, classes))))
        )

    def rows_that_fit(self, wanted: int) -> int:
        return min(wanted, max(MOST_BYTES // (8 * len(self.each)), 100))

    def of(self, batch: Batch, outputs: Mapping[str, Array]) -> Array:
        """Rows × readings. All of a missing view's are NaN."""
        return np.hstack([self.of_cells(batch), self.of_answers(outputs, batch.present)])

    def of_cells(self, batch: Batch) -> Array:
        found, start = np.empty((len(batch), self.cell_count)), 0
        for view, positions in self._cells.items():
            own, inputs = found[:, start : (start := start + len(positions))], batch.inputs[view]
            own[:] = inputs if len(positions) == inputs.shape[1] else inputs[:, positions]
            own[~batch.present[:, view]] = np.nan
        return found

    def of_answers(self, outputs: Mapping[str, Array], present: Array) -> Array:
        # Equal rows get equal scores only up to rounding, and that shows a frozen view.
        scores = outputs["view_ood_score"][:, self._whole].astype(float).round(3)
        return np.column_stack(
            [np.where(present[:, self._whole], scores, np.nan), outputs["label"]]
        )

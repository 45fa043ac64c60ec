"""Apply a schema: from each view's values to a checked `Batch`."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from viewfuse.batch import Array, Batch
from viewfuse.data.apply.frames import as_rows, check_row_order
from viewfuse.data.apply.numbers import NumberRows
from viewfuse.errors import InputError
from viewfuse.schema.names import ColumnIndex
from viewfuse.schema.roles import ColumnRoles
from viewfuse.schema.views.base import Faults, ViewSpec


class Decoder:
    """The schema of one model, ready to read rows. `files` has those that its views need."""

    def __init__(
        self,
        views: Sequence[ViewSpec],
        files: Mapping[str, bytes],
        columns: ColumnRoles | None = None,
    ) -> None:
        self.views = tuple(views)
        self.files = {role: files[role] for spec in views for role in spec.files}
        self.columns = columns or ColumnRoles()
        self.by_view = {spec.name: spec.decoder(files) for spec in views}

    def __reduce__(self) -> tuple[Any, ...]:
        return Decoder, (self.views, self.files, self.columns)

    @cached_property
    def index(self) -> ColumnIndex:
        return ColumnIndex(self.views, self.columns)

    @cached_property
    def numbers(self) -> NumberRows:
        return NumberRows(self.index)

    def apply(
        self,
        values: Mapping[str, Any],
        numbers: Mapping[str, tuple[Array, Array]] | None = None,
        faults: Faults = None,
    ) -> Batch:
        """Every door ends here. `values` has one for each row of a view, with None if missing.

        `numbers` are views whose columns a file's reader has read already, with the rows that
        have them. A view that neither names is missing in every row.
        """
        if not numbers and (whole := self.numbers.of_arrays(values)):
            return whole
        decoded = {name: self.by_view[name](own, faults) for name, own in values.items()}
        decoded |= numbers or {}
        lengths = {len(present) for _, present in decoded.values()}
        if not lengths:
            raise InputError(f"no view is given: expected any of {self._names}", code="no_views")
        if len(lengths) > 1:
            counts = ", ".join(f"'{name}' has {len(own[1])}" for name, own in decoded.items())
            raise InputError(f"views differ in their number of rows: {counts}", code="unequal_rows")
        (rows,), inputs, masks, originals = lengths, [], [], {}
        for spec in self.views:
            own, has = decoded.get(spec.name) or (
                np.zeros((rows, *spec.shape), dtype=spec.dtype),
                np.zeros(rows, dtype=bool),
            )
            inputs.append(own)
            masks.append(has)
            if spec.name in values and (kept := spec.originals(values[spec.name], own)):
                originals[spec.name] = kept
        present = np.array(masks, dtype=bool).T.copy()
        for row in () if present.all() else np.flatnonzero(~present.any(axis=1)).tolist():
            error = InputError(f"it has no view: expected any of {self._names}", code="no_views")
            if faults is None:
                raise error.at(row=row)
            faults.setdefault(row, error.at(row=row))
        return Batch(tuple(inputs), present, originals)

    def from_views(self, views: Mapping[str, Any]) -> Batch:
        """A batch from one array or list per view. A view that is left out or None is missing."""
        for name in views.keys() - self.by_view.keys():
            raise self.index.unknown(str(name), self.by_view)
        check_row_order(views)
        given = [spec for spec in self.views if views.get(spec.name) is not None]
        return self.apply({s.name: as_rows(s.name, views[s.name], s.features) for s in given})

    def from_instances(self, instances: Sequence[Mapping[str, Any]]) -> Batch:
        """A batch from one dict of whole views per row, as an artifact's probes are."""
        return self.apply({name: [own.get(name) for own in instances] for name in self.by_view})

    def gaps(self, batch: Batch) -> list[tuple[str, ...]] | None:
        """For each row, the columns that are empty or unknown. None if no row has any."""
        names: list[tuple[str, ...]] = []
        for spec, inputs in zip(self.views, batch.inputs, strict=True):
            if (mask := spec.gaps(inputs)) is not None:
                names, columns = names or [()] * len(batch), np.array(spec.column_names, object)
                for row in np.flatnonzero(mask.any(axis=1)).tolist():
                    names[row] += tuple(columns[mask[row]])
        return names or None

    @property
    def _names(self) -> str:
        return ", ".join(self.by_view)

"""The answers for a batch of rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from viewfuse.artifact.manifest import Label
from viewfuse.inputs.batch import Array

OUTPUTS = (
    "label",
    "probabilities",
    "variance",
    "uncertainty",
    "view_weights",
    "ood",
    "ood_score",
    "conflict",
    "conflict_score",
    "prediction_set",
    "view_label",
    "view_ood",
    "view_ood_score",
)
"""Every graph has these outputs. There, `label` and `view_label` are positions in `classes`."""

VARIANCE_PARTS = ("reducible", "irreducible", "data")
"""The columns of the optional output `variance_parts`."""


@dataclass(frozen=True, eq=False)
class Predictions:
    """Arrays with one row per instance. Columns follow `classes` or `view_names`.

    Where `present` is false a view has weight 0, no flag, a score of 0 and the fused label.
    """

    classes: tuple[Label, ...]
    view_names: tuple[str, ...]
    present: Array
    label: Array
    probabilities: Array
    variance: Array
    uncertainty: Array
    view_weights: Array
    ood: Array
    ood_score: Array
    conflict: Array
    conflict_score: Array
    prediction_set: Array
    view_label: Array
    view_ood: Array
    view_ood_score: Array
    variance_parts: Array | None = None

    @classmethod
    def from_outputs(
        cls,
        outputs: Mapping[str, Array],
        present: Array,
        classes: Sequence[Label],
        view_names: Sequence[str],
    ) -> "Predictions":
        """Name the classes in the graph's outputs, and make the arrays read-only."""
        names = np.asarray(classes)
        arrays = dict(outputs, present=present.view())
        arrays["label"] = names[outputs["label"]]
        arrays["view_label"] = names[outputs["view_label"]]
        for array in arrays.values():
            array.flags.writeable = False
        return cls(tuple(classes), tuple(view_names), **arrays)

    def __len__(self) -> int:
        return len(self.label)

    def to_records(self) -> list[dict[str, Any]]:
        """One dict per row, as in the `predictions` of an HTTP answer."""
        columns = {name: getattr(self, name).tolist() for name in (*OUTPUTS, "present")}
        records = [self._record(columns, row) for row in range(len(self))]
        if self.variance_parts is not None:
            for record, parts in zip(records, self.variance_parts.tolist(), strict=True):
                record["variance_parts"] = dict(zip(VARIANCE_PARTS, parts, strict=True))
        return records

    def _record(self, columns: Mapping[str, list[Any]], row: int) -> dict[str, Any]:
        record = {name: columns[name][row] for name in OUTPUTS if not name.startswith("view_")}
        record["view_weights"] = dict(
            zip(self.view_names, columns["view_weights"][row], strict=True)
        )
        record["prediction_set"] = [
            label
            for label, kept in zip(self.classes, record["prediction_set"], strict=True)
            if kept
        ]
        record["views"] = {
            name: {key: columns[f"view_{key}"][row][view] for key in ("label", "ood", "ood_score")}
            for view, name in enumerate(self.view_names)
            if columns["present"][row][view]
        }
        return record

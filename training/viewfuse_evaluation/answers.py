"""What a model answered for each of some labelled rows."""

from dataclasses import dataclass, fields

import numpy as np

from viewfuse.batch import Array
from viewfuse_evaluation.metrics import Outputs


@dataclass(frozen=True)
class ScoredRows:
    """One entry per row. `truth` and `label` are positions in the classes."""

    truth: Array
    label: Array
    probabilities: Array
    covered: Array
    set_size: Array
    uncertainty: Array
    ood: Array
    conflict: Array
    refer: Array
    ood_score: Array
    present: Array
    view_weights: Array
    view_ood: Array
    view_conflict: Array
    groups: Array | None = None
    slices: Array | None = None

    @classmethod
    def of(
        cls,
        outputs: Outputs,
        truth: Array,
        present: Array,
        groups: Array | None = None,
        slices: Array | None = None,
    ) -> "ScoredRows":
        sets = outputs["prediction_set"]
        return cls(
            truth=truth,
            covered=sets[np.arange(len(truth)), truth],
            set_size=sets.sum(axis=1),
            present=present,
            groups=groups,
            slices=slices,
            **{field.name: outputs[field.name] for field in fields(cls) if field.name in outputs},
        )

    def __len__(self) -> int:
        return len(self.truth)

    @property
    def columns(self) -> dict[str, Array]:
        return {name: values for name, values in vars(self).items() if values is not None}

    @property
    def right(self) -> Array:
        return self.label == self.truth

    @property
    def several_views(self) -> Array:
        """Only such a row can raise `conflict`."""
        return self.present.sum(axis=1) > 1

    def take(self, rows: Array) -> "ScoredRows":
        return ScoredRows(**{name: values[rows] for name, values in self.columns.items()})

"""The answers for a batch of rows. This is the one place that lists an answer's fields."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, repeat
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np

from viewfuse.batch import Array
from viewfuse.schema.record import Label

VARIANCE_PARTS = ("reducible", "irreducible", "data")

Form = Literal["value", "per_class", "per_view", "per_part", "class_mask", "view_answer"]
"""How a row of an array stands in a JSON record.

| form        | the array's columns | in a record                                       |
|-------------|---------------------|---------------------------------------------------|
| value       | none                | as it is                                          |
| per_class   | the classes         | a list                                            |
| per_view    | the views           | an object, by view                                |
| per_part    | `VARIANCE_PARTS`    | an object, by part                                |
| class_mask  | the classes         | a list of the classes that are marked             |
| view_answer | the views           | under `views.NAME`, and only for the present ones |
"""


class AnswerField(NamedTuple):
    name: str
    """Of the graph's output, and of the array in `Predictions`."""
    form: Form
    cell: Any
    """The type of one value in a record."""
    meaning: str

    @property
    def key(self) -> str:
        """The name in a record."""
        return self.name.removeprefix("view_") if self.form == "view_answer" else self.name


@dataclass(frozen=True, eq=False)
class Predictions:
    """Arrays with one row per instance. Columns follow `classes` or `view_names`.

    Where `present` is false a view has weight 0, no flag, a score of 0 and the fused label.
    A field is annotated with the form, cell and meaning of its `AnswerField`.
    """

    classes: tuple[Label, ...]
    view_names: tuple[str, ...]
    present: Array
    label: Annotated[Array, "value", Label, "The predicted class."]
    probabilities: Annotated[Array, "per_class", float, "E[π], in the order of `classes`."]
    variance: Annotated[Array, "per_class", float, "V[π], in the order of `classes`."]
    uncertainty: Annotated[Array, "value", float, "The sum of `variance`."]
    view_weights: Annotated[
        Array, "per_view", float, "Each view's share. They add up to 1, and a missing view has 0."
    ]
    ood: Annotated[Array, "value", bool, "The views, together, do not look like the training data."]
    ood_score: Annotated[
        Array, "value", float, "−log₁₀ of the share of in-distribution rows that look this strange."
    ]
    conflict: Annotated[Array, "value", bool, "The views are each sure, and disagree."]
    conflict_score: Annotated[Array, "value", float, "As `ood_score`, for disagreement."]
    prediction_set: Annotated[
        Array,
        "class_mask",
        Label,
        "Holds the true class in the share of rows that `coverage` gives.",
    ]
    view_label: Annotated[Array, "view_answer", Label, "The class that this view alone favours."]
    view_ood: Annotated[Array, "view_answer", bool, "This view does not look like training data."]
    view_ood_score: Annotated[Array, "view_answer", float, "As `ood_score`, for this view."]
    refer: Annotated[Array, "value", bool, "A person should decide."]
    view_conflict: Annotated[
        Array, "view_answer", bool, "This view is sure, and contradicts the rest."
    ]
    variance_parts: Annotated[
        Array | None, "per_part", float, "Where the variance comes from. ETP only."
    ] = None
    id: tuple[Any, ...] = ()
    """Each row's own id, or None."""
    filled: tuple[tuple[str, ...], ...] = ()
    """For each row, the columns that were empty or unknown, as `view.feature`."""

    @classmethod
    def from_outputs(
        cls,
        outputs: Mapping[str, Array],
        present: Array,
        classes: Sequence[Label],
        view_names: Sequence[str],
        ids: Sequence[Any] | None = None,
        filled: Sequence[Sequence[str]] | None = None,
    ) -> "Predictions":
        """Name the classes in the graph's outputs, and make the arrays read-only."""
        names = np.asarray(classes)
        arrays = dict(outputs, present=present.view())
        arrays |= {name: names[outputs[name]] for name in LABELS}
        for array in arrays.values():
            array.flags.writeable = False
        own = tuple(ids or [None] * len(present))
        columns = tuple(map(tuple, filled or [()] * len(present)))
        return cls(tuple(classes), tuple(view_names), **arrays, id=own, filled=columns)

    def __len__(self) -> int:
        return len(self.label)

    def to_records(self) -> list[dict[str, Any]]:
        """One dict per row, as in the `predictions` of an HTTP answer."""
        maker = RecordMaker(self.classes, self.view_names)
        return msgspec.to_builtins(maker.records(vars(self), self.present, self.id, self.filled))


FIELDS = tuple(
    AnswerField(name, *hint.__metadata__)
    for name, hint in Predictions.__annotations__.items()
    if hasattr(hint, "__metadata__")
)
ROW_FIELDS = tuple(f for f in FIELDS if f.form != "view_answer")
VIEW_FIELDS = tuple(f for f in FIELDS if f.form == "view_answer")
LABELS = tuple(f.name for f in FIELDS if f.cell is Label and f.form != "class_mask")
"""The outputs that a graph gives as positions in `classes`."""


def _struct(name: str, keys: Iterable[str]) -> Any:
    """Structs are made and encoded several times faster than dicts. What is unset is left out."""
    return msgspec.defstruct(name, [(key, Any, msgspec.UNSET) for key in keys], gc=False)


_ViewRecord = _struct("ViewRecord", (f.key for f in VIEW_FIELDS))
_Record = _struct("Record", ("id", *(f.key for f in ROW_FIELDS), "views", "filled"))
_UNSET = repeat(msgspec.UNSET)


class RecordMaker:
    """From arrays by field name to one struct per row, which msgspec encodes as its JSON."""

    def __init__(self, classes: Sequence[Label], views: Sequence[str]) -> None:
        # Chains of `map` shape a whole column without a step of Python for each row.
        shapes: dict[str, Callable[[list[Any]], Iterable[Any]]] = {
            "per_view": lambda rows: map(dict, map(zip, repeat(views), rows)),
            "per_part": lambda rows: map(dict, map(zip, repeat(VARIANCE_PARTS), rows)),
            "class_mask": lambda rows: map(list, map(compress, repeat(classes), rows)),
        }
        self._views = views
        self._shapes = [(f.name, shapes.get(f.form)) for f in ROW_FIELDS]

    def records(
        self,
        arrays: Mapping[str, Any],
        present: Array,
        ids: Sequence[Any] | None = None,
        filled: Sequence[Sequence[str]] | None = None,
    ) -> list[Any]:
        unset = msgspec.UNSET
        columns: list[Iterable[Any]] = [[unset if i is None else i for i in ids] if ids else _UNSET]
        for name, shape in self._shapes:
            if (values := arrays.get(name)) is None:
                columns.append(_UNSET)
            else:
                columns.append(shape(values.tolist()) if shape else values.tolist())
        own = map(_ViewRecord, *[arrays[f.name].ravel().tolist() for f in VIEW_FIELDS])
        by_view = map(zip, repeat(self._views), repeat(own))  # Each row takes its views off `own`.
        columns.append(map(dict, map(compress, by_view, present.tolist())))
        columns.append([list(names) or unset for names in filled] if filled else _UNSET)
        return list(map(_Record, *columns))

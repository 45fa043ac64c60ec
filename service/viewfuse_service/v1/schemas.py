"""What the routes under /v1 take and give."""

from types import GenericAlias
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictStr, create_model

from viewfuse.artifact.manifest import Calibration
from viewfuse.predictions import ROW_FIELDS, VARIANCE_PARTS, VIEW_FIELDS, AnswerField
from viewfuse.schema.record import Label

Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class File(Schema):
    b64: str
    """In base64: a PNG, JPEG, TIFF, BMP, GIF or WebP image, or a WAV, FLAC, Ogg or MP3 sound."""


Pixels = list[list[Number | list[Number]]]
Signal = list[list[Number | None]]
Cell = Number | StrictStr | StrictBool | None
Instance = dict[
    str, list[Cell] | File | Pixels | Signal | dict[str, Cell | list[Number | None]] | Cell
]


class Parameters(BaseModel):
    partial: StrictBool | None = Field(
        False, description="Answer the good rows, and put an error in the place of each bad one."
    )
    trial: StrictBool | None = Field(
        False, description="The rows are made up: leave them out of the store, metrics and drift."
    )


class PredictRequest(BaseModel):
    instances: list[Instance] = Field(
        min_length=1,
        description="One object per row. A key is a view, with a list of its features, an object "
        "of them by name, a text, a file, or a signal's channels; "
        "or a column of the training table; or `id`. "
        "A view that is left out, or null, is missing.",
        examples=[[{"image": [0.1, 0.7], "caption": [0.3, 0.2, 0.9]}]],
    )
    parameters: Parameters | Any = None


class ParseRequest(Schema):
    text: StrictStr
    """A JSON instance, or a table's row: under a header line, or with every feature in order."""
    view: StrictStr | None = None
    """Read the text as this view's features alone."""


class ParseResponse(Schema):
    instance: Instance
    """The row by view, with null for an empty cell."""
    filled: list[str]
    notes: list[str]
    """Which columns were left out, and which views are missing."""


class Error(Schema):
    error: str
    """Names the place, what was expected and what came."""
    code: str
    """Stable, for programs."""


def _schema(name: str, fields: dict[str, Any]) -> Any:
    return create_model(name, __base__=Schema, **fields)


VarianceParts = _schema("VarianceParts", dict.fromkeys(VARIANCE_PARTS, (float, ...)))


def _declared(field: AnswerField) -> tuple[Any, Any]:
    if field.form == "per_part":
        return VarianceParts | None, Field(None, description=field.meaning)
    cells: Any = GenericAlias(list, field.cell)
    by_view: Any = GenericAlias(dict, (str, field.cell))
    kinds = {"per_class": cells, "class_mask": cells, "per_view": by_view}
    return kinds.get(field.form, field.cell), Field(description=field.meaning)


ViewAnswer = _schema("ViewAnswer", {field.key: _declared(field) for field in VIEW_FIELDS})
_BESIDE_OUTPUTS = {
    "views": (GenericAlias(dict, (str, ViewAnswer)), Field(description="Each present view's own.")),
    "id": (int | float | str | None, Field(None, description="The instance's own, if it has one.")),
    "filled": (
        list[str] | None,
        Field(None, description="The columns that were empty or unknown."),
    ),
}
Prediction = _schema("Prediction", {f.key: _declared(f) for f in ROW_FIELDS} | _BESIDE_OUTPUTS)


class PredictResponse(Schema):
    model: str
    version: str
    classes: list[Label]
    predictions: list[Prediction | Error]  # type: ignore[valid-type]
    """An error stands only in the answer to a request with `partial`."""
    warnings: list[str] | None = None
    """The keys of the body that have no effect."""


class FeatureEffect(Schema):
    view: str
    feature: str
    """A column's name or position, a word, a region of an image, or a stretch of time."""
    value: float | str | dict[str, int | float] | None
    """The cell, the word as it is written, or the bounds in pixels, steps or seconds."""
    effect: float


class RowExplanation(Schema):
    id: int | float | str | None = None
    label: Label
    views: dict[str, float]
    """Each view's Shapley share. They add up to the label's log odds less those of its prior."""
    features: list[FeatureEffect]
    """What the label's log odds would lose without each feature, by falling size."""
    strange: list[FeatureEffect] | None = None
    """For a flagged row, what each feature adds to the flag's score."""


class ExplainResponse(Schema):
    model: str
    version: str
    explanations: list[RowExplanation | Error]
    """An error stands only in the answer to a request with `partial`."""
    warnings: list[str] | None = None


class View(Schema):
    name: str
    kind: str
    width: int
    features: list[str] | None
    categories: dict[int, list[str]]
    """The values of each text column, by its position."""
    kinds: dict[int, str]
    """The kind of each column that is not a plain number, such as date, by its position."""
    low: list[float] | None
    high: list[float] | None
    """With `low`, each feature's or channel's range in training."""
    image_shape: list[int] | None
    """The height, width and channels that an image is brought to."""
    channels: int | None
    steps: int | None
    """With `channels`, the shape of the longest signal or sound that the model takes."""
    rate: int | None
    """The samples a second that a sound is brought to."""


class ModelSummary(Schema):
    name: str
    version: str
    method: str
    device: Literal["cpu", "cuda"]
    """The device really in use."""


class ModelList(Schema):
    models: list[ModelSummary]


class ModelDetail(ModelSummary):
    ready: bool
    """False while the server is stopping."""
    classes: list[Label]
    calibration: Calibration
    views: list[View]
    max_rows: int
    """The most instances that one request may have."""
    max_explain_rows: int
    """The same for `:explain`."""
    example: PredictRequest
    """A request body that works."""

"""What the routes under /v1 take and give."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, FailFast, Field, StrictStr

from viewfuse.artifact.manifest import Calibration, Label, ViewKind

Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Vector = Annotated[list[Number], FailFast()]


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class ImageFile(Schema):
    b64: str
    """A PNG or JPEG file in base64."""


Pixels = list[list[Number | list[Number]]]
Instance = dict[str, list[Number | StrictStr] | StrictStr | ImageFile | Pixels | None]


class PredictRequest(BaseModel):
    instances: list[Instance] = Field(
        min_length=1,
        description="One object per row, from view names to features, a text or an image. "
        "A view that is left out, or null, is missing.",
        examples=[[{"image": [0.1, 0.7], "caption": [0.3, 0.2, 0.9]}]],
    )


class ViewAnswer(Schema):
    label: Label
    ood: bool
    ood_score: float


class VarianceParts(Schema):
    reducible: float
    irreducible: float
    data: float


class Prediction(Schema):
    label: Label
    probabilities: list[float]
    """E[π], in the order of `classes`."""
    variance: list[float]
    """V[π], in the order of `classes`."""
    uncertainty: float
    """The sum of `variance`."""
    view_weights: dict[str, float]
    """Each view's share in the answer. They add up to 1, and a missing view has 0."""
    ood: bool
    """The views given, together, do not look like the training data."""
    ood_score: float
    """−log₁₀ of the share of in-distribution rows that look at least this strange."""
    conflict: bool
    """The views are each sure, and disagree."""
    conflict_score: float
    prediction_set: list[Label] = Field(min_length=1)
    """Holds the true class in the share of in-distribution rows that `coverage` gives."""
    views: dict[str, ViewAnswer]
    """Each present view's own answer."""
    variance_parts: VarianceParts | None = None
    """ETP only."""


class PredictResponse(Schema):
    model: str
    version: str
    classes: list[Label]
    predictions: list[Prediction]


class View(Schema):
    name: str
    kind: ViewKind
    width: int
    features: list[str] | None
    categories: dict[int, list[str]]
    """The values of each text column, by its position."""
    low: list[float] | None
    high: list[float] | None
    """With `low`, each feature's range in training."""
    image_shape: list[int] | None
    """The height, width and channels that an image is brought to."""


class ModelSummary(Schema):
    name: str
    version: str
    method: str
    device: Literal["cpu", "cuda"]
    """The device really in use."""


class ModelList(Schema):
    models: list[ModelSummary]


class ModelDetail(ModelSummary):
    classes: list[Label]
    calibration: Calibration
    views: list[View]
    max_rows: int
    """The most instances that one request may have."""
    example: PredictRequest
    """A request body that works."""


class Error(Schema):
    error: str
    """Names the place, what was expected and what came."""
    code: str
    """Stable, for programs."""

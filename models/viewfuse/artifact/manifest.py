"""The schema of an artifact's manifest.json."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

FORMAT = 2

ViewKind = Literal["vector", "image", "text"]
Label = int | str


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class SparseScale(Record):
    """How a sparse view, such as word counts, is scaled in place of by its ranges."""

    columns: tuple[int, ...]
    """The columns that are used."""
    gains: tuple[float, ...]
    """What each of those is multiplied by."""
    fewest_rows: int
    """A column had to be set in this many rows of the training sample to be used."""


class ViewSpec(Record):
    """One view: what a request gives, and how that becomes an input of the graph.

    | kind   | graph input                                                          |
    |--------|----------------------------------------------------------------------|
    | vector | float64, rows × width; a category is its position in `categories`    |
    | image  | uint8, rows × height × width × channels, as in `image_shape`         |
    | text   | int64, rows × width token or term ids, padded with -1                |
    """

    name: str
    kind: ViewKind = "vector"
    width: int = Field(gt=0)
    features: tuple[str, ...] | None = None
    categories: dict[int, tuple[str, ...]] = Field(default_factory=dict)
    """The values of each text column of a vector, by the column's position."""
    fill: tuple[float, ...] | None = None
    """What a file reader puts in an empty cell: the training median, or the commonest category."""
    low: tuple[float, ...] | None = None
    high: tuple[float, ...] | None = None
    """With `low`, each feature's training range."""
    bulk: dict[int, tuple[float, float]] = Field(default_factory=dict)
    """For a feature with extreme values, the range of the rest, outside which it is compressed."""
    unused: tuple[int, ...] = ()
    """The columns of a dense view that were constant or empty in training, and have no effect."""
    sparse: SparseScale | None = None
    image_shape: tuple[int, int, int] | None = None
    tokenizer: str | None = None
    """The key in `Manifest.files` of a `tokenizers` JSON file."""
    encoder: str | None = None
    encoder_sha256: str | None = None
    """The digest of a pretrained encoder's weights, which `update` and workers must find again."""
    encoder_revision: str | None = None
    """The Hub commit that a pretrained encoder was taken from."""
    pooling: tuple[str, ...] | None = None
    """How a pretrained text encoder pools its tokens. If unset, as in format 1: by the first token
    if the model asks for that, and else by the mean."""

    missing: tuple[str, ...] = ()
    """The words that --missing named at training. They mean an empty cell ever after."""
    decimal: Literal[".", ","] | None = None
    """The training data's decimal mark. It settles a cell such as 2,831 if nothing else does."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row of the graph input."""
        return self.image_shape or (self.width,)

    @property
    def dtype(self) -> str:
        return {"vector": "float64", "image": "uint8", "text": "int64"}[self.kind]


class ColumnRoles(Record):
    """The columns of the training table that are in no view. A row by name may have them."""

    label: str | None = None
    id: str | None = None
    group: str | None = None
    unused: tuple[str, ...] = ()


class Calibration(Record):
    """What the flags and sets promise, and how many rows stand behind the promise."""

    ood_rate: float
    conflict_rate: float
    coverage: float
    rows: int
    coverage_by: Literal["class", "all"] = "all"
    max_error: float | None = None
    min_recall: dict[str, float] = Field(default_factory=dict)
    """With `max_error`, the wishes that the calibration rows can back. Classes are keys as text."""


class Probe(Record):
    """A synthetic instance, with the probabilities that every load must reproduce."""

    instance: dict[str, Any]
    probabilities: tuple[float, ...]


class StoredFile(Record):
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")
    sha256: str
    size: int


class Manifest(Record):
    format: int = FORMAT
    version: str = ""
    parent: str | None = None
    """The version that `update` started from."""
    method: str
    views: tuple[ViewSpec, ...] = Field(min_length=1)
    classes: tuple[Label, ...] = Field(min_length=2)
    columns: ColumnRoles = ColumnRoles()
    calibration: Calibration
    seed: int
    settings: dict[str, Any]
    libraries: dict[str, str]
    figures: dict[str, Any]
    probes: tuple[Probe, ...] = Field(min_length=1)
    """The first has every view, and serves as the model's example request."""
    files: dict[str, StoredFile] = Field(default_factory=dict)
    """By role: `graph.onnx`, and where there are any, tokenizers and `state.safetensors`."""

"""The schema of an artifact's manifest.json."""

from typing import Any, Literal

from pydantic import Field

from viewfuse.schema.record import Label, Record
from viewfuse.schema.roles import ColumnRoles
from viewfuse.schema.views import AnyView

FORMAT = 3


class Calibration(Record):
    """What the flags and sets promise, and how many rows stand behind the promise."""

    ood_rate: float
    conflict_rate: float
    coverage: float
    rows: int
    coverage_by: Literal["class", "all"] = "all"
    max_error: float | None = None
    min_recall: dict[str, float] = Field(default_factory=dict)
    """With `max_error`, the targets that the calibration rows can back, by class as text."""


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
    views: tuple[AnyView, ...] = Field(min_length=1)
    classes: tuple[Label, ...] = Field(min_length=2)
    columns: ColumnRoles = ColumnRoles()
    """With `views` and `classes`, the schema."""
    graph_takes_gaps: bool = True
    """False for a graph from before format 3, which needs a value in every cell."""
    calibration: Calibration
    seed: int
    settings: dict[str, Any]
    libraries: dict[str, str]
    figures: dict[str, Any]
    probes: tuple[Probe, ...] = Field(min_length=1)
    """The first has every view, and serves as the model's example request."""
    files: dict[str, StoredFile] = Field(default_factory=dict)
    """By role: `graph.onnx`, the views' files, and those of the state."""

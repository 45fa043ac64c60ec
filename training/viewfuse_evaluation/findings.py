"""What an evaluation finds. The names of fields and figures are the keys of `evaluate --json`."""

from dataclasses import asdict, dataclass
from typing import Any

from viewfuse.artifact.manifest import Calibration
from viewfuse.schema.record import Label
from viewfuse_evaluation.figures import KEPT_SHARES, ClassFindings, SliceFindings
from viewfuse_evaluation.intervals import Change, Figures
from viewfuse_evaluation.metrics import AnswerMetrics
from viewfuse_evaluation.promises import Promise, Verdict
from viewfuse_evaluation.protocols import (
    ConflictResult,
    Detection,
    FaultResult,
    NoiseResult,
)

_ON_CURVES = {"strongest_accuracy", *(f"{kept:.0%}" for kept in KEPT_SHARES)}
"""Points that have an interval, and whose values stand in their curves."""


@dataclass(frozen=True)
class Bin:
    rows: int
    confidence: float
    accuracy: float


@dataclass(frozen=True)
class RiskCoverage:
    """The error rate among the `coverage` share of rows with the lowest `uncertainty`."""

    coverage: list[float]
    risk: list[float]
    area: float
    """The mean of `risk`."""
    figures: Figures


@dataclass(frozen=True)
class ViewFindings:
    """`alone` and `left_out` come from the sample, and the rest from every row with the view."""

    rows: int
    weight: float | None
    ood_rate: float | None
    conflict_rate: float | None
    alone: AnswerMetrics | None
    left_out: AnswerMetrics | None
    figures: Figures


@dataclass(frozen=True)
class Robustness:
    """The protocols, on a sample whose undamaged figures are `clean`."""

    clean: AnswerMetrics
    noise: NoiseResult
    missing_views: AnswerMetrics | None
    conflict: ConflictResult | None
    far_ood: Detection
    faults: dict[str, FaultResult]


@dataclass(frozen=True)
class ScoreHistogram:
    """Rows of each kind by `ood_score`. Bin i starts at `edges[i]`, and the last has no end."""

    edges: list[float]
    counts: dict[str, list[int]]


@dataclass(frozen=True)
class Slicing:
    column: str
    slices: list[SliceFindings]
    """The least accurate first."""


@dataclass(frozen=True)
class CrossValidation:
    fold_accuracy: list[float | None]
    """None for a fold that holds no row that counts."""
    baseline: dict[str, Change] | None
    """From logistic regression (`old`) to the model (`new`). None if every view is an image."""


@dataclass(frozen=True)
class Evaluation:
    version: str
    method: str
    classes: tuple[Label, ...]
    promised: Calibration
    promises: list[Promise]
    """The broken ones first, then the unclear."""
    clean: AnswerMetrics
    """Over every row whose class the model knows."""
    figures: Figures
    """The main figures, with their intervals."""
    groups: int | None
    """How many groups the rows come in."""
    by_class: list[ClassFindings]
    by: Slicing | None
    reliability: list[Bin]
    confusion: list[list[int]]
    """Counts by true class, then by answer."""
    risk_coverage: RiskCoverage
    views: dict[str, ViewFindings]
    protocols: Robustness | None
    unseen_classes: Detection | None
    ood: Detection | None
    ood_histogram: ScoreHistogram
    notes: list[str]
    learnt_rows: int | None = None
    """How many of the rows the model is known to have learnt. None if it keeps no record."""
    validation: CrossValidation | None = None
    drivers: dict[str, Any] | None = None
    """`FeatureRanking.summary` of the explanations of a sample."""
    drift: dict[str, Any] | None = None
    """As `viewfuse drift --json` gives it. None for a model with no summary of its rows."""

    @property
    def verdict(self) -> Verdict:
        """The worst of any promise."""
        return self.promises[0].verdict

    def to_json(self) -> dict[str, Any]:
        """Plain values, with the figures of `clean` at the top level."""
        fields = asdict(self, dict_factory=_with_intervals)
        fields.update(promised=self.promised.model_dump(), verdict=self.verdict)
        every_row = fields.pop("clean")
        return fields | every_row | {"intervals": fields["intervals"]}


def _with_intervals(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Each of a result's `figures` as one plain number, and their intervals under `intervals`."""
    fields = dict(pairs)
    if (figures := fields.pop("figures", None)) is None:
        return fields
    values = {name: e and e["value"] for name, e in figures.items() if name not in _ON_CURVES}
    intervals = {name: e and e["interval"] for name, e in figures.items()}
    # A field counts every row, where the figure of the same name may rest on a sample.
    return values | fields | {"intervals": intervals}

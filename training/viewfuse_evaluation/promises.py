"""Judge what training promised by what labelled rows show, and say what to do about it."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

import numpy as np

from viewfuse.artifact.manifest import Calibration, Manifest
from viewfuse.batch import Array
from viewfuse.explain.explainer import class_prior
from viewfuse.schema.record import Label
from viewfuse_evaluation.answers import ScoredRows
from viewfuse_evaluation.intervals import Jackknife

PROMISE_LEVEL = 0.99
"""There are six kinds of promise, and a healthy model should seldom seem to break any of them.
The promises of one kind that are made to each class share this level between them."""
FLAG_ALLOWANCE, COVERAGE_ALLOWANCE = 2.0, 1.0
"""A threshold that was set on n rows misses its rate by a standard error of √(rate·(1 − rate)/n),
and that is no fault. So many of those are tolerated. A set's threshold has its own margin."""
KEPT_FACTOR = 2.0
"""A promise is shown to be kept once the interval rules out this many times the failures that are
tolerated. To rule out any excess at all would take endless rows."""
STANDS_OUT = 2.5
"""A view is suspect if it is flagged this many times as often as is set, and as the next view."""

Verdict = Literal["broken", "unclear", "kept"]


@dataclass(frozen=True)
class Promise:
    name: str
    """Its kind, and for a promise to one class, a dot and the class."""
    promised: float
    measured: float | None
    interval: tuple[float, float]
    verdict: Verdict
    tolerated: float
    """The promise, less the error with which its threshold could be set."""
    rows: int
    advice: str = ""
    made: bool = True
    """False for the coverage of a class that had too few calibration rows to be promised it."""

    @property
    def kind(self) -> str:
        return self.name.partition(".")[0]

    @property
    def is_floor(self) -> bool:
        return self.kind in _FLOORS


class _Claim(NamedTuple):
    name: str
    promised: float
    failed: Array
    among: Array
    allowance: float = 0.0
    """In standard errors of a rate on `calibration_rows`."""
    calibration_rows: float = 1.0
    level: float = PROMISE_LEVEL
    made: bool = True


_FLOORS = ("coverage", "min_recall")
"""These promise at least a share of successes, and the others at most a share of failures."""


def calibration_counts(manifest: Manifest) -> dict[Label, float]:
    """Each class's calibration rows. Where they were not counted, its share of training tells."""
    estimate = (class_prior(manifest) * manifest.calibration.rows).round().tolist()
    counts = manifest.figures.get("held_out_counts", estimate)
    return dict(zip(manifest.classes, counts, strict=True))


def judge(
    rows: ScoredRows, classes: Mapping[Label, float], promised: Calibration, jackknife: Jackknife
) -> list[Promise]:
    """`classes` gives the number of calibration rows of each class, in their order."""
    return [_verdict(claim, jackknife) for claim in _claims(rows, classes, promised)]


def advise(promise: Promise, suspect: str | None, trained_with_groups: bool) -> Promise:
    """`suspect` is a view that is flagged far more often than the others."""
    if promise.verdict == "kept":
        return promise
    label = promise.name.partition(".")[2]
    recalibrate = "fit the thresholds on rows like these with `viewfuse calibrate`"
    if not promise.made:
        advice = (
            "The class had too few calibration rows to be promised any coverage, so its sets may "
            "often miss it. Label more rows of it, and train again."
        )
    elif promise.verdict == "unclear":
        advice = f"Evaluate on more rows{' of the class' if label else ''}, or on more groups."
    elif suspect:
        advice = f"Check the view '{suspect}', which is flagged far more often than the others."
    elif label:
        advice = f"Label more rows of the class '{label}' and train again, or {recalibrate}."
    elif trained_with_groups:
        advice = f"These rows differ from the training rows: {recalibrate}."
    else:
        advice = (
            "If rows come in groups, such as subjects or sites, train again with --group. "
            f"Otherwise, {recalibrate}."
        )
    return replace(promise, advice=advice)


def doubt(promises: Iterable[Promise], verdicts: Container[Verdict], advice: str) -> list[Promise]:
    """Make these `verdicts` unclear, since the rows are no fair test of them."""
    return worst_first(
        replace(p, verdict="unclear", advice=advice) if p.made and p.verdict in verdicts else p
        for p in promises
    )


def worst_first(promises: Iterable[Promise]) -> list[Promise]:
    return sorted(promises, key=lambda promise: get_args(Verdict).index(promise.verdict))


def suspect_view(flag_rates: Mapping[str, float], expected: float) -> str | None:
    ranked = sorted(flag_rates, key=lambda name: -flag_rates[name])
    if len(ranked) < 2:
        return None
    first, second = (flag_rates[name] for name in ranked[:2])
    return ranked[0] if first > STANDS_OUT * max(second, expected) else None


def _claims(
    rows: ScoredRows, classes: Mapping[Label, float], promised: Calibration
) -> Iterator[_Claim]:
    every, missed, known = np.ones(len(rows), dtype=bool), ~rows.covered, promised.rows
    yield _Claim("coverage", promised.coverage, missed, every, COVERAGE_ALLOWANCE, known)
    yield _Claim("ood_rate", promised.ood_rate, rows.ood, every, FLAG_ALLOWANCE, known)
    if (several := rows.several_views).any():
        rate = promised.conflict_rate
        yield _Claim("conflict_rate", rate, rows.conflict, several, FLAG_ALLOWANCE, known)
    if promised.max_error is not None:
        yield _Claim("max_error", promised.max_error, ~rows.right, ~rows.refer)
    for position, (label, behind) in enumerate(classes.items()):
        own = rows.truth == position
        if (recall := promised.min_recall.get(str(label))) is not None:
            level = _shared(len(promised.min_recall))
            yield _Claim(f"min_recall.{label}", recall, ~rows.right, own, level=level)
        if promised.coverage_by == "class":
            # The lowest threshold that n rows can set still misses 1 in n + 1 new rows.
            made = (behind + 1) * (1 - promised.coverage) > 1 - 1e-9
            allowance = COVERAGE_ALLOWANCE if made else 0
            claim = _Claim(f"coverage.{label}", promised.coverage, missed, own, allowance)
            yield claim._replace(
                calibration_rows=max(behind, 1), level=_shared(len(classes)), made=made
            )


def _shared(promises: int) -> float:
    return 1 - (1 - PROMISE_LEVEL) / promises


def _verdict(claim: _Claim, jackknife: Jackknife) -> Promise:
    """The rule speaks of failures. The result speaks as the promise does."""
    floor = claim.name.partition(".")[0] in _FLOORS

    def turned(share: float) -> float:
        return 1 - share if floor else share

    rate = turned(claim.promised)
    limit = min(rate + claim.allowance * (rate * (1 - rate) / claim.calibration_rows) ** 0.5, 1)
    failures = jackknife.share(claim.failed, claim.among, claim.level)
    low, high = failures.interval if failures else (0.0, 1.0)
    verdict: Verdict = "unclear"
    if claim.made and low > limit:
        verdict = "broken"
    elif failures and failures.value <= limit and high <= min(KEPT_FACTOR * limit, (1 + limit) / 2):
        verdict = "kept"
    return Promise(
        name=claim.name,
        promised=claim.promised,
        measured=turned(failures.value) if failures else None,
        interval=(1 - high, 1 - low) if floor else (low, high),
        verdict=verdict,
        tolerated=turned(limit),
        rows=int(claim.among.sum()),
        made=claim.made,
    )

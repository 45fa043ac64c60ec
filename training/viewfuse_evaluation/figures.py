"""The figures that a claim about a model needs, each with its interval.

The definitions are scikit-learn's, and the tests hold them to it. They are worked out here because
`evaluate` runs without scikit-learn, and needs each one again with every block of rows left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from viewfuse.batch import Array
from viewfuse.schema.record import Label
from viewfuse_evaluation.answers import ScoredRows
from viewfuse_evaluation.intervals import Estimate, Figures, Jackknife, ratio
from viewfuse_evaluation.metrics import BINS, Outputs, RowScores, confidence_bins, row_scores

CURVE_POINTS = 60
"""Enough for a smooth plot, and few enough for the JSON of a model with many classes."""
KEPT_SHARES = (1.0, 0.95, 0.9, 0.8, 0.7, 0.5)
"""The points of the curve of risk against coverage that get an interval."""


@dataclass(frozen=True)
class Curves:
    """A class against the rest, as the threshold on its probability falls."""

    false_positive_rate: list[float]
    recall: list[float]
    precision: list[float]


class Ranked(NamedTuple):
    auroc: Estimate | None = None
    average_precision: Estimate | None = None
    curves: Curves | None = None


@dataclass(frozen=True)
class ClassFindings:
    label: Label
    rows: int
    figures: Figures
    curves: Curves | None


@dataclass(frozen=True)
class SliceFindings:
    name: str
    rows: int
    figures: Figures
    by_class: list[ClassFindings]


def overall_figures(rows: ScoredRows, jackknife: Jackknife) -> Figures:
    scores, right = row_scores(rows.probabilities, rows.truth), rows.right
    hits, true, answered = _class_counts(rows, jackknife)
    recalls, f1 = ratio(hits, true), ratio(2 * hits, true + answered)
    return {
        "accuracy": jackknife.share(right),
        "balanced_accuracy": _class_mean(recalls, true[0], jackknife),
        "f1": _class_mean(f1, (true + answered)[0], jackknife),
        "nll": _not_negative(jackknife.mean(scores.nll)),
        "brier": _not_negative(jackknife.mean(scores.brier)),
        "ece": _not_negative(_ece(scores, jackknife)),
        "ood_rate": jackknife.share(rows.ood),
        "conflict_rate": jackknife.share(rows.conflict, rows.several_views),
        "set_coverage": jackknife.share(rows.covered),
        "set_size": _not_negative(jackknife.mean(rows.set_size)),
        "refer_rate": jackknife.share(rows.refer),
        "answered_error": jackknife.share(~right, ~rows.refer),
        "error_auroc": rank(rows.uncertainty, ~right, jackknife).auroc,
    }


def class_findings(
    rows: ScoredRows, classes: Sequence[Label], jackknife: Jackknife, with_curves: bool = True
) -> list[ClassFindings]:
    hits, true, answered = _class_counts(rows, jackknife)
    f1, found = ratio(2 * hits, true + answered), []
    for position, label in enumerate(classes):
        own, chosen = rows.truth == position, rows.label == position
        either, within, mine = int((own | chosen).sum()), jackknife.take(own), rows.take(own)
        auroc, precision, curves = rank(rows.probabilities[:, position], own, jackknife)
        figures = {
            "recall": within.share(mine.right),
            "precision": jackknife.share(own, chosen),
            "false_positive_rate": jackknife.share(chosen, ~own),
            "f1": jackknife.proportion(f1[:, position], either) if either else None,
            "coverage": within.share(mine.covered),
            "ood_rate": within.share(mine.ood),
            "conflict_rate": within.share(mine.conflict, mine.several_views),
            "auroc": auroc,
            "average_precision": precision,
        }
        found.append(ClassFindings(label, len(mine), figures, curves if with_curves else None))
    return found


def slice_findings(
    rows: ScoredRows, names: Sequence[str], classes: Sequence[Label], jackknife: Jackknife
) -> list[SliceFindings]:
    """The figures of each slice that has rows, the least accurate first."""
    found = []
    for position, name in enumerate(names):
        if (inside := np.asarray(rows.slices == position)).any():
            own, within = rows.take(inside), jackknife.take(inside)
            by_class = class_findings(own, classes, within, with_curves=False)
            findings = SliceFindings(name, len(own), overall_figures(own, within), by_class)
            found.append((own.right.mean(), findings))
    return [findings for _, findings in sorted(found, key=lambda pair: pair[0])]


def view_figures(rows: ScoredRows, view: int, jackknife: Jackknife) -> Figures:
    has = rows.present[:, view]
    within, weights = jackknife.take(has), rows.view_weights[has, view]
    return {
        "weight": _not_negative(within.mean(weights)) if has.any() else None,
        "ood_rate": within.share(rows.view_ood[has, view]),
        "conflict_rate": within.share(rows.view_conflict[has, view]),
    }


def risk_figures(rows: ScoredRows, jackknife: Jackknife) -> Figures:
    """The error rate among each share of the least uncertain rows. Ties fall in a random order."""
    before = np.lexsort((jackknife.units, rows.uncertainty)).argsort() / len(rows)
    return {f"{kept:.0%}": jackknife.share(~rows.right, before < kept) for kept in KEPT_SHARES}


def detection_figures(ordinary: Outputs, strange: Outputs, jackknife: Jackknife) -> Figures:
    """`jackknife` has the ordinary rows, and then the strange ones."""
    is_strange = np.arange(len(jackknife.units)) >= len(ordinary["ood"])
    scores, uncertainty = (np.append(ordinary[n], strange[n]) for n in ("ood_score", "uncertainty"))
    return {
        "flagged": jackknife.take(is_strange).share(strange["ood"]),
        "auroc": rank(scores, is_strange, jackknife).auroc,
        "fpr95": _fpr95(scores, is_strange, jackknife),
        "uncertainty_auroc": rank(uncertainty, is_strange, jackknife).auroc,
    }


def _fpr95(scores: Array, strange: Array, jackknife: Jackknife) -> Estimate | None:
    """The jackknife fails for a quantile, so the threshold's error is added to the share's own.

    That error is how far the share moves as the 95% goes to either end of its interval.
    """

    def passing(share: float) -> Array:
        return scores <= np.quantile(scores[~strange], share, method="inverted_cdf")

    found, level = (jackknife.share(passing(0.95), rows) for rows in (strange, ~strange))
    if not (found and level):
        return None
    moved = [passing(end)[strange].mean() for end in level.interval]
    below, above = np.hypot(*(np.array([found.interval, moved]) - found.value)).tolist()
    return Estimate(found.value, (max(found.value - below, 0), min(found.value + above, 1)))


def _class_counts(rows: ScoredRows, jackknife: Jackknife) -> tuple[Array, Array, Array]:
    """Each class's right answers, rows and answers."""
    classes = rows.probabilities.shape[1]
    return (
        jackknife.sums(rows.truth, classes, rows.right),
        jackknife.sums(rows.truth, classes),
        jackknife.sums(rows.label, classes),
    )


def _class_mean(replicates: Array, counts: Array, jackknife: Jackknife) -> Estimate:
    """The mean over the classes that have a count, which is no surer than those counts allow."""
    known = replicates[:, counts > 0]
    # Where a block holds all of a class, leaving it out leaves that class's figure as it was.
    means = np.where(np.isnan(known), known[0], known).mean(axis=1)
    rows = known.shape[1] ** 2 / (1 / counts[counts > 0]).sum()
    return jackknife.proportion(means, min(round(rows), len(jackknife.units)))


def _ece(scores: RowScores, jackknife: Jackknife) -> Estimate:
    bins = confidence_bins(scores.confidence)
    gaps = np.abs(jackknife.sums(bins, BINS, scores.likeliest - scores.confidence)).sum(axis=1)
    return jackknife.number(ratio(gaps, jackknife.sums(bins, BINS).sum(axis=1)))


def rank(scores: Array, positive: Array, jackknife: Jackknife) -> Ranked:
    """How well the scores put positive rows first. All are None unless there are both kinds.

    Only the scores of positive rows are thresholds that matter, so the rows are counted into bins:
    above the first of them, equal to it, between it and the next, and so on.
    """
    positives = int(positive.sum())
    if positives in (0, len(scores)):
        return Ranked()
    thresholds = np.unique(-scores[positive])
    bins = thresholds.searchsorted(-scores, "left") + thresholds.searchsorted(-scores, "right")
    found = jackknife.sums(bins, 2 * len(thresholds) + 1, positive)[:, 1::2]
    others = jackknife.sums(bins, 2 * len(thresholds) + 1, ~positive)
    true, false = found.cumsum(axis=1), others.cumsum(axis=1)[:, 1::2]
    negatives = others.sum(axis=1)
    outranked = (found * (false - others[:, 1::2] / 2)).sum(axis=1)
    auroc = 1 - ratio(outranked, true[:, -1] * negatives)
    precision = true / np.maximum(true + false, 1)
    average = ratio((found * precision).sum(axis=1), true[:, -1])
    shown = np.unique(np.linspace(0, len(thresholds) - 1, CURVE_POINTS).round().astype(int))
    curves = (false[0] / negatives[0], true[0] / positives, precision[0])
    return Ranked(
        jackknife.proportion(auroc, min(positives, len(scores) - positives)),
        jackknife.proportion(average, positives),
        Curves(*(curve[shown].round(5).tolist() for curve in curves)),
    )


def _not_negative(estimate: Estimate) -> Estimate:
    return Estimate(estimate.value, (max(estimate.interval[0], 0), estimate.interval[1]))

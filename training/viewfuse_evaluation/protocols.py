"""The robustness protocols, for any model that answers a `Batch`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from math import comb

import numpy as np
from numpy.random import Generator

from viewfuse.batch import Array, Batch
from viewfuse.progress import Progress
from viewfuse.schema.views.base import ViewSpec
from viewfuse_evaluation.answers import ScoredRows
from viewfuse_evaluation.damage import perturbations
from viewfuse_evaluation.damage.faults import FAULTS
from viewfuse_evaluation.figures import detection_figures, overall_figures, rank
from viewfuse_evaluation.intervals import Figures, Jackknife
from viewfuse_evaluation.metrics import AnswerMetrics, Outputs, Tally, answers, measure
from viewfuse_evaluation.ranking import Scores, auroc, separation

NOISE_LEVELS = tuple(np.logspace(-2, 1, 10).tolist())
"""The MGP paper's levels, in training ranges."""
MOST_CHOICES = 20
"""Enough for every choice of three noisy views among six."""
CHOICES_BY_VIEWS = 120
"""The most choices × views. Each run costs in step with the views, so more views get fewer."""
FAR_NOISE = 1.0
"""Noise as wide as the training range leaves little of a row."""
_NOISE_STREAM, _MISSING_STREAM, _CONFLICT_STREAM, _FAR_STREAM, _FAULT_STREAM = range(5)
"""Each protocol has its own random numbers, so that none depends on which others ran."""
_ALL = slice(None)

Model = Callable[[Batch], Outputs]
"""`Predictor.run`, or any function that gives at least `probabilities`."""


@dataclass(frozen=True)
class NoiseResult:
    accuracy: float
    """The mean of `accuracy_by_level`."""
    levels: tuple[float, ...]
    accuracy_by_level: list[float]
    weight_by_level: dict[str, list[float]]
    """Each view's mean weight, in the rows where it is one of the noisy views."""
    noisy_views: int
    choices: int
    """How many choices of noisy views each row met, out of `possible_choices`."""
    possible_choices: int
    figures: Figures


@dataclass(frozen=True)
class ConflictResult:
    accuracy: float
    auroc: float | None
    """Of `conflict_score`, for replaced rows against untouched ones."""
    flagged: float | None
    """The share of replaced rows that raise `conflict`."""
    figures: Figures


@dataclass(frozen=True)
class FaultResult:
    """The answers to rows with a fault. A view is named by its own `ood` or `conflict`."""

    rows: int
    named: float
    """The share of the broken views that are named."""
    healthy_named: float | None
    """The same for the other views of those rows."""
    ood_rate: float
    accuracy: float
    undamaged_accuracy: float
    """Of the same rows before the fault."""
    figures: Figures


@dataclass(frozen=True)
class Detection:
    """How well strange rows are told from ordinary ones."""

    rows: int
    flagged: float | None
    auroc: float | None
    fpr95: float | None
    uncertainty_auroc: float | None
    figures: Figures = field(default_factory=dict)


@dataclass(frozen=True)
class Ablation:
    alone: AnswerMetrics | None
    left_out: AnswerMetrics | None


class Strangeness:
    """The OOD flags, OOD scores and uncertainties of one kind of row."""

    def __init__(self, outputs: Outputs | None = None) -> None:
        self.rows, self.flags = 0, 0
        self.ood_score, self.uncertainty = Scores(), Scores()
        self._has_flag = False
        if outputs is not None:
            self.add(outputs)

    def add(self, outputs: Outputs) -> None:
        self.rows += len(outputs["probabilities"])
        if "ood" in outputs:
            self._has_flag = True
            self.flags += int(outputs["ood"].sum())
        for name, scores in (("ood_score", self.ood_score), ("uncertainty", self.uncertainty)):
            if name in outputs:
                scores.add(outputs[name])

    def against(self, ordinary: "Strangeness") -> Detection:
        found = separation(ordinary.ood_score, self.ood_score)
        return Detection(
            rows=self.rows,
            flagged=self.flags / self.rows if self._has_flag and self.rows else None,
            auroc=found.auroc if found else None,
            fpr95=found.fpr95 if found else None,
            uncertainty_auroc=auroc(ordinary.uncertainty, self.uncertainty),
        )


@dataclass(frozen=True)
class Protocols:
    """Labelled rows and a model to try them on. `labels` are positions in the model's classes.

    The damage depends on the rows and `seed` alone, so two models meet the same damaged rows.
    With a `jackknife` of the rows, and a model that gives all of viewfuse's outputs, each result's
    `figures` has its figures again with their intervals. After repeats, they are of the last draw.
    """

    model: Model
    views: Sequence[ViewSpec]
    batch: Batch
    labels: Array
    seed: int = 0
    progress: Progress = field(default_factory=Progress)
    jackknife: Jackknife | None = None

    @cached_property
    def outputs(self) -> Outputs:
        return self.model(self.batch)

    @cached_property
    def far_outputs(self) -> Outputs:
        """The answers with noise of s = 1 on every view."""
        random = self._random(_FAR_STREAM)
        return self.model(perturbations.add_noise(self.views, self.batch, True, FAR_NOISE, random))

    def clean(self) -> AnswerMetrics:
        return self._with_figures(
            measure(self.outputs, self.labels, self.batch.present), self.outputs, self.batch
        )

    def noise(
        self, levels: Sequence[float] = NOISE_LEVELS, most_choices: int = MOST_CHOICES
    ) -> NoiseResult:
        """Noise on ⌊V/2⌋ of the V views that the rows have (at least one), at each level.

        Every choice of views is tried if there are at most `most_choices`. Otherwise each row
        meets that many random choices of its own, which has the same expectation.
        """
        random = self._random(_NOISE_STREAM)
        used = np.asarray(self.batch.present.any(axis=0))
        count = max(int(used.sum()) // 2, 1)
        most_choices = min(most_choices, max(CHOICES_BY_VIEWS // len(used), 3))
        masks = list(self._choices(used, count, most_choices, random))
        accuracy, hits = np.zeros(len(levels)), np.zeros((len(levels), len(self.labels)))
        weight, weighed = np.zeros((2, len(levels), len(used)))
        for step, level in enumerate(self.progress.track(levels, "adding noise")):
            for mask in masks:
                found = self.model(
                    perturbations.add_noise(self.views, self.batch, mask, level, random)
                )
                hits[step] += (right := answers(found) == self.labels)
                accuracy[step] += right.mean() / len(masks)
                if "view_weights" in found:
                    weight[step] += (found["view_weights"] * mask).sum(axis=0)
                    weighed[step] += (self.batch.present & mask).sum(axis=0)
        hits /= len(masks)
        return NoiseResult(
            accuracy=float(accuracy.mean()),
            levels=tuple(levels),
            accuracy_by_level=accuracy.tolist(),
            weight_by_level={
                self.views[view].name: (weight[:, view] / weighed[:, view]).tolist()
                for view in np.flatnonzero(weighed.all(axis=0)).tolist()
            },
            noisy_views=count,
            choices=len(masks),
            possible_choices=comb(int(used.sum()), count),
            figures=self._shares(accuracy=hits.mean(axis=0), strongest_accuracy=hits[-1]),
        )

    def missing(self, repeats: int = 1) -> AnswerMetrics | None:
        """Each view dropped with probability ½. None if no row has a view to spare.

        Repeats draw the damage anew. The ECE's floor treats them as new rows, so it is too low.
        """
        if self.batch.present.sum(axis=1).max() < 2:
            return None
        random, tally = self._random(_MISSING_STREAM), Tally()
        for _ in range(repeats):
            batch = perturbations.drop_views(self.batch, random)
            tally.add(found := self.model(batch), self.labels, batch.present)
        return self._with_figures(tally.metrics(), found, batch)

    def conflict(self, repeats: int = 1) -> ConflictResult | None:
        """Views swapped between classes. None if the rows have one view, or one class."""
        random, hits, flags = self._random(_CONFLICT_STREAM), [], []
        replaced, untouched, swaps = Scores(), Scores(), 0
        for _ in range(repeats):
            damaged = perturbations.make_conflict(self.views, self.batch, self.labels, random)
            swaps += damaged.replaced.sum()
            found = self.model(damaged.batch)
            hits.append(answers(found) == self.labels)
            if "conflict_score" in found:
                replaced.add(found["conflict_score"][damaged.replaced])
                untouched.add(found["conflict_score"][damaged.untouched])
            if "conflict" in found:
                flags.append(found["conflict"][damaged.replaced])
        if not swaps:
            return None
        flagged = float(np.concatenate(flags).mean()) if flags else None
        figures = self._shares(accuracy=hits[-1])
        if self.jackknife:
            either = damaged.replaced | damaged.untouched
            scores, within = found["conflict_score"][either], self.jackknife.take(either)
            figures["auroc"] = rank(scores, damaged.replaced[either], within).auroc
            figures["flagged"] = self.jackknife.share(found["conflict"], damaged.replaced)
        return ConflictResult(float(np.mean(hits)), auroc(untouched, replaced), flagged, figures)

    def faults(self) -> dict[str, FaultResult]:
        """Each of `FAULTS` that these rows can have. The model must give viewfuse's flags."""
        results = {}
        for number, name in enumerate(self.progress.track(list(FAULTS), "breaking views")):
            faulty = FAULTS[name](self.views, self.batch, self._random(_FAULT_STREAM + number))
            hit = np.asarray(faulty.broken.any(axis=1))
            if hit.any():
                results[name] = self._fault(faulty.batch.take(hit), faulty.broken[hit], hit)
        return results

    def far_ood(self) -> Detection:
        found = Strangeness(self.far_outputs).against(Strangeness(self.outputs))
        if self.jackknife is None:
            return found
        twice = self.jackknife.take(np.tile(np.arange(len(self.labels)), 2))
        return replace(found, figures=detection_figures(self.outputs, self.far_outputs, twice))

    def ablation(self, view: int) -> Ablation:
        """One view alone and left out, each on the rows that have it and can do so."""
        only = np.arange(len(self.views)) == view
        has = self.batch.present[:, view]
        has_others = self.batch.present[:, ~only].any(axis=1)
        return Ablation(self._with_views(has, only), self._with_views(has & has_others, ~only))

    def _fault(self, batch: Batch, broken: Array, rows: Array) -> FaultResult:
        found, healthy = self.model(batch), batch.present & ~broken
        named = found["view_ood"] | found["view_conflict"]
        by_row = {
            "ood_rate": found["ood"],
            "accuracy": answers(found) == self.labels[rows],
            "undamaged_accuracy": (answers(self.outputs) == self.labels)[rows],
        }
        figures = self._shares(rows, **by_row)
        if self.jackknife:
            share = self.jackknife.take(rows).share
            figures |= {"named": share(named, broken), "healthy_named": share(named, healthy)}
        return FaultResult(
            rows=len(batch),
            named=float(named[broken].mean()),
            healthy_named=float(named[healthy].mean()) if healthy.any() else None,
            figures=figures,
            **{name: float(hits.mean()) for name, hits in by_row.items()},
        )

    def _with_views(self, rows: Array, keep: Array) -> AnswerMetrics | None:
        if not rows.any():
            return None
        batch = perturbations.keep_views(self.batch.take(rows), keep)
        metrics = measure(found := self.model(batch), self.labels[rows], batch.present)
        return self._with_figures(metrics, found, batch, rows)

    def _with_figures(
        self, metrics: AnswerMetrics, found: Outputs, batch: Batch, rows: Array | slice = _ALL
    ) -> AnswerMetrics:
        if self.jackknife is None:
            return metrics
        scored = ScoredRows.of(found, self.labels[rows], batch.present)
        return replace(metrics, figures=overall_figures(scored, self.jackknife.take(rows)))

    def _shares(self, rows: Array | slice = _ALL, **hits: Array) -> Figures:
        within = self.jackknife and self.jackknife.take(rows)
        return {name: within.share(values) for name, values in hits.items()} if within else {}

    def _choices(self, used: Array, count: int, most: int, random: Generator) -> Iterator[Array]:
        if comb(int(used.sum()), count) <= most:
            for chosen in combinations(np.flatnonzero(used), count):
                yield np.isin(np.arange(len(used)), chosen)
        else:
            among = np.broadcast_to(used, self.batch.present.shape)
            for _ in range(most):
                yield perturbations.pick_views(among, count, random)

    def _random(self, stream: int) -> Generator:
        return np.random.default_rng([self.seed, stream])

"""Solve every expert's posterior, and answer for training rows as if their fold were left out."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from viewfuse_training.experts.gp.closed_form.experts import Absence, Experts, Latents
from viewfuse_training.experts.gp.closed_form.posterior import (
    Fold,
    Posterior,
    Sums,
    held_out_variances,
    solve_posterior,
    variance_factor,
)
from viewfuse_training.experts.gp.closed_form.sums import Kernels
from viewfuse_training.experts.gp.expert import LEAST_VARIANCE, weight_norm
from viewfuse_training.experts.gp.kernel import prior_variance
from viewfuse_training.folds import deal, positions_by_key
from viewfuse_training.job import Job, Rows

MOST_FOLDS, FEWEST_FOLDS = 64, 5
"""A fit that lacks a 64th of the rows answers almost as the whole fit does."""
FOLD_CELLS = 10**8
"""The most folds × experts × points × classes, which matters with hundreds of classes."""
STEP_ROWS = 256
LARGEST_NORM = 400
"""A float32 kernel costs a probability about 1.5e-7 times the weights' norm."""


@dataclass(frozen=True)
class Solution:
    """The experts, with what each fold's absence would change. Rows index the whole sample."""

    experts: Experts
    folds: Tensor
    """Each row's fold."""
    touched: Tensor
    """Folds × M: marks the basis points that a fold's rows are blended into."""
    weights: Tensor
    """Folds × E × M × C."""
    variance_gaps: Tensor
    """Rows × E: a query's variance without its fold, less its variance with."""
    ratios: Tensor
    """Rows × E: see `Posterior`."""

    def held_out(self, features: Sequence[Tensor], rows: Tensor) -> Latents:
        """Latents for features that are, or derive from, those of the sample's `rows`."""
        by_fold = positions_by_key(self.folds[rows])
        steps = [step for same in by_fold for step in same.split(STEP_ROWS)]
        pieces = []
        for step in steps:
            fold = self.folds[rows[step[0]]]
            absence = Absence(self.weights[fold], self.touched[fold])
            pieces.append(self.experts([values[step] for values in features], absence))
        back = torch.cat(steps).argsort()
        means, variances, _, nearest = (torch.cat(p)[back] for p in zip(*pieces, strict=True))
        variances = (variances + self.variance_gaps[rows]).clamp(min=LEAST_VARIANCE)
        return Latents(means, variances, (self.experts.priors - variances).relu().sqrt(), nearest)


def solve(
    kernels: Kernels, sample: Rows, queries: Rows, others: list[Sums] | None, job: Job
) -> Solution:
    """`others` sums the rows outside the sample.

    `queries` are the sample's rows as they will be asked about when they are held out.
    """
    design, points = kernels.design, len(kernels.bases[0].norms)
    count = len(design.shapes)
    targets = functional.one_hot(sample.labels, job.classes).double()
    folds = _deal_folds(sample, count * points * job.classes)
    held_out = sample.present.new_zeros(int(folds.max()) + 1, count, points, job.classes)
    weights, factors = torch.zeros_like(held_out[0]), []
    gaps, ratios = sample.present.new_zeros(2, len(folds), count)
    few, members = job.settings.mgp.variance_points, kernels.points.groups
    touched = torch.stack(
        [torch.isin(members, sample.groups[folds == f]).any(1) for f in range(len(held_out))]
    )
    leading = kernels.points.take(slice(max(int(own[:few].max()) for own in kernels.columns) + 1))
    each = (
        kernels.of_rows(sample),
        kernels.of_rows(kernels.points),
        Kernels.of(design, leading).of_rows(queries),
    )
    steps = job.progress.track(enumerate(zip(*each, strict=True)), "solving", count)
    for expert, ((has, similar), (_, among), (_, asked)) in steps:
        columns, noise = kernels.columns[expert], design.noises[expert]
        prior, sums = prior_variance(design.shapes[expert]), others[expert] if others else None
        among.diagonal().fill_(prior)
        own = [
            Fold((folds[has] == fold).nonzero()[:, 0], marks[columns].nonzero()[:, 0])
            for fold, marks in enumerate(touched)
        ]
        # The sums hold other rows of the sample's groups, and cannot give them back.
        unseen = None if job.grouped else sums
        posterior = _steady_posterior(similar, among, targets[has], noise, own, unseen)
        held_out[:, expert, columns], ratios[has, expert] = posterior[1], posterior[2].float()
        if unseen is not sums:
            posterior = _steady_posterior(similar, among, targets[has], noise, [], sums)
        weights[expert, columns] = posterior.weights

        few = min(job.settings.mgp.variance_points, len(columns))
        near, asked, among = similar[:, :few], asked[:, :few], among[:few, :few]
        fewer = sums and Sums(sums.gram[:few, :few], sums.moment[:few])
        factor = variance_factor(near, among, noise, fewer)
        without = held_out_variances(near, among, asked, noise, own, unseen and fewer)
        gaps[has, expert] = (without - prior + (asked @ factor).square().sum(1)).float()
        placed = factor.new_zeros(int(columns[few - 1]) + 1, few)
        factors.append(placed.index_copy(0, columns[:few], factor))
    experts = Experts(design, kernels.bases, weights, factors)
    return Solution(experts, folds, touched, held_out, gaps, ratios)


def _deal_folds(sample: Rows, cells: int) -> Tensor:
    """A fold needs rows of two classes or more, for the fusion to swap views within it."""
    pairs = len(torch.stack([sample.groups, sample.labels]).unique(dim=1).T)
    most = max(min(MOST_FOLDS, FOLD_CELLS // cells, pairs // 2), FEWEST_FOLDS)
    return deal(sample.groups, sample.labels, most)


def _steady_posterior(
    similar: Tensor,
    among: Tensor,
    targets: Tensor,
    noise: float,
    folds: Sequence[Fold],
    others: Sums | None,
) -> Posterior:
    """The posterior, with more noise if its weights would otherwise pass `LARGEST_NORM`."""
    while True:
        posterior = solve_posterior(similar, among, targets, noise, folds, others)
        excess = weight_norm(posterior.weights) / LARGEST_NORM
        if not excess > 1:
            return posterior
        noise *= 1.2 * excess**1.5

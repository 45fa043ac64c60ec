"""Solve every expert's posterior, and answer for training rows as if they were left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from viewfuse_training.job import Job, Rows
from viewfuse_training.mgp.closed_form.experts import Panel, Readings
from viewfuse_training.mgp.closed_form.posterior import (
    Posterior,
    Sums,
    exact_posterior,
    posterior_variance,
    sparse_posterior,
)
from viewfuse_training.mgp.closed_form.sums import Layout
from viewfuse_training.mgp.expert import ABSENT, LEAST_VARIANCE, Expert, weight_norm
from viewfuse_training.mgp.kernel import kernel, prior_variance

STEP_ROWS = 512
LARGEST_NORM = 400
"""A float32 kernel costs a probability about 1.5e-7 times the weights' norm."""


@dataclass(frozen=True)
class Solution:
    """A panel, with what each sample row's absence would change. Rows index the whole sample."""

    panel: Panel
    posteriors: Sequence[Posterior]
    variance_gaps: Tensor
    """Rows × V: a row's variance without itself, less its variance with."""

    def left_out(self, features: Sequence[Tensor], sources: Tensor) -> Readings:
        """Readings for views that are, or derive from, those of the sample rows `sources` (B × V).

        Each expert leaves out the rows that its input came from.
        """
        pieces = [
            self._left_out([f[at : at + STEP_ROWS] for f in features], sources[at : at + STEP_ROWS])
            for at in range(0, len(sources), STEP_ROWS)
        ]
        return Readings(*map(torch.cat, zip(*pieces, strict=True)))

    def _left_out(self, features: Sequence[Tensor], sources: Tensor) -> Readings:
        means, variances, nearest, distances = [], [], [], []
        for view, expert in enumerate(cast(Sequence[Expert], self.panel.experts)):
            rows, squared = sources[:, view], expert.basis(features[view])
            similar = kernel(expert.shape, squared)
            means.append(expert.mean(similar) - self.posteriors[view].without(rows, similar))
            variances.append(expert.variance(similar)[:, 0] + self.variance_gaps[rows, view])
            own = (rows < squared.shape[1]).nonzero()[:, 0]
            nearest.append(squared.index_put((own, rows[own]), squared.new_tensor(ABSENT)).amin(1))
            distances.append(squared)
        if self.panel.joint_mean is not None:
            similar, joint = self.panel.joint_kernel(distances), self.posteriors[-1]
            # At most two rows supply the views. They are of different classes and barely
            # interact, so their effects add.
            first, second = sources.amin(1), sources.amax(1)
            mean = self.panel.joint_mean(similar) - joint.without(first, similar)
            if (first != second).any():
                mean -= (first != second)[:, None] * joint.without(second, similar)
            means.append(mean)
        return Readings(
            torch.stack(means, dim=1),
            torch.stack(variances, dim=1).clamp(min=LEAST_VARIANCE),
            torch.stack(nearest, dim=1),
        )


def solve(layout: Layout, sample: Rows, others: list[Sums] | None, job: Job) -> Solution:
    """The basis is the first rows of `sample`; `others` sums the rows outside the sample."""
    design, points = layout.design, len(layout.bases[0].norms)
    targets = functional.one_hot(sample.labels, job.classes).double()
    experts, posteriors = [], []
    gaps = torch.zeros_like(sample.present)
    steps = job.progress.track(enumerate(layout.kernels(sample)), "solving", len(design.shapes))
    for index, (has, similar) in steps:
        columns, noise = layout.columns[index], design.noises[index]
        prior, sums = prior_variance(design.shapes[index]), others[index] if others else None
        similar.diagonal().fill_(prior)
        posterior = _steady_posterior(similar, targets[has], noise, sums)
        posteriors.append(_spread_out(posterior, has, columns, points))
        if index < len(layout.bases):
            few = min(job.settings.mgp.variance_points, len(columns))
            near = similar[:, :few]
            fewer = sums and Sums(sums.gram[:few, :few], sums.moment[:few])
            factor, without = posterior_variance(near, prior, noise, fewer)
            gaps[has, index] = (without - prior + (near @ factor).square().sum(1)).float()
            basis, shape = layout.bases[index], design.shapes[index]
            experts.append(Expert(basis, shape, posteriors[-1].weights, columns[:few], factor))
    joint_weights = None if design.mix is None else posteriors[-1].weights
    return Solution(Panel(design, experts, joint_weights), posteriors, gaps)


def _steady_posterior(
    similar: Tensor, targets: Tensor, noise: float, others: Sums | None
) -> Posterior:
    """The posterior, with more noise if its weights would otherwise pass `LARGEST_NORM`."""
    while True:
        if others is None and similar.shape[0] == similar.shape[1]:
            posterior = exact_posterior(similar, targets, noise)
        else:
            posterior = sparse_posterior(similar, targets, noise, others)
        excess = weight_norm(posterior.weights) / LARGEST_NORM
        if not excess > 1:
            return posterior
        noise *= 1.2 * excess**1.5


def _spread_out(posterior: Posterior, has: Tensor, columns: Tensor, points: int) -> Posterior:
    """The posterior indexed by all rows and all basis points, with zeros where a view lacks."""
    if has.all():
        return posterior

    def placed(values: Tensor, where: Tensor, size: int) -> Tensor:
        whole = values.new_zeros(size, values.shape[1])
        whole[where] = values
        return whole

    terms = [
        (
            placed(placed(directions.T, columns, points).T, has, len(has)),
            placed(amounts, has, len(has)),
        )
        for directions, amounts in posterior.terms
    ]
    return Posterior(placed(posterior.weights, columns, points), terms)

"""The candidate ways to measure distance in a view."""

from collections.abc import Callable

import torch
from scipy.special import fdtri
from torch import Tensor
from torch.nn import functional

from viewfuse_training.experts.gp.kernel import Metric, soft_root, squared_distances

WIDEST_WHITENED = 512
"""Whitening costs width² a row, so wider views go without."""
_PROBE_ROWS = 400


def plain(features: Tensor, root: bool) -> Metric:
    """Every feature spans its training range."""
    values = soft_root(features) if root else features
    return _normalised(Metric(values.median(0).values, torch.ones_like(values[0]), root), features)


def standardised(features: Tensor, root: bool) -> Metric:
    """Every feature has about the same deviation. A floor keeps rare counts from taking over."""
    values = soft_root(features) if root else features
    variance = values.var(0, correction=0)
    span = (values.amax(0) - values.amin(0)).mean()
    gain = (variance + 0.02 * variance.mean() + span**2 / len(values) + 1e-12).rsqrt()
    return _normalised(Metric(values.median(0).values, gain, root), features)


def relevant(
    metric: Metric, features: Tensor, labels: Tensor, groups: Tensor, able: Tensor | bool = True
) -> Metric | None:
    """`metric` with each `able` feature weighted by how well it separates the classes.

    Only what exceeds the F statistic's Bonferroni bound counts. Weights that followed chance
    would leak each row's label into its held-out answer. The rows of one class in one group are
    no independent evidence, so they count as their mean.
    """
    (_, labels), cell, sizes = torch.stack([groups, labels]).unique(
        dim=1, return_inverse=True, return_counts=True
    )
    values = features.new_zeros(len(labels), features.shape[1]).index_add(0, cell, metric(features))
    values, member = values / sizes[:, None], functional.one_hot(labels).to(features.dtype)
    rows, classes = len(values), int(member.any(0).sum())
    if classes < 2 or rows < 2 * classes:
        return None
    means = member.T @ values / member.sum(0).clamp(min=1)[:, None]
    total, within = values.var(0), (values - means[labels]).var(0)
    chance = fdtri(classes - 1, rows - classes, 1 - 0.01 / values.shape[1])
    ratio = (total - within) / (within + 0.05 * total + 1e-12)
    excess = (ratio - float(chance) * (classes - 1) / (rows - classes)).clamp(min=0) * able
    if not excess.any():
        return None
    gain = metric.gain * (excess + 0.1 * excess.mean()).sqrt()
    return _normalised(Metric(metric.centre, gain, metric.root), features)


def whitened(metric: Metric, features: Tensor, power: float) -> Metric | None:
    """`metric` with the principal axes scaled by (variance + mean variance)^−power."""
    if not 1 < features.shape[1] <= WIDEST_WHITENED or len(features) < 2:
        return None
    variances, axes = torch.linalg.eigh(torch.cov(metric(features).double().T))
    scales = (variances + variances.mean() + 1e-12) ** -power
    gain = metric.gain[:, None] * (axes * scales @ axes.T).to(features.dtype)
    return _normalised(Metric(metric.centre, gain, metric.root), features)


def own_row_bias(fit: Callable[[Tensor], Metric | None], features: Tensor, groups: Tensor) -> float:
    """How much nearer to the others a row looks for having helped to `fit` the metric.

    A fifth of the groups is measured with and without them in the fit. The result is the shift in
    their log distance to the nearest other row, in standard deviations of that.
    """
    aside = groups.unique(return_inverse=True)[1] % 5 == 0
    if aside.sum() < 2 or (~aside).sum() < 2:
        return 0.0
    logs = []
    for metric in (fit(features), fit(features[~aside])):
        if metric is None:
            return 0.0
        own, others = (metric(features[rows][:_PROBE_ROWS]) for rows in (aside, ~aside))
        nearest = squared_distances(own, others).amin(1) / (others.var(0).sum() + 1e-12)
        logs.append((nearest.relu() + 1e-4).log())
    return float((logs[1] - logs[0]).mean() / (logs[1].std() + 1e-6))


def _normalised(metric: Metric, features: Tensor) -> Metric:
    """Scaled so that the median squared distance between different points is 1."""
    mapped = metric(features[:_PROBE_ROWS]).double()
    squared = squared_distances(mapped, mapped)
    apart = squared[squared > 1e-9 * mapped.square().sum(1).median() + 1e-18]
    return metric.scaled(1 / float(apart.median())) if len(apart) else metric

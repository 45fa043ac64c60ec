"""Learn how much each feature matters, and on what scale.

In a plain table a few columns often decide the class, and do so in steps. So each feature enters
the distance twice: whole, and cut into pieces at the quantiles of its distinct values. The pieces
measure distance by rank, and let the mean change sharply. Each of these two parts gets a gain, by
the marginal likelihood (automatic relevance determination; Rasmussen and Williams, 5.1).
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from viewfuse_training.experts.gp.kernel import Metric, Pieces, kernel, squared_distances

MOST_PIECES, ALL_PIECES = 48, 256
"""For one feature, and for all. Each piece costs a prediction as much as a feature does."""
VARIANCE_FLOOR = 0.05
"""Of a part whose columns span 1. It keeps a rare category from starting as a common one does."""
STEPS, STEP_ROWS, LEARNING_RATE = 50, 256, 0.15
"""A step costs the cube of its rows, so many small ones go further than a few exact ones."""
PRIOR_DEVIATION = 1.5
"""Of a log gain. It keeps a feature that says little in the distance, which must stay able to
tell that the feature's value is strange."""
FIRST_NOISE, LEAST_NOISE = 0.2, 0.01


def count_graded(features: Tensor) -> int:
    """The number of features with more than two values: those that can be cut into pieces."""
    return int(((features > features.amin(0)) & (features < features.amax(0))).any(0).sum())


def learn_metrics(views: Sequence[Tensor], labels: Tensor) -> tuple[list[Metric], float]:
    """Metrics whose squared distances add up to that of one RBF kernel, and that kernel's noise."""
    most = min(MOST_PIECES, ALL_PIECES // max(sum(map(count_graded, views)), 1))
    cuts = [_cut(features, most) for features in views]
    widths = [len(starts) for _, starts in cuts]
    values = torch.cat([pieces(f) for (pieces, _), f in zip(cuts, views, strict=True)], dim=1)
    part = torch.cat([starts for _, starts in cuts]).cumsum(0) - 1
    centre, span = values.median(0).values, values.amax(0) - values.amin(0)
    gain = torch.where(span > 0, 1 / span, 1)
    variance = torch.zeros_like(span).index_add(0, part, (values * gain).var(0))
    gain *= (variance[part] + VARIANCE_FLOOR).rsqrt()
    learnt, noise = _maximise_likelihood((values - centre) * gain, part, labels)
    by_view = zip(centre.split(widths), (gain * learnt).split(widths), cuts, strict=True)
    return [Metric(c.clone(), g.clone(), pieces=pieces) for c, g, (pieces, _) in by_view], noise


def _cut(features: Tensor, most: int) -> tuple[Pieces, Tensor]:
    """Every feature whole and in up to `most` pieces, and which of those columns start a part."""
    table, starts = [], []
    for column, values in enumerate(column.unique() for column in features.T):
        table.append((column, -Pieces.UNBOUNDED, Pieces.UNBOUNDED))
        starts.append(True)
        if len(values) > 2:
            ranks = torch.linspace(0, len(values) - 1, min(most + 1, len(values))).round().long()
            table += [(column, *ends) for ends in pairwise(values[ranks].tolist())]
            starts += [True] + [False] * (len(ranks) - 2)
    return Pieces(features.new_tensor(table)), torch.tensor(starts, device=features.device)


def _maximise_likelihood(values: Tensor, part: Tensor, labels: Tensor) -> tuple[Tensor, float]:
    """Each column's gain and the noise, by Adam on the marginal likelihood of random batches.

    The gradient and the steps are written out, since importing torch.optim takes longer than this.
    """
    targets = functional.one_hot(labels).to(values)
    # The logs of each part's own gain, of a gain that they share, and of the noise. Two rows start
    # half a lengthscale apart.
    logs = values.new_zeros(int(part[-1]) + 3)
    logs[-2:] = logs.new_tensor([(8 * max(float(values.var(0).sum()), 1e-6)) ** -0.5, FIRST_NOISE])
    logs[-2:].log_()
    momentum, power = torch.zeros_like(logs), torch.zeros_like(logs)
    generator = torch.Generator().manual_seed(0)
    for step in range(1, STEPS + 1):
        batch = torch.randperm(len(values), generator=generator)[:STEP_ROWS]
        mapped, noise = values[batch] * (logs[part] + logs[-2]).exp(), logs[-1].exp()
        by_column, by_noise = likelihood_slopes(mapped, targets[batch], noise + LEAST_NOISE)
        slope = (logs / (PRIOR_DEVIATION**2 * len(values))).index_add(0, part, by_column)
        slope[-2], slope[-1] = by_column.sum(), by_noise * noise
        momentum.lerp_(slope, max(1 / step, 0.2))
        power.lerp_(slope.square(), max(1 / step, 0.05))
        logs -= LEARNING_RATE * min(1, 2 * (1 - step / STEPS)) * momentum / (power.sqrt() + 1e-8)
    return (logs[part] + logs[-2]).exp(), float(logs[-1].exp()) + LEAST_NOISE


def likelihood_slopes(mapped: Tensor, targets: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient of L = ½·log tr(YᵀK⁻¹Y) + log|K| / 2n, in each column's log gain and the noise.

    L is the negative log marginal likelihood of one of the n × C targets Y, at the best amplitude,
    with K_ij = exp(−‖z_i − z_j‖²) + noise·δ_ij for the rows z of `mapped`.
    """
    similar = kernel("rbf", squared_distances(mapped, mapped))
    identity = torch.eye(len(mapped)).to(mapped)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(similar + noise * identity))
    weights = inverse @ targets
    by_kernel = (inverse / len(mapped) - weights @ weights.T / (weights * targets).sum()) / 2
    pull = by_kernel * similar
    by_column = 4 * (mapped * (pull @ mapped - pull.sum(1, keepdim=True) * mapped)).sum(0)
    return by_column, by_kernel.trace()

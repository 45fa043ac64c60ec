"""How many basis points there are, and where."""

import math

import torch
from torch import Tensor

from viewfuse_training.experts.gp.closed_form.design.choice import Design
from viewfuse_training.experts.gp.closed_form.sums import Kernels
from viewfuse_training.job import Rows
from viewfuse_training.prepare.blends import blend_rows

BUDGET = 4096**3
"""The most rows × points² that an expert's sums may cost, until `FEWEST_POINTS` is reached."""
POINTS_PER_FREEDOM = 3
"""A smooth mean has few degrees of freedom, and further points would add nothing to it."""
FEWEST_POINTS = 1024
CELLS = 10**8
"""The most experts × sample rows × points. Leaving rows out takes 8 bytes for each."""
FARTHEST = 1000.0
"""In squared lengthscales from the centre, or 30 times the usual if that is more. Further out,
float32 cannot tell a point's distance to a row beside it."""
_SCARCE_VIEW_ROWS = 64


def basis_size(design: Design, sample: Rows, rows: int, most: int) -> int:
    """One for each row of small data, and fewer as the rows or the views grow."""
    size, some = len(sample.labels), sample.take(covering_order(sample)[:FEWEST_POINTS])
    needed = 0.0
    if size > FEWEST_POINTS:
        each = zip(Kernels.of(design, some).of_rows(some), design.noises, strict=True)
        needed = POINTS_PER_FREEDOM * rows * max(_leverage(own, noise) for (_, own), noise in each)
    affordable = max(int(min(needed, math.sqrt(BUDGET / rows))), FEWEST_POINTS)
    return min(size, most, affordable, max(CELLS // (len(design.noises) * size), 256))


def _leverage(among: Tensor, noise: float) -> float:
    """An exact GP's degrees of freedom for each of its rows: the mean of diag K·(K + σ²I)⁻¹."""
    among.diagonal().add_(noise)
    return 1 - noise * float(torch.cholesky_inverse(torch.linalg.cholesky(among)).diagonal().mean())


def choose_points(design: Design, rows: Rows, order: Tensor, count: int) -> Rows:
    """Blends around the first `count` rows in `order`. A far outlier takes no part in any."""
    mapped = [metric(own) for metric, own in zip(design.metrics, rows.features, strict=True)]
    norms = torch.stack([own.square().sum(1) for own in mapped], dim=1)
    norms = norms.masked_fill(rows.present == 0, torch.nan)
    near = ~(norms > (30 * norms.nanmedian(0).values).clamp(min=FARTHEST)).any(1)
    anchors = (near.cumsum(0) - 1)[order[near[order]]]
    return blend_rows(rows.take(near), [own[near] for own in mapped], anchors[:count])


def covering_order(rows: Rows) -> Tensor:
    """An order of shuffled rows in which every leading run covers the classes and the views."""
    by_class = rows.labels.argsort(stable=True)
    starts = torch.searchsorted(rows.labels[by_class], rows.labels[by_class])
    turn = torch.empty_like(rows.labels)
    turn[by_class] = torch.arange(len(turn), device=turn.device) - starts
    for has in rows.present.T:
        if has.mean() < 0.5:
            scarce = has.nonzero()[:_SCARCE_VIEW_ROWS, 0]
            turn[scarce] = torch.minimum(turn[scarce], torch.arange(len(scarce)).to(turn) // 4 - 1)
    return turn.argsort(stable=True)

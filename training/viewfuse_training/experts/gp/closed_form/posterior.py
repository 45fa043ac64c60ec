"""The closed-form posterior of a GP with Gaussian noise, and what it is without a fold of its rows.

With n rows, M basis points, K = k(X, Z), targets Y and noise σ², the best q(u) (Titsias, 2009)
has the mean k(x, Z)·W, where

    P = σ²·k(Z, Z) + KᵀK,    W = P⁻¹KᵀY.

KᵀK and KᵀY are sums over rows. Everything here is in float64.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from scipy.linalg import lapack
from torch import Tensor

from viewfuse.errors import TrainingError

JITTER = 1e-4
MEAN_JITTER = 1e-3
"""Added to k(Z, Z) for the mean. It removes large weights that cancel and predict nothing."""


class Sums(NamedTuple):
    """KᵀK and KᵀY over some rows."""

    gram: Tensor
    moment: Tensor


class Posterior(NamedTuple):
    weights: Tensor
    """M × C."""
    held_out: Tensor
    """Folds × M × C: the weights of a fit without each fold."""
    ratios: Tensor
    """n: each row's latent variance in the fit without its fold, as a multiple of the noise."""


def gram(similar: Tensor) -> Tensor:
    """KᵀK."""
    upper = similar.new_zeros(similar.shape[1], similar.shape[1])
    add_upper_gram(upper, similar)
    return mirrored(upper)


def add_upper_gram(total: Tensor, similar: Tensor) -> None:
    """Add the blocks of KᵀK that are on and above the diagonal, which is about half the work."""
    step = max(len(total) // 8, 128)
    for start in range(0, len(total), step):
        block = slice(start, start + step)
        total[block, start:].addmm_(similar[:, block].T, similar[:, start:])


def mirrored(upper: Tensor) -> Tensor:
    return upper.triu() + upper.triu(1).T


class Fold(NamedTuple):
    """What leaves a fit together. Were its points to stay, its rows would look better predicted
    than any new row can be."""

    rows: Tensor
    points: Tensor


def solve_posterior(
    similar: Tensor,
    among: Tensor,
    targets: Tensor,
    noise: float,
    folds: Sequence[Fold],
    others: Sums | None = None,
) -> Posterior:
    """`similar` is K, `among` is k(Z, Z), and `others` sums further rows.

    With A = P⁻¹, striking the points S leaves A′ = A − A_{·S}·(A_SS)⁻¹·A_{S·}. The rows F then go
    by Woodbury's identity, with the leverages H = K_F·A′·K_Fᵀ.
    """
    moment = similar.T @ targets + (0 if others is None else others.moment)
    inverse = _inverse(_precision(similar, among, noise, others, MEAN_JITTER))
    weights, all_moves = inverse @ moment, similar @ inverse if folds else similar
    held_out, ratios = weights.new_empty(len(folds), *weights.shape).float(), targets[:, 0] * 0
    for fold, (rows, points) in enumerate(folds):
        own, moves, struck = similar[rows], all_moves[rows], inverse[points]
        both = torch.cat([weights[points], moves[:, points].T], dim=1)
        lost, shifts = torch.linalg.solve(struck[:, points], both).split(
            [len(targets.T), len(rows)], 1
        )
        fewer, leverages = weights - struck.T @ lost, moves @ own.T - moves[:, points] @ shifts
        covariance = torch.linalg.inv(_plus_diagonal(-leverages, 1))
        errors = covariance @ (targets[rows] - own @ fewer)
        held_out[fold] = fewer - moves.T @ errors + struck.T @ (shifts @ errors)
        ratios[rows] = covariance.diagonal() - 1
    return Posterior(weights.float(), held_out, ratios)


def variance_factor(
    similar: Tensor, among: Tensor, noise: float, others: Sums | None = None
) -> Tensor:
    """B with var(x) = k(x, x) − ‖k(x, Z)·B‖².

    BBᵀ = k(Z, Z)⁻¹ − σ²P⁻¹. Whitening first keeps B small enough for float32.
    """
    root = torch.linalg.cholesky(_plus_diagonal(among, JITTER))
    identity = torch.eye(len(among), dtype=root.dtype, device=root.device)
    whitener = torch.linalg.solve_triangular(root, identity, upper=False).T
    precision = _precision(similar, among, noise, others, JITTER)
    strengths, axes = torch.linalg.eigh(whitener.T @ precision @ whitener / noise)
    return whitener @ axes * (1 - 1 / strengths.clamp(min=1)).sqrt()


def held_out_variances(
    similar: Tensor,
    among: Tensor,
    asked: Tensor,
    noise: float,
    folds: Sequence[Fold],
    others: Sums | None = None,
) -> Tensor:
    """The variance at each row of `asked`, in a fit whose basis and sums lack that row's fold."""
    prior, precision = among[0, 0], _precision(similar, among, noise, others, JITTER)
    among, variances = _plus_diagonal(among, JITTER), similar.new_empty(len(similar))
    for rows, points in folds:
        kept = ~torch.isin(torch.arange(len(among), device=rows.device), points)
        own, query = similar[rows][:, kept], asked[rows][:, kept]
        pair = torch.stack([among[kept][:, kept], precision[kept][:, kept] - own.T @ own])
        solved = torch.linalg.solve_triangular(torch.linalg.cholesky(pair), query.T, upper=False)
        explained, left = solved.square().sum(1)
        variances[rows] = prior - explained + noise * left
    return variances


def _precision(
    similar: Tensor, among: Tensor, noise: float, others: Sums | None, jitter: float
) -> Tensor:
    precision = gram(similar) + noise * _plus_diagonal(among, jitter)
    return precision if others is None else precision + others.gram


def _plus_diagonal(matrix: Tensor, amount: float) -> Tensor:
    result = matrix.clone()
    result.diagonal().add_(amount)
    return result


def _inverse(matrix: Tensor) -> Tensor:
    """Of a positive definite matrix, which may be overwritten."""
    if matrix.is_cuda:
        return torch.cholesky_inverse(torch.linalg.cholesky(matrix))
    # SciPy's LAPACK takes two thirds of torch's time.
    root, failed = lapack.dpotrf(matrix.numpy().T, overwrite_a=True)
    if failed:
        raise TrainingError("a kernel matrix could not be factorised: it is not positive definite")
    lower = torch.from_numpy(lapack.dpotri(root, overwrite_c=True)[0].T)
    inverse = lower + lower.T
    inverse.diagonal().mul_(0.5)
    return inverse

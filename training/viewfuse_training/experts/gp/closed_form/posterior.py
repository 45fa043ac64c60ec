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
MEAN_JITTER = 1e-2
"""Added to k(Z, Z) for a sparse mean. It removes large weights that cancel and predict nothing."""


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


def exact_posterior(
    similar: Tensor, targets: Tensor, noise: float, folds: Sequence[Tensor]
) -> Posterior:
    """The case where the rows are the basis: W = A·Y, with A = (K + σ²I)⁻¹.

    Without the rows F the weights are W − A_{·F}·(A_FF)⁻¹·W_F, and (A_FF)⁻¹ is the covariance of
    those rows' targets. For one row, that is Rasmussen and Williams, 5.4.2.
    """
    inverse = _inverse(_plus_diagonal(similar, noise))
    weights = inverse @ targets
    held_out, ratios = weights.new_empty(len(folds), *weights.shape).float(), targets[:, 0] * 0
    for fold, rows in enumerate(folds):
        columns = inverse[rows]
        covariance = torch.linalg.inv(columns[:, rows])
        held_out[fold] = weights - columns.T @ (covariance @ weights[rows])
        ratios[rows] = covariance.diagonal() / noise - 1
    return Posterior(weights.float(), held_out, ratios)


def sparse_posterior(
    similar: Tensor,
    targets: Tensor,
    noise: float,
    folds: Sequence[Tensor],
    others: Sums | None = None,
) -> Posterior:
    """The first M of the n rows of `similar` are the basis; `others` sums further rows.

    A fold leaves the basis as well as the sums. Otherwise its rows would keep points of their
    own, and look better predicted than any new row can be. Its points go as in `exact_posterior`,
    and its rows by Woodbury's identity, with the leverages H = K_F·P⁻¹·K_Fᵀ.
    """
    moment = similar.T @ targets + (0 if others is None else others.moment)
    inverse = _inverse(_precision(similar, noise, others, MEAN_JITTER))
    weights, directions = inverse @ moment, similar @ inverse
    held_out, ratios = weights.new_empty(len(folds), *weights.shape).float(), targets[:, 0] * 0
    for fold, rows in enumerate(folds):
        points, own, moves = rows[rows < len(inverse)], similar[rows], directions[rows]
        struck = torch.linalg.inv(inverse[points][:, points]) @ inverse[points]
        fewer, moves = weights - struck.T @ weights[points], moves - moves[:, points] @ struck
        covariance = torch.linalg.inv(_plus_diagonal(-moves @ own.T, 1))
        held_out[fold] = fewer - moves.T @ (covariance @ (targets[rows] - own @ fewer))
        ratios[rows] = covariance.diagonal() - 1
    return Posterior(weights.float(), held_out, ratios)


def variance_factor(similar: Tensor, noise: float, others: Sums | None = None) -> Tensor:
    """B with var(x) = k(x, x) − ‖k(x, Z)·B‖². The first m rows of `similar` are the basis.

    BBᵀ = k(Z, Z)⁻¹ − σ²P⁻¹. Whitening first keeps B small enough for float32.
    """
    points = similar.shape[1]
    root = torch.linalg.cholesky(_plus_diagonal(similar[:points], JITTER))
    identity = torch.eye(points, dtype=root.dtype, device=root.device)
    whitener = torch.linalg.solve_triangular(root, identity, upper=False).T
    precision = _precision(similar, noise, others, JITTER)
    strengths, axes = torch.linalg.eigh(whitener.T @ precision @ whitener / noise)
    return whitener @ axes * (1 - 1 / strengths.clamp(min=1)).sqrt()


def held_out_variances(
    similar: Tensor,
    asked: Tensor,
    prior: float,
    noise: float,
    folds: Sequence[Tensor],
    others: Sums | None = None,
) -> Tensor:
    """The variance at each row of `asked`, in a fit whose basis and sums lack that row's fold."""
    points = similar.shape[1]
    among = _plus_diagonal(similar[:points], JITTER)
    precision = _precision(similar, noise, others, JITTER)
    variances = similar.new_empty(len(similar))
    for rows in folds:
        kept = ~torch.isin(torch.arange(points, device=rows.device), rows)
        own, query = similar[rows][:, kept], asked[rows][:, kept]
        pair = torch.stack([among[kept][:, kept], precision[kept][:, kept] - own.T @ own])
        solved = torch.linalg.solve_triangular(torch.linalg.cholesky(pair), query.T, upper=False)
        explained, left = solved.square().sum(1)
        variances[rows] = prior - explained + noise * left
    return variances


def _precision(similar: Tensor, noise: float, others: Sums | None, jitter: float) -> Tensor:
    precision = gram(similar) + noise * _plus_diagonal(similar[: similar.shape[1]], jitter)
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

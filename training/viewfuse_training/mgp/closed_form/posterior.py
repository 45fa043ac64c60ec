"""The closed-form posterior of a GP with Gaussian noise, and what it is without any one row.

With n rows, M basis points, K = k(X, Z), targets Y and noise σ², the best q(u) (Titsias, 2009)
has the mean k(x, Z)·W, where

    P = σ²·k(Z, Z) + KᵀK,    W = P⁻¹KᵀY.

KᵀK and KᵀY are sums over rows. Everything here is in float64.
"""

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
    """Without row i, the weights are `weights` − Σ directions[i] ⊗ amounts[i], over the terms."""

    weights: Tensor
    terms: list[tuple[Tensor, Tensor]]
    """Pairs of n × M directions and n × C amounts."""

    def without(self, rows: Tensor, similar: Tensor) -> Tensor:
        """What the mean at `similar` (B × M) loses when each of `rows` (B) is left out."""
        changes = [
            d.index_select(0, rows).mul_(similar).sum(1, keepdim=True) * a[rows]
            for d, a in self.terms
        ]
        return torch.stack(changes).sum(0)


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


def exact_posterior(similar: Tensor, targets: Tensor, noise: float) -> Posterior:
    """The case where the rows are the basis: W = (K + σ²I)⁻¹Y (Rasmussen and Williams, 5.4.2)."""
    inverse = _inverse(_plus_diagonal(similar, noise))
    weights = inverse @ targets.to(inverse.dtype)
    amounts = weights / inverse.diagonal()[:, None]
    return Posterior(weights.float(), [(inverse.float(), amounts.float())])


def sparse_posterior(
    similar: Tensor, targets: Tensor, noise: float, others: Sums | None = None
) -> Posterior:
    """The first M of the n rows of `similar` are the basis; `others` sums further rows.

    A row that is left out leaves the basis as well as the sums. Otherwise it would keep a point
    of its own, and look better predicted than any new row can be.
    """
    points = similar.shape[1]
    targets = targets.double()
    moment = similar.T @ targets + (0 if others is None else others.moment)
    inverse = _inverse(_precision(similar, noise, others, MEAN_JITTER))
    weights = inverse @ moment
    directions, lean = _leave_out(similar, inverse)
    mean = similar @ weights
    mean[:points] -= lean[:, None] * weights
    leverage = (directions * similar).sum(1, keepdim=True)
    from_sums = directions.float(), ((targets - mean) / (1 - leverage).clamp(min=1e-9)).float()
    from_basis = torch.zeros_like(from_sums[0]), torch.zeros_like(from_sums[1])
    from_basis[0][:points], from_basis[1][:points] = inverse, weights / inverse.diagonal()[:, None]
    return Posterior(weights.float(), [from_sums, from_basis])


def posterior_variance(
    similar: Tensor, prior: float, noise: float, others: Sums | None = None
) -> tuple[Tensor, Tensor]:
    """B with var(x) = k(x, x) − ‖k(x, Z)·B‖², and each row's variance without that row.

    BBᵀ = k(Z, Z)⁻¹ − σ²P⁻¹. The first m rows of `similar` are the basis.
    """
    points = similar.shape[1]
    root = torch.linalg.cholesky(_plus_diagonal(similar[:points], JITTER))
    identity = torch.eye(points, dtype=root.dtype, device=root.device)
    whitener = torch.linalg.solve_triangular(root, identity, upper=False).T
    precision = _precision(similar, noise, others, JITTER)
    strengths, axes = torch.linalg.eigh(whitener.T @ precision @ whitener / noise)
    factor = whitener @ axes * (1 - 1 / strengths.clamp(min=1)).sqrt()
    unexplained = prior - (similar @ whitener).square().sum(1)
    unexplained[:points] = 1 / whitener.square().sum(1) - JITTER
    leverage = (_leave_out(similar, _inverse(precision))[0] * similar).sum(1)
    return factor, unexplained + noise * leverage / (1 - leverage).clamp(min=1e-9)


def _precision(similar: Tensor, noise: float, others: Sums | None, jitter: float) -> Tensor:
    precision = gram(similar) + noise * _plus_diagonal(similar[: similar.shape[1]], jitter)
    return precision if others is None else precision + others.gram


def _leave_out(similar: Tensor, inverse: Tensor) -> tuple[Tensor, Tensor]:
    """P⁻¹k_i for each row, with its own basis point struck from P, and how far it leans on it."""
    points = len(inverse)
    directions = similar @ inverse
    lean = directions[:points].diagonal() / inverse.diagonal()
    directions[:points] -= lean[:, None] * inverse
    return directions, lean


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

"""The bound that trains a sparse variational GP."""

from typing import Any

import torch
from linear_operator.utils.cholesky import psd_safe_cholesky
from torch import Tensor

from viewfuse_training.experts.gp.kernel import kernel, squared_distances
from viewfuse_training.experts.gp.sparse_gp import SparseGP

_BLOCK = 48


def negative_elbo(
    gp: SparseGP, features: Tensor, targets: Tensor, noises: Tensor, kl_weight: float
) -> Tensor:
    """Per row and up to a constant: −E_q[log N(ỹ | f, σ̃²)] + kl_weight·KL(q(u) ‖ p(u)).

    With whitened features φ and q(u_c) = N(m_c, R_c·R_cᵀ), f_c has the mean m_c·φ and the variance
    k(x, x) − ‖φ‖² + ‖R_cᵀφ‖². Calling `gp` gives the same moments at several times the cost.
    """
    strategy, amplitude = gp.variational_strategy, gp.covariance.outputscale
    inducing, jitter = strategy.inducing_points, strategy.jitter_val
    mean, root = gp.posterior.variational_mean, gp.posterior.chol_variational_covar
    count = len(inducing)
    points = torch.cat([inducing, features]) - inducing.detach().mean(0)
    points = points / (2**0.5 * gp.covariance.base_kernel.lengthscale)
    similar = (amplitude * kernel("rbf", squared_distances(points[:count], points))).double()
    lower = psd_safe_cholesky(similar[:, :count] + jitter * torch.eye(count, device=mean.device))
    whitened = torch.linalg.solve_triangular(lower, similar[:, count:], upper=False).float().T
    variance = amplitude + jitter - whitened.square().sum(1, keepdim=True)
    precisions = 1 / (noises * len(features))
    misfit = (((targets - whitened @ mean.T).square() + variance) * precisions).sum()
    rest = _CovarianceTerms.apply(root, whitened, precisions, kl_weight)
    return (misfit + kl_weight * (mean.square().sum() - mean.numel())) / 2 + rest


class _CovarianceTerms(torch.autograd.Function):
    """½·Σ_ic λ_ic·‖R_cᵀφ_i‖² + ½·kl_weight·Σ_c (‖R_c‖² − log det R_c·R_cᵀ), for lower R_c.

    These C·M² numbers are most of a step's work. Written out, the gradient skips the zeros above
    the diagonal and autograd's copies of R. The squares are quadratic in R, so their value is
    ½⟨R, their gradient⟩.
    """

    @staticmethod
    def forward(
        context: Any, root: Tensor, whitened: Tensor, precisions: Tensor, kl_weight: float
    ) -> Tensor:
        by_root, by_features = torch.zeros_like(root), whitened.new_zeros(whitened.shape)
        squares = root.new_zeros(())
        for start in range(0, root.shape[1], _BLOCK):
            place = slice(None), slice(start, None), slice(start, start + _BLOCK)
            block = root[place].transpose(0, 1).clone(memory_format=torch.contiguous_format)
            block[:_BLOCK] *= block.new_ones(block.shape[2], block.shape[2]).tril()[:, None]
            flat, features = block.flatten(1), whitened[:, start:]
            weighted = features @ flat
            weighted.view(*precisions.shape, -1).mul_(precisions[..., None])
            by_features[:, start:].addmm_(weighted, flat.T)
            slope = torch.addmm(flat, features.T, weighted, beta=kl_weight)
            squares += slope.flatten() @ flat.flatten()
            by_root[place] = slope.view_as(block).transpose(0, 1)
        diagonal = root.diagonal(dim1=1, dim2=2)
        by_root.tril_().diagonal(dim1=1, dim2=2).sub_(kl_weight / diagonal)
        context.save_for_backward(by_root, by_features)
        return squares / 2 - kl_weight * diagonal.abs().log().sum()

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, Tensor, None, None]:
        by_root, by_features = context.saved_tensors
        return slope * by_root, slope * by_features, None, None

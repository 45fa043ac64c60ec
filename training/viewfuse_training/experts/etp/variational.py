"""Layers with Gaussian weights."""

import math

import torch
from torch import Tensor, nn

PRIOR_PRECISION = 10.0


class VariationalLinear(nn.Module):
    """M separate linear layers with q(w_ij) = N(μ_ij, σ_j²) and the prior N(0, 1/β).

    The bias is the weight of a constant input. All weights into one unit share a variance, so
    that unit's output is exactly N(x·μ_j, (‖x‖² + 1)·σ_j²) and a draw of all the weights costs one
    number per unit (the local reparameterisation of Kingma, Salimans and Welling, 2015).
    """

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        spread = 1 / math.sqrt(inputs + 1)
        # Members start alike, so that those that calibrate resemble the one that is served.
        start = torch.empty(inputs, outputs).uniform_(-spread, spread)
        self.weight = nn.Parameter(start.repeat(members, 1, 1))
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))
        self.log_std = nn.Parameter(torch.full((members, 1, outputs), math.log(0.1 * spread)))
        self.size = (inputs + 1) * outputs

    @torch.no_grad()
    def scatter_biases(self, length: float) -> None:
        """Spread the units' kinks over inputs of about this length, away from their centre."""
        _, inputs, outputs = self.weight.shape
        self.bias.add_(torch.empty(outputs).uniform_(-length / inputs, length / inputs))

    def forward(self, inputs: Tensor, noise: Tensor) -> Tensor:
        """From (M ×) B × inputs to M × B × outputs, given standard normal `noise`.

        With one member, noise of S × 1 × outputs gives S draws in place of the M members.
        """
        length = torch.linalg.vector_norm(inputs, dim=-1, keepdim=True)
        length = (length * length + 1).sqrt()
        # Only one member is exported.
        if torch.jit.is_tracing() or self.weight.shape[-3] == 1:  # type: ignore[attr-defined]
            mean = inputs @ self.weight.squeeze(0) + self.bias
            return mean + length * (self.log_std.exp() * noise)
        mean = torch.baddbmm(self.bias, inputs.expand(len(self.weight), -1, -1), self.weight)
        return mean.addcmul(length * noise, self.log_std.exp())

    def divergence(self) -> Tensor:
        """KL(q ‖ prior) = ½ Σ_ij (β·μ_ij² + β·σ_j² − 1 − log β·σ_j²), summed over members."""
        log_ratio = 2 * self.log_std + math.log(PRIOR_PRECISION)
        spread = (self.weight.shape[1] + 1) * (log_ratio.exp() - 1 - log_ratio).sum()
        means = self.weight.flatten()
        return (PRIOR_PRECISION * (means @ means + self.bias.square().sum()) + spread) / 2

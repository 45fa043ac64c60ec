"""The mean and variance of softmax(f) for a Gaussian f, from draws fixed in the graph."""

import torch
from torch import Tensor, nn


class SoftmaxMoments(nn.Module):
    """E[π] and V[π] for π = softmax(f), f ~ N(mean, deviation²), independent over classes.

    The draws are scrambled Sobol points and their mirror images, scaled to unit variance, so
    their first two moments are exact for every class.
    """

    draws: Tensor

    def __init__(self, count: int, classes: int, seed: int) -> None:
        super().__init__()
        sobol = torch.quasirandom.SobolEngine(classes, scramble=True, seed=seed)
        half = torch.special.ndtri(sobol.draw((count + 1) // 2).clamp(1e-6, 1 - 1e-6))
        draws = torch.cat([half, -half])
        # Classes first: the long axis is then the last, where elementwise kernels are fastest.
        self.register_buffer("draws", (draws / draws.square().mean(0).sqrt()).T.contiguous())

    def forward(self, mean: Tensor, deviation: Tensor) -> tuple[Tensor, Tensor]:
        """`mean` is B × C, and `deviation` B × C or B × 1."""
        logits = (mean - mean.amax(1, keepdim=True)).unsqueeze(2)
        odds = (logits + deviation.unsqueeze(2) * self.draws).clamp(-30, 60).exp()
        shares = odds / odds.sum(1, keepdim=True)
        expected = shares.mean(2)
        centred = shares - expected.unsqueeze(2)
        return expected, (centred * centred).mean(2)

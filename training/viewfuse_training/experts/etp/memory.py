"""The external memory of an ETP (Kandemir, Akgül, Haußmann and Unal, 2022)."""

import math

import torch
from torch import Tensor, nn

RETENTION = 0.99
"""γ: how much of a cell outlasts a write."""
SPREAD = 0.1
"""κ: the standard deviation of a draw around its cell."""


class Memory(nn.Module):
    """R cells of width C for each of V views and M members. Gradients never change the cells."""

    cells: Tensor

    def __init__(self, views: int, members: int, cells: int, classes: int) -> None:
        super().__init__()
        self.root_width = math.sqrt(classes)
        start = 0.01 * torch.randn(views, 1, cells, classes)
        self.register_buffer("cells", start.repeat(1, members, 1, 1))
        self.key = nn.Parameter(torch.eye(classes).repeat(views, members, 1, 1))

    def read(self, queries: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The read-out Σ_r φ_r·z_r and the attention φ = softmax_r(v·key(z_r)/√C).

        Z = m + κ·noise. `queries` is V × M × B × C, like the read-out; φ is V × M × B × R.
        """
        drawn = self.cells + SPREAD * noise
        keys = (drawn @ self.key).transpose(2, 3) / self.root_width
        attention = torch.softmax(queries @ keys, dim=3)
        return attention @ drawn, attention

    @torch.no_grad()
    def write(self, queries: Tensor, labels: Tensor, context: Tensor, noises: Tensor) -> None:
        """m_r ← E_Z[tanh(γ·m_r + (1 − γ)·Σ_context φ(v, z_r)·(onehot(y) + softmax(v)))].

        `context` is a V × M × B mask of the rows to write. The mean is over the draws in `noises`.
        """
        truth = nn.functional.one_hot(labels, queries.shape[3])
        content = (truth + queries.softmax(3)) * context.unsqueeze(3)
        added = torch.stack([self.read(queries, n)[1].transpose(2, 3) @ content for n in noises])
        self.cells = torch.tanh(RETENTION * self.cells + (1 - RETENTION) * added).mean(0)

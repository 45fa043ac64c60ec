"""One Evidential Turing Process per view, all computed together."""

import copy
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from viewfuse_training.encoders.encoder import Encoder
from viewfuse_training.experts.etp.conditioning import LENGTH, Conditioner
from viewfuse_training.experts.etp.dirichlet import evidential_loss
from viewfuse_training.experts.etp.memory import Memory
from viewfuse_training.experts.etp.settings import ETPSettings
from viewfuse_training.experts.etp.variational import VariationalLinear

LOG_ALPHA = (-5.0, 15.0)
"""The range of log α. Below it, the loss's gradient 1/α would swamp a batch."""
CONTEXT_ROWS = (3, 50)


class Noise(NamedTuple):
    """The standard normal numbers behind θ = (w, Z), with views first."""

    hidden: Tensor
    output: Tensor
    memory: Tensor


class Networks(nn.Module):
    """For each of V views, M members that see the same batches but learn from different rows.

    x → encoder → conditioner → variational layer → ReLU → variational layer → v, and
    log α = linear([v, read-out of the memory]). The members of a view share its encoder.
    """

    def __init__(
        self,
        encoders: Sequence[Encoder],
        conditioners: Sequence[nn.Module],
        classes: int,
        members: int,
        settings: ETPSettings,
    ) -> None:
        super().__init__()
        views, self.classes, self.settings = len(encoders), classes, settings
        self.encoders, self.conditioners = nn.ModuleList(encoders), nn.ModuleList(conditioners)
        hidden = [VariationalLinear(members, e.width, settings.hidden) for e in encoders]
        output = [VariationalLinear(members, settings.hidden, classes) for _ in encoders]
        for layer, conditioner in zip(hidden, conditioners, strict=True):
            if isinstance(conditioner, Conditioner):
                layer.scatter_biases(LENGTH)
        self.hidden, self.output = nn.ModuleList(hidden), nn.ModuleList(output)
        self.layers = list(zip(hidden, output, strict=True))
        cells = settings.memory_cells
        self.memory = Memory(views, members, cells, classes) if cells else None
        self.mix = nn.Parameter(torch.eye(classes).repeat(views, members, 2, 1))
        self.bias = nn.Parameter(torch.ones(views, members, 1, classes))

    def noise(self, draws: int, rows: int = 1) -> Noise:
        views, device = len(self.layers), self.bias.device
        return Noise(
            torch.randn(views, draws, rows, self.settings.hidden, device=device),
            torch.randn(views, draws, rows, self.classes, device=device),
            torch.randn(views, draws, self.settings.memory_cells, self.classes, device=device),
        )

    def encode(self, features: Sequence[Tensor]) -> list[Tensor]:
        return [encoder(x) for encoder, x in zip(self.encoders, features, strict=True)]

    def queries(self, encoded: Sequence[Tensor], noise: Noise) -> Tensor:
        """v_w(x), as V × M × B × C. With one member, the second axis is that of the draws."""
        inputs = [condition(x) for condition, x in zip(self.conditioners, encoded, strict=True)]
        return torch.stack(
            [
                output(hidden(inputs[view], noise.hidden[view]).relu(), noise.output[view])
                for view, (hidden, output) in enumerate(self.layers)
            ]
        )

    def read(self, queries: Tensor, noise: Noise) -> Tensor:
        if self.memory is None:
            return torch.zeros_like(queries)
        return self.memory.read(queries, noise.memory)[0]

    def log_alpha(self, queries: Tensor, read_out: Tensor) -> Tensor:
        return (torch.cat([queries, read_out], dim=3) @ self.mix + self.bias).clamp(*LOG_ALPHA)

    def forward(self, encoded: Sequence[Tensor], noise: Noise) -> Tensor:
        """log α, as V × (M or draws) × B × C."""
        queries = self.queries(encoded, noise)
        return self.log_alpha(queries, self.read(queries, noise))

    def loss(self, encoded: Sequence[Tensor], labels: Tensor, learns: Tensor) -> Tensor:
        """The evidential loss of each row, as V × M × B.

        The batch's first few rows are the context, and are then written to the memory of each
        member that `learns` (V × M × B) from them.
        """
        noise = self.noise(1, len(labels))
        queries = self.queries(encoded, noise)
        read_out = self.read(queries, noise)
        alpha = self.log_alpha(queries, read_out).exp()
        if self.memory is not None:
            rows = int(torch.randint(CONTEXT_ROWS[0], CONTEXT_ROWS[1] + 1, ()))
            self.memory.write(
                queries[:, :, :rows], labels[:rows], learns[:, :, :rows], noise.memory[None]
            )
        return evidential_loss(alpha, read_out.exp(), labels)

    def penalty(self, rows: int) -> Tensor:
        """Σ_views KL(q(w) ‖ p(w)) / max(N, W / kl_weight), for N rows and W weights in a view.

        The bound's own 1/N would hold a network with far more weights than rows at its prior.
        """
        terms = [
            (hidden.divergence() + output.divergence())
            / max(rows, (hidden.size + output.size) / self.settings.kl_weight)
            for hidden, output in self.layers
        ]
        return torch.stack(terms).sum()

    def state_of(self, view: int) -> list[Tensor]:
        """Everything that training changes for one view, sharing its storage."""
        own = (self.encoders[view], *self.layers[view])
        stacked = [self.mix, self.bias, *(self.memory.state_dict().values() if self.memory else ())]
        return [
            *(tensor for module in own for tensor in module.state_dict().values()),
            *(tensor.detach()[view] for tensor in stacked),
        ]

    def member(self, index: int) -> Self:
        """A copy with that member alone."""
        alone = copy.deepcopy(self)
        for name, tensor in (*alone.named_parameters(), *alone.named_buffers()):
            if not name.startswith("encoders."):
                axis = 0 if name.startswith(("conditioners.", "hidden.", "output.")) else 1
                tensor.data = tensor.data.narrow(axis, index, 1).clone()
        return alone

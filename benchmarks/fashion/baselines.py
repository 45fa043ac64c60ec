"""BNN, EDL and ENP, on ETP's encoder, layers and training loop.

`forward` returns log α, or logits, so that the mean of its softmax over draws is the prediction.
"""

import torch
from torch import nn
from torch.nn import functional

from viewfuse_training.experts.etp.dirichlet import divergence, evidential_loss
from viewfuse_training.experts.etp.memory import RETENTION, SPREAD
from viewfuse_training.experts.etp.network import CONTEXT_ROWS, Networks, Noise


class BNN(Networks):
    """Gaussian weights under a softmax, trained by variational inference."""

    def forward(self, encoded, noise):
        return self.queries(encoded, noise)

    def loss(self, encoded, labels, learns):
        logits = self(encoded, self.noise(1, len(labels)))[0, 0]
        return functional.cross_entropy(logits, labels, reduction="none")[None, None]


class EDL(Networks):
    """Point weights and α = 1 + softplus(v) (Sensoy, Kaplan and Kandemir, 2018).

    The loss is the expected squared error, plus the KL of the wrong classes' evidence from the
    flat Dirichlet, whose weight rises to 1 over ten epochs.
    """

    ANNEALING_ROWS = 10 * 60_000
    seen = 0

    def noise(self, draws, rows=1):
        return Noise(*map(torch.zeros_like, super().noise(draws)))

    def penalty(self, rows):
        return 0

    def forward(self, encoded, noise):
        return functional.softplus(self.queries(encoded, noise)).log1p()

    def loss(self, encoded, labels, learns):
        self.seen += len(labels)
        alpha = self(encoded, self.noise(1)).exp()
        truth, strength = functional.one_hot(labels, self.classes), alpha.sum(3, keepdim=True)
        mean = alpha / strength
        squared = ((truth - mean) ** 2 + mean * (1 - mean) / (strength + 1)).sum(3)
        misleading = divergence(truth + (1 - truth) * alpha, torch.ones_like(alpha))
        return squared + min(1, self.seen / self.ANNEALING_ROWS) * misleading


class ENP(Networks):
    """ETP with the mean of an embedding of the context's (v, y) in place of the memory.

    A test row has no context, so it gets the running mean of the training aggregates.
    """

    def __init__(self, *arguments):
        super().__init__(*arguments)
        classes = self.classes
        self.embed = nn.Sequential(nn.Linear(2 * classes, 32), nn.ReLU(), nn.Linear(32, classes))
        self.register_buffer("aggregate", torch.zeros(classes))

    def read(self, queries, noise):
        return self._draw(self.aggregate, queries)

    def loss(self, encoded, labels, learns):
        queries = self.queries(encoded, self.noise(1, len(labels)))
        rows = int(torch.randint(CONTEXT_ROWS[0], CONTEXT_ROWS[1] + 1, ()))
        pairs = torch.cat([queries[0, 0].softmax(1), functional.one_hot(labels, self.classes)], 1)
        aggregate = self.embed(pairs[:rows]).mean(0).tanh()
        self.aggregate.lerp_(aggregate.detach(), 1 - RETENTION)
        read_out = self._draw(aggregate, queries)
        return evidential_loss(self.log_alpha(queries, read_out).exp(), read_out.exp(), labels)

    def _draw(self, aggregate, queries):
        return (aggregate + SPREAD * torch.randn_like(queries[:, :, :1])).expand_as(queries)

"""The text encoder that is trained from scratch."""

import torch
from torch import Tensor, nn

from viewfuse_training.encoders.encoder import Encoder
from viewfuse_training.encoders.settings import EncoderSettings
from viewfuse_training.encoders.tokens import trim_padding

UNITS = 64
EMBEDDING_GAIN = 10
"""Adam's steps have one size, so this lets the token vectors learn faster than the LSTM."""


class LSTM(Encoder):
    """Token vectors and the states of an LSTM over them, each averaged over the text.

    It reads left to right, so the padding after a text cannot reach the states that are averaged.
    """

    width = 2 * UNITS

    def __init__(self, example: Tensor, settings: EncoderSettings) -> None:
        super().__init__()
        self.unseen = int(example.max()) + 1
        self.embedding = nn.Embedding(self.unseen + 1, UNITS)
        # A token that training seldom meets keeps its first vector, which must then say little.
        nn.init.normal_(self.embedding.weight, std=0.01)
        self.dropout = nn.Dropout1d(0.3)
        self.lstm = nn.LSTM(UNITS, UNITS, batch_first=True)

    def forward(self, ids: Tensor) -> Tensor:
        ids = trim_padding(ids)
        mask = (ids >= 0).float().unsqueeze(2)
        vectors = self.dropout(EMBEDDING_GAIN * self.embedding(ids.long().clamp(0, self.unseen)))
        states, _ = self.lstm(vectors)
        return (torch.cat([vectors, states], 2) * mask).sum(1) / mask.sum(1).clamp(min=1).sqrt()

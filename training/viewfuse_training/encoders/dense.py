"""Vector encoders that are trained from scratch. They take features scaled to [0, 1]."""

from torch import Tensor, nn

from viewfuse_training.encoders.encoder import Encoder
from viewfuse_training.encoders.settings import EncoderSettings

MIN_DEVIATION = 0.1
"""A tenth of the range. A feature that varies less is not blown up to the size of the rest."""


class UnitVariance(nn.Module):
    """Give each feature mean 0 and, unless it hardly varies, variance 1."""

    mean: Tensor
    gain: Tensor

    def __init__(self, example: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", example.mean(0))
        self.register_buffer("gain", 1 / example.std(0, correction=0).clamp(min=MIN_DEVIATION))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) * self.gain


class MLP(Encoder):
    """Two layers of 256 rectified units."""

    width = 256

    def __init__(self, example: Tensor, settings: EncoderSettings) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            UnitVariance(example),
            nn.Linear(example.shape[1], self.width),
            nn.ReLU(),
            nn.Dropout(0.2),
            nn.Linear(self.width, self.width),
            nn.ReLU(),
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(features)


class ResidualNetwork(Encoder):
    """A fixed random map to 128 units, then three layers of h ↦ h + ReLU(Wh + b).

    This is the network of Jung et al. (2022). The fixed map and the shortcuts keep distances.
    """

    width = 128

    def __init__(self, example: Tensor, settings: EncoderSettings) -> None:
        super().__init__()
        self.first = nn.Sequential(UnitVariance(example), nn.Linear(example.shape[1], self.width))
        self.first.requires_grad_(False)
        self.layers = nn.ModuleList(nn.Linear(self.width, self.width) for _ in range(3))

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.first(features)
        for layer in self.layers:
            hidden = hidden + layer(hidden).relu()
        return hidden

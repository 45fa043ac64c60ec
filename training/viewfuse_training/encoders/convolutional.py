"""Image encoders that are trained from scratch, on rows × height × width × channels uint8."""

import math

import torch
from torch import Tensor, nn

from viewfuse_training.encoders.encoder import Encoder
from viewfuse_training.encoders.settings import EncoderSettings

_IMAGES_SEEN = 512
"""Enough for the mean and the deviation of a channel."""


class Pixels(nn.Module):
    """Standardise each channel, and in train mode shift and mirror at random.

    The result has channels first in shape and last in memory, which CPU kernels are fastest on.
    """

    mean: Tensor
    gain: Tensor

    def __init__(self, example: Tensor, settings: EncoderSettings) -> None:
        super().__init__()
        levels = example[:: math.ceil(len(example) / _IMAGES_SEEN)].flatten(0, 2).float()
        self.shift, self.mirror = settings.shift, settings.mirror
        self.register_buffer("mean", levels.mean(0))
        self.register_buffer("gain", 1 / levels.std(0, correction=0).clamp(min=1))

    def forward(self, images: Tensor) -> Tensor:
        if self.training and (self.shift or self.mirror):
            images = self._augment(images)
        return ((images.float() - self.mean) * self.gain).permute(0, 3, 1, 2)

    def _augment(self, images: Tensor) -> Tensor:
        rows, height, width, channels = images.shape
        down, across = torch.randint(-self.shift, self.shift + 1, (2, rows, 1))
        y = (torch.arange(height) + down).clamp(0, height - 1)
        x = (torch.arange(width) + across).clamp(0, width - 1)
        if self.mirror:
            x = torch.where(torch.rand(rows, 1) < 0.5, width - 1 - x, x)
        source = (y[:, :, None] * width + x[:, None, :]).view(rows, -1, 1).to(images.device)
        return images.flatten(1, 2).gather(1, source.expand(-1, -1, channels)).view(images.shape)


class Norm(nn.BatchNorm2d):
    """Batch norm that also takes one row of one pixel, which has no statistics of its own."""

    def forward(self, maps: Tensor) -> Tensor:
        if self.training and maps.numel() == self.num_features:
            return nn.functional.batch_norm(
                maps, self.running_mean, self.running_var, self.weight, self.bias
            )
        return super().forward(maps)


class LeNet5(Encoder):
    """Two blocks of 5×5 convolution and pooling, with 20 and 50 channels, flattened.

    A 28×28 image gives 800 features. Smaller ones are padded, and larger ones are pooled harder, to
    at most 6×6 cells. Each block pools before its batch norm, which then has a quarter of the work.
    """

    def __init__(self, example: Tensor, settings: EncoderSettings) -> None:
        super().__init__()
        _, height, width, channels = example.shape
        padding = 0 if min(height, width) >= 24 else 2
        layers: list[nn.Module] = [Pixels(example, settings)]
        for inputs, outputs, most_cells in ((channels, 20, 32), (20, 50, 6)):
            sides = [side + 2 * padding - 4 for side in (height, width)]
            down, across = (max(2, math.ceil(side / most_cells)) for side in sides)
            height, width = math.ceil(sides[0] / down), math.ceil(sides[1] / across)
            layers += [
                nn.Conv2d(inputs, outputs, 5, padding=padding, bias=False),
                nn.MaxPool2d((down, across), ceil_mode=True),
                Norm(outputs),
                nn.ReLU(inplace=True),
            ]
        self.layers = nn.Sequential(*layers)
        self.width = 50 * height * width
        _channels_last(self)

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images).permute(0, 2, 3, 1).flatten(1)


class ResNet18(Encoder):
    """Four stages of two residual blocks (He et al., 2016), averaged to 512 features.

    The usual first layers shrink an image fourfold. That suits 224 pixels, so images of up to 64
    get a 3×3 convolution that halves them, and those of up to 16 one that keeps their size.
    """

    width = 512

    def __init__(self, example: Tensor, settings: EncoderSettings) -> None:
        super().__init__()
        side, channels = max(example.shape[1:3]), example.shape[3]
        first = _convolution(channels, 64, 7 if side > 64 else 3, 2 if side > 16 else 1)
        layers: list[nn.Module] = [Pixels(example, settings), first, nn.ReLU(inplace=True)]
        if side > 64:
            layers.append(nn.MaxPool2d(3, 2, 1))
        for inputs, outputs in ((64, 64), (64, 128), (128, 256), (256, 512)):
            layers += [ResidualBlock(inputs, outputs), ResidualBlock(outputs, outputs)]
        self.layers = nn.Sequential(*layers)
        _channels_last(self)

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images).mean((2, 3))


class ResidualBlock(nn.Module):
    """Two 3×3 convolutions beside a shortcut. A block that adds channels halves the image."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.first = _convolution(inputs, outputs, 3, stride)
        self.second = _convolution(outputs, outputs, 3, 1)
        self.shortcut = nn.Identity() if stride == 1 else _convolution(inputs, outputs, 1, stride)
        # A block that starts as the identity learns in fewer steps. A strided shortcut alone
        # would be blind to three pixels in four.
        if stride == 1:
            nn.init.zeros_(self.second.get_parameter("1.weight"))

    def forward(self, maps: Tensor) -> Tensor:
        return (self.second(self.first(maps).relu()) + self.shortcut(maps)).relu()


def _convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), Norm(outputs)
    )


def _channels_last(network: nn.Module) -> None:
    for parameter in network.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.to(memory_format=torch.channels_last)

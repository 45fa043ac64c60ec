"""Encoders that are trained from scratch, with the method."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from viewfuse.schema.views.base import ViewSpec
from viewfuse_training.encoders.convolutional import LeNet5, ResNet18
from viewfuse_training.encoders.dense import MLP, ResidualNetwork
from viewfuse_training.encoders.encoder import Encoder
from viewfuse_training.encoders.recurrent import LSTM
from viewfuse_training.encoders.settings import EncoderSettings
from viewfuse_training.encoders.temporal import TemporalConvolution


class Trainable(NamedTuple):
    kinds: tuple[str, ...]
    build: Callable[[Tensor, EncoderSettings], Encoder]


TRAINABLE = {
    "mlp": Trainable(("vector",), MLP),
    "residual": Trainable(("vector",), ResidualNetwork),
    "lenet5": Trainable(("image",), LeNet5),
    "resnet18": Trainable(("image",), ResNet18),
    "lstm": Trainable(("text",), LSTM),
    "tcn": Trainable(("signal", "sound"), TemporalConvolution),
}


def build_encoder(
    spec: ViewSpec, example: Tensor, settings: EncoderSettings | None = None
) -> Encoder | None:
    """A fresh network for `spec.encoder`, or None if the stem's output is the features.

    `example` holds the stem's output for the sample's rows that have this view. The first weights,
    dropout and augmentation draw from torch's global generator.
    """
    if spec.encoder not in TRAINABLE:
        return None
    return TRAINABLE[spec.encoder].build(example, settings or EncoderSettings())

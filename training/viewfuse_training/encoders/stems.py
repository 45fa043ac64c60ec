"""The frozen first step of every view: scaling, or a pretrained network."""

import math

from torch import nn

from viewfuse.data.dataset import ViewData
from viewfuse.manifest import ViewSpec
from viewfuse_training.encoders.settings import EncoderSettings
from viewfuse_training.encoders.shapes import choose_shape
from viewfuse_training.scaler import Scaler


def describe_media(
    name: str, position: int, sample: ViewData, settings: EncoderSettings
) -> tuple[ViewSpec, dict[str, bytes]]:
    """The spec of an image or text view, and its files by role (`tokenizer{position}.json`)."""
    shape = choose_shape(name, sample.values, settings.image_size)
    encoder = settings.views.get(name, "lenet5")
    width = math.prod(shape)
    return ViewSpec(name=name, kind="image", width=width, image_shape=shape, encoder=encoder), {}


def build_stem(spec: ViewSpec) -> nn.Module:
    """From the graph input to float features, or to what the view's trainable encoder takes.

    It depends on the spec alone, so that workers and `update` can build it again.
    """
    return Scaler(spec) if spec.kind == "vector" else nn.Identity()

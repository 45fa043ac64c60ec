"""The frozen first step of every view: scaling, or a pretrained network."""

from torch import nn

from viewfuse.data.dataset import ViewData
from viewfuse.manifest import ViewSpec
from viewfuse_training.encoders.settings import EncoderSettings
from viewfuse_training.scaler import Scaler


def describe_media(
    name: str, position: int, sample: ViewData, settings: EncoderSettings
) -> tuple[ViewSpec, dict[str, bytes]]:
    """The spec of an image or text view, and its files by role (`tokenizer{position}.json`)."""
    raise NotImplementedError


def build_stem(spec: ViewSpec) -> nn.Module:
    """From the graph input to float features, or to what the view's trainable encoder takes.

    It depends on the spec alone, so that workers and `update` can build it again.
    """
    return Scaler(spec)

"""Encoders that are trained from scratch, with the method."""

from torch import Tensor, nn

from viewfuse.manifest import ViewSpec


class Encoder(nn.Module):
    """From a stem's output to rows × `width` features."""

    width: int


def build_encoder(spec: ViewSpec, example: Tensor) -> Encoder | None:
    """A fresh network for `spec.encoder`, or None if the stem's output is the features.

    `example` holds the stem's output for the sample's rows.
    """
    return None

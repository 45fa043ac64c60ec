"""The base of the encoders that are trained from scratch."""

from torch import nn


class Encoder(nn.Module):
    """From a stem's output to rows × `width` features.

    In eval mode a row's features depend on that row alone. A batch of one row can be trained on.
    """

    width: int

"""Tokenizers of text views, and the padded ids that they give."""

from torch import Tensor


def trim_padding(ids: Tensor) -> Tensor:
    """Drop the columns that are padding in every row, since most texts are short."""
    longest = (ids >= 0).float().sum(1).max().clamp(min=1).long()
    return ids[:, :longest]

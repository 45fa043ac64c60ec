"""Learn a tokenizer from a view's texts, and shorten the padded ids that tokenizers give."""

from collections.abc import Iterable

import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from torch import Tensor

VOCABULARY = 8192
"""Small enough that a few thousand texts meet most tokens more than once."""


def learn_tokenizer(texts: Iterable[str]) -> bytes:
    """Byte-pair encoding over bytes, so that no word and no script is unknown."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFKC(), normalizers.BertNormalizer(strip_accents=False)]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Whitespace(), pre_tokenizers.ByteLevel(use_regex=False)]
    )
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        min_frequency=2,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer.to_str().encode()


def trim_padding(ids: Tensor) -> Tensor:
    """Drop the columns that are padding in every row, since most texts are short.

    A missing view's row of zeros becomes padding first, or it would count as the longest text.
    """
    ids = ids - (ids.float().abs().sum(1, keepdim=True) == 0).long()
    if torch.onnx.is_in_onnx_export():  # For a graph, the runtime trims.
        return ids
    longest = (ids >= 0).float().sum(1).max().clamp(min=1).long()
    return ids[:, :longest]

"""A view of free text. `tokenizers` costs start-up time, so only a model that has one loads it."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from statistics import fmean, median_low
from typing import Any, ClassVar, Literal

import numpy as np

from viewfuse.batch import Array
from viewfuse.errors import ArtifactError, InputError
from viewfuse.schema.cells import cell_text, is_missing
from viewfuse.schema.views.base import FEWEST_BLENDED, ViewDecoder, ViewSpec, unit_rows

PADDING = -1
CHARACTERS_PER_TOKEN = 32
"""A text is cut at this many characters for each token kept, so a huge one costs no more."""
_EXAMPLE_WORDS = 30
_PLAIN_EXAMPLE = "This is an example sentence."
_POINT_BUCKETS = 1024


class TextView(ViewSpec):
    """The graph takes int64 ids of tokens or of terms, padded with -1."""

    kind: Literal["text"] = "text"
    tokenizer: str | None = None
    """The role of a `tokenizers` JSON file. Without one, the ids are hashes of terms."""
    pooling: tuple[str, ...] | None = None
    """How a pretrained encoder pools its tokens. If unset: by the first token if the model asks
    for that, and else by the mean."""

    dtype: ClassVar[str] = "int64"
    is_padded: ClassVar[bool] = True

    @property
    def files(self) -> tuple[str, ...]:
        return (self.tokenizer,) if self.tokenizer else ()

    def decoder(self, files: Mapping[str, bytes]) -> ViewDecoder:
        from viewfuse.schema.terms import TERMS_PER_WORD, term_ids

        if self.tokenizer:
            words, encode = self.width, self._tokenizer(files[self.tokenizer])
        else:
            words, encode = (
                math.ceil(self.width / TERMS_PER_WORD),
                partial(term_ids, most=self.width),
            )

        def decode(value: Any) -> list[int] | None:
            if not (text := leading_text(value, words)):
                return None
            return (ids := encode(text)) + [PADDING] * (self.width - len(ids))

        return partial(self._decode_rows, decode)

    def from_cell(self, cell: Any) -> Any:
        return cell_text(cell) if isinstance(cell, Real) else super().from_cell(cell)

    def from_tensor(self, tensor: Array) -> Any:
        texts: list[Any] = []
        try:
            texts.extend(v.decode() if isinstance(v, bytes) else v for v in tensor.ravel())
        except UnicodeDecodeError:
            error = InputError("expected UTF-8 text, got other bytes", code="wrong_type")
            raise error.at(row=len(texts), view=self.name) from None
        return texts

    def originals(self, values: Any, inputs: Array) -> list[Any]:
        return [value if isinstance(value, str) else None for value in values]

    def show(self, row: Array, original: Any = None) -> Any:
        return str(original).encode(errors="replace").decode()

    def examples(self, inputs: Array, values: Array) -> list[Any]:
        """The commonest words, in their usual order: as many as a text has, and half as many."""
        split, places = [text.split() for text in values], defaultdict(list)
        for words in split:
            for word in dict.fromkeys(words):
                places[word].append(words.index(word) / len(words))
        common = [word for word in places if len(places[word]) >= FEWEST_BLENDED]
        common.sort(key=lambda word: -len(places[word]))
        length = min(median_low(map(len, split)), _EXAMPLE_WORDS) if split else 0
        made = [
            " ".join(sorted(common[:count], key=lambda word: fmean(places[word])))
            for count in (length, length // 2)
        ]
        return [*filter(None, made), _PLAIN_EXAMPLE]

    def add_noise(self, inputs: Array, level: float, random: np.random.Generator) -> Array:
        """A token is redrawn with that chance, from the distinct tokens of these rows."""
        words = inputs >= 0
        last = inputs[np.arange(len(inputs)), words.sum(axis=1) - 1]
        for edge in (inputs[:, 0], last):
            # A token that opens or closes every text is the tokenizer's frame, which none lacks.
            if len(edge) > 1 and (edge == edge[0]).all():
                words &= inputs != edge[0]
        if not words.any():
            return inputs
        drawn = random.choice(np.unique(inputs[words]), size=inputs.shape)
        return np.where(words & (random.random(inputs.shape) < level), drawn, inputs)

    def as_points(self, inputs: Array) -> Array:
        counts = np.zeros((len(inputs), _POINT_BUCKETS))
        np.add.at(counts, (np.arange(len(inputs))[:, None], inputs % _POINT_BUCKETS), inputs >= 0)
        return unit_rows(np.sqrt(counts))

    def _tokenizer(self, content: bytes) -> Callable[[str], list[int]]:
        from tokenizers import Tokenizer

        try:
            tokenizer = Tokenizer.from_buffer(content)
        except ValueError as error:
            message = f"cannot load the tokenizer of view '{self.name}': {error}"
            raise ArtifactError(message) from error
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.width)
        tokenizer.encode_special_tokens = True  # "[SEP]" in a caller's text is text.
        # `encode_batch` would start a pool of threads, sized from the host's cores.
        return lambda text: tokenizer.encode(text).ids


def leading_text(value: Any, tokens: int) -> str:
    """The part of a text that can reach the first `tokens` tokens; empty if it is missing."""
    if is_missing(value):
        return ""
    if not isinstance(value, str):
        raise InputError(f"expected a string, got {type(value).__name__}", code="wrong_type")
    # Half of a surrogate pair is a valid Python string, and no valid UTF-8.
    return value.strip()[: tokens * CHARACTERS_PER_TOKEN].encode(errors="replace").decode()

"""Check text views, and turn them into token ids."""

from typing import Any

import numpy as np
from tokenizers import Tokenizer

from viewfuse.artifact.manifest import ViewSpec
from viewfuse.batch import Array
from viewfuse.errors import ArtifactError, InputError

PADDING = -1
CHARACTERS_PER_TOKEN = 32
"""A text is cut at this many characters for each token kept, so a huge one costs no more."""


class TextDecoder:
    """From one string per row to rows × width token ids, and which rows are present."""

    def __init__(self, spec: ViewSpec, tokenizer_json: bytes) -> None:
        self._spec = spec
        try:
            self._tokenizer = Tokenizer.from_buffer(tokenizer_json)
        except ValueError as error:
            raise ArtifactError(
                f"cannot load the tokenizer of view '{spec.name}': {error}"
            ) from error
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(spec.width)
        # "[SEP]" in a caller's text is text.
        self._tokenizer.encode_special_tokens = True

    def __call__(self, values: Any) -> tuple[Array, Array]:
        width = self._spec.width
        ids = np.zeros((len(values), width), dtype=np.int64)
        present = np.zeros(len(values), dtype=bool)
        for index, value in enumerate(values):
            text = check_text(self._spec.name, index, value, width)
            if text:
                # `encode_batch` would start a pool of threads, sized from the host's cores.
                tokens = self._tokenizer.encode(text).ids
                ids[index] = PADDING
                ids[index, : len(tokens)] = tokens
                present[index] = True
        return ids, present


def check_text(view: str, index: int, value: Any, tokens: int) -> str:
    """The part of a text that can reach the first `tokens` tokens; empty if it is missing."""
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return ""
    if not isinstance(value, str):
        raise InputError(
            f"instance {index}, view '{view}': expected a string, got {type(value).__name__}",
            code="wrong_type",
        )
    # Half of a surrogate pair is a valid Python string, and no valid UTF-8.
    return value.strip()[: tokens * CHARACTERS_PER_TOKEN].encode(errors="replace").decode()

"""Columns of repeated words, such as categories and labels, with like spellings merged."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np
import pyarrow.compute as pc

from viewfuse.batch import Array
from viewfuse.data.apply.cells import without_words
from viewfuse.data.options import ReadOptions, matches
from viewfuse.data.table import Table
from viewfuse.schema.numerals import EMPTY_WORDS
from viewfuse.schema.spelling import fold, fold_word


def encode_words(
    table: Table, name: str, options: ReadOptions, known: tuple[str, ...] = ()
) -> tuple[list[str], Array]:
    """A column's distinct words, and each row's position among them; -1 for an empty cell.

    A word such as NA is a value if the model knows it, or if --categorical names the column.
    """
    empty = {""} if matches(name, options.categorical) else EMPTY_WORDS - set(map(fold, known))
    encoded = without_words(table.text(name), empty, options).dictionary_encode()
    words = [unicodedata.normalize("NFC", word) for word in encoded.dictionary.to_pylist()]
    return words, np.asarray(pc.fill_null(encoded.indices, -1))


def count_words(words: list[str], codes: Array) -> Counter[str]:
    counts = Counter[str]()
    for word, count in zip(words, np.bincount(codes[codes >= 0]).tolist(), strict=True):
        counts[word] += count
    return counts


def usual_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """From each word to its commonest spelling: "Wren" and "WREN" give way to "wren".

    Where case is likely to carry meaning, as in a and A, or AaBb and AAbb, words stay apart.
    """
    groups = defaultdict(list)
    for word in counts:
        groups[fold_word(word)].append(word)
    usual: dict[str, str] = {}
    for folded, words in groups.items():
        ordinary = all(w in (w.lower(), w.upper(), w.title(), w.capitalize()) for w in words)
        one_word = ordinary and (len(folded) > 2 or folded in ("no", "ja", "ok"))
        commonest = max(sorted(words), key=counts.__getitem__)
        usual |= {word: commonest if one_word else word for word in words}
    return usual

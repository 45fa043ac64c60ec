"""Turn texts into the ids of their terms, for the `tfidf` encoder.

An id is a hash, so an artifact needs no vocabulary and holds no word of its training texts.
Stored models depend on every detail of this: a change needs a new encoder name.
"""

from zlib import crc32

from tokenizers import normalizers, pre_tokenizers

BUCKETS = 1 << 19
"""Words and stems have the ids from 1 to this, and pairs as many after those."""
STEM_LETTERS = 5
"""A word's first letters match its other forms, in any language that inflects at the end."""
TERMS_PER_WORD = 3

# Chinese has no spaces, so BertNormalizer makes each character a word, and pairs do the rest.
_NORMALISER = normalizers.Sequence(
    [normalizers.NFKC(), normalizers.BertNormalizer(strip_accents=False)]
)
_SPLITTER = pre_tokenizers.Whitespace()


def term_ids(text: str, most: int) -> list[int]:
    """The first `most` distinct ids of each word, its stem, and its pair with the word before.

    Punctuation counts as words.
    """
    ids, previous = list[int](), None
    for word, _ in _SPLITTER.pre_tokenize_str(_NORMALISER.normalize_str(text)):
        spelt = word.encode()
        whole, stem = crc32(spelt), crc32(word[:STEM_LETTERS].encode() + b" ")
        ids += (1 + whole % BUCKETS, 1 + stem % BUCKETS)
        if previous is not None:
            ids.append(1 + BUCKETS + crc32(b" " + spelt, previous) % BUCKETS)
        previous = whole
    return list(dict.fromkeys(ids))[:most]

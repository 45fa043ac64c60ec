"""A column of ids: their type, and their duplicates."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from viewfuse.batch import Array
from viewfuse.data.table import Cells, to_mask

_LONGEST_HASHED_ID = 64  # Ids are padded to the longest, so longer ones would cost memory.


def ids_of(text: Cells) -> Array:
    """Ids as int64 if that loses nothing of their spelling, else as objects: str or None."""
    numbers = whole_numbers(text)
    return np.asarray(text.to_numpy(zero_copy_only=False)) if numbers is None else numbers


def first_duplicate(ids: Cells) -> int | None:
    """The first row whose id an earlier row has."""
    if _surely_distinct(ids):
        return None
    encoded = ids.dictionary_encode()
    if len(encoded.dictionary) == len(ids) - ids.null_count:
        return None
    codes = np.asarray(pc.fill_null(encoded.indices, -1))
    repeated = codes >= 0
    repeated[np.unique(codes, return_index=True)[1]] = False
    return int(repeated.argmax())


def whole_numbers(text: Cells) -> Array | None:
    if text.null_count or not to_mask(pc.match_substring_regex(text[:1], r"^-?[0-9]+$")).all():
        return None
    try:
        numbers = text.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    return np.asarray(numbers) if numbers.cast(text.type).equals(text) else None


def _surely_distinct(ids: Cells) -> bool:
    """Sorting hashes is several times faster than a hash table that outgrows the cache."""
    longest = pc.max(pc.binary_length(ids)).as_py()
    if ids.null_count or not longest or longest > _LONGEST_HASHED_ID:
        return False
    words = -(-longest // 8)
    padded = pc.ascii_rpad(ids, 8 * words).cast(pa.binary(8 * words))
    matrix = np.frombuffer(padded.buffers()[1], np.uint64, words * len(ids)).reshape(-1, words)
    hashes = np.zeros(len(ids), np.uint64)
    for word in matrix.T:
        hashes = (hashes ^ (hashes >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15) + word
    hashes.sort()
    return bool((hashes[1:] != hashes[:-1]).all())

"""Size up JSON before it is parsed, and split it without building its values.

A parser holds the interpreter until it is done, and makes objects 16 times the size of the
text. So a large body is measured first, and then parsed a row at a time.
"""

import re
from typing import TypeVar

import msgspec
import numpy as np

from viewfuse.batch import Array
from viewfuse.errors import InputError
from viewfuse_service.errors import RequestError

T = TypeVar("T")

MAX_DEPTH = 16

_CHUNK = 1 << 18
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_STEPS = np.zeros(256, dtype=np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
# Strings are matched whole to be passed over, and other text in runs short enough to yield.
_TOKENS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[^"NI]{1,65536}+|NaN|Infinity', re.DOTALL)


def commas_by_depth(text: bytes) -> Array:
    """How many commas stand outside strings at each depth. Deep nesting is refused."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    commas = np.zeros(MAX_DEPTH + 1, dtype=np.int64)
    depth, quoted = 0, False
    for start in range(0, len(text), _CHUNK):
        marks = np.frombuffer(text[start : start + _CHUNK].translate(None, _NOT_STRUCTURE), "u1")
        if not len(marks):
            continue
        in_string = np.logical_xor.accumulate(marks == ord('"')) ^ quoted
        depths = np.cumsum(_STEPS[marks] * ~in_string, dtype=np.int32) + depth
        if depths.max() > MAX_DEPTH:
            raise RequestError(f"the JSON is nested over {MAX_DEPTH} deep", code="too_deep")
        found = depths[(marks == ord(",")) & ~in_string].clip(0)
        commas += np.bincount(found, minlength=len(commas))
        depth, quoted = int(depths[-1]), bool(in_string[-1])
    return commas


def split(text: bytes, decoder: "msgspec.json.Decoder[T]", expected: str, *, nan: bytes) -> T:
    """Decode into a type that leaves its values as `msgspec.Raw`.

    Python's clients write NaN and Infinity, which JSON lacks. They become `nan` and 1e999, so
    that the caller can say in which row they stand.
    """
    try:
        try:
            return decoder.decode(text)
        except msgspec.DecodeError:
            if b"NaN" not in text and b"Infinity" not in text:
                raise
        spelled = {b"NaN": nan, b"Infinity": b"1e999"}
        return decoder.decode(_TOKENS.sub(lambda found: spelled.get(found[0], found[0]), text))
    except msgspec.ValidationError as error:
        raise InputError(f"expected {expected}: {error}", code="wrong_type") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise not_json(error) from None


def not_json(error: Exception) -> RequestError:
    cause = "it is not UTF-8" if isinstance(error, UnicodeDecodeError) else error
    return RequestError(f"the body is not valid JSON: {cause}", code="bad_json")

"""One tensor's elements, from its JSON `data` or from its bytes."""

import math
import re
import struct
from typing import Any

import msgspec
import numpy as np

from viewfuse.batch import Array
from viewfuse.errors import InputError
from viewfuse_service.errors import RequestError
from viewfuse_service.json_text import not_json
from viewfuse_service.v2.messages import ParsedInput

DTYPES = {
    "BOOL": np.dtype("?"),
    **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
}
LENGTH = struct.Struct("<I")
"""What stands before each element of a BYTES tensor."""

_PIECE = 1 << 17
_TWO_BRACKETS = re.compile(rb"\[\s*\[")
_ROWS = msgspec.json.Decoder(list[msgspec.Raw])
_STRINGS = msgspec.json.Decoder(list[str | None])
_FLOATS = msgspec.json.Decoder(list[float | None])
_INTEGERS = msgspec.json.Decoder(list[int])
_DECODERS = {"f": _FLOATS, "b": msgspec.json.Decoder(list[bool])}
_FLOAT = np.dtype(float)


def from_binary(tensor: ParsedInput, content: memoryview) -> Array:
    """Little-endian numbers, or for BYTES an array of `bytes` objects."""
    count = math.prod(tensor.shape)
    if tensor.datatype == "BYTES":
        return np.array(_elements(tensor, content, count), dtype=object).reshape(tensor.shape)
    dtype = DTYPES[tensor.datatype]
    if len(content) != count * dtype.itemsize:
        raise RequestError(
            f"input '{tensor.name}': shape {tensor.shape} of {tensor.datatype} takes "
            f"{count * dtype.itemsize} bytes, and binary_data_size is {len(content)}",
            code="bad_binary",
        )
    values = np.frombuffer(content, dtype).reshape(tensor.shape)
    return values.view(np.uint8) != 0 if dtype.kind == "b" else values


def from_json(tensor: ParsedInput) -> Array:
    """Numbers with NaN for null, or for BYTES an array of `str` and None."""
    try:
        values = _nested(tensor, bytes(tensor.data), tensor.shape)
    except msgspec.ValidationError as error:
        if "out of range" in str(error):
            raise InputError(
                f"input '{tensor.name}': expected finite numbers, got infinity", code="non_finite"
            ) from None
        raise _wrong_data(tensor, str(error).partition(" - at")[0], "wrong_type") from None
    except OverflowError:
        raise _wrong_data(
            tensor, "a number is beyond the range of that type", "wrong_type"
        ) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise not_json(error) from None
    if values.size != math.prod(tensor.shape):
        raise _wrong_data(tensor, f"it has {values.size} elements", "wrong_shape")
    return values.reshape(tensor.shape)


def _elements(tensor: ParsedInput, content: memoryview, count: int) -> list[bytes]:
    elements: list[bytes] = []
    end = 0
    while len(elements) < count and end + LENGTH.size <= len(content):
        start = end + LENGTH.size
        end = start + LENGTH.unpack_from(content, end)[0]
        elements.append(bytes(content[start:end]))
    if len(elements) != count or end != len(content):
        raise RequestError(
            f"input '{tensor.name}': its {len(content)} bytes are not the {count} "
            f"length-prefixed elements of shape {tensor.shape}",
            code="bad_binary",
        )
    return elements


def _nested(tensor: ParsedInput, text: bytes, shape: list[int]) -> Array:
    """The elements in order, from a list that is flat or has a list for each row."""
    if len(shape) == 1 or not _TWO_BRACKETS.match(text):
        return _flat(tensor, text)
    rows = _ROWS.decode(text)
    if len(rows) != shape[0]:
        raise _wrong_data(tensor, f"a list has {len(rows)} rows, not {shape[0]}", "wrong_shape")
    parts = [_nested(tensor, bytes(row), shape[1:]) for row in rows]
    if len(set(map(len, parts))) > 1:
        raise _wrong_data(tensor, "its rows differ in length", "wrong_shape")
    return np.concatenate(parts)


def _flat(tensor: ParsedInput, text: bytes) -> Array:
    if tensor.datatype == "BYTES":
        return np.array(_STRINGS.decode(text), dtype=object)
    dtype = DTYPES[tensor.datatype]
    decoder: Any = _DECODERS.get(dtype.kind, _INTEGERS)
    # The text gives more digits than FP32 holds, and /v1 would use them all.
    dtype = _FLOAT if dtype.kind == "f" else dtype
    # A long list is parsed as several short ones, so that other threads run in between.
    pieces, start, opening = [], 0, b""
    while (end := text.find(b",", start + _PIECE)) > 0:
        pieces.append(_array(decoder.decode(opening + text[start:end] + b"]"), dtype))
        start, opening = end + 1, b"["
    last = _array(decoder.decode(opening + text[start:]), dtype)
    return np.concatenate([*pieces, last]) if pieces else last


def _array(values: list[Any], dtype: np.dtype[Any]) -> Array:
    """Packing is several times quicker than NumPy's reading of a list, but cannot take a null."""
    try:
        return np.frombuffer(struct.pack(f"{len(values)}{dtype.char}", *values), dtype)
    except struct.error:
        return np.array(values, dtype)


def _wrong_data(tensor: ParsedInput, problem: str, code: str) -> InputError:
    return InputError(
        f"input '{tensor.name}': 'data' does not fit shape {tensor.shape} of "
        f"{tensor.datatype}: {problem}",
        code=code,
    )

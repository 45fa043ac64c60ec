"""One tensor's elements, from its JSON `data` or from its bytes."""

import math
import struct
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from viewfuse.batch import Array
from viewfuse.errors import InputError
from viewfuse_service.errors import RequestError
from viewfuse_service.json_text import not_json
from viewfuse_service.v2.schemas import Input

DTYPES = {
    "BOOL": np.dtype("?"),
    **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
}
LENGTH = struct.Struct("<I")
"""What stands before each element of a BYTES tensor."""

_PIECE = 1 << 17
_ROWS = msgspec.json.Decoder(list[msgspec.Raw])
_STRINGS = msgspec.json.Decoder(list[str | None])
_FLOATS = msgspec.json.Decoder(list[float | None])
_INTEGERS = msgspec.json.Decoder(list[int])
_BOOLEANS = msgspec.json.Decoder(list[bool])


def from_binary(tensor: Input, content: memoryview) -> Array:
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


def from_json(tensor: Input, data: msgspec.Raw) -> Array:
    """Numbers with NaN for null, or for BYTES an array of `str` and None."""
    try:
        parts = [_flat(tensor, text) for text in _innermost(tensor, bytes(data), tensor.shape)]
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
    if len({len(part) for part in parts}) > 1:
        raise _wrong_data(tensor, "its rows differ in length", "wrong_shape")
    values = np.concatenate(parts)
    if values.size != math.prod(tensor.shape):
        raise _wrong_data(tensor, f"it has {values.size} elements", "wrong_shape")
    return values.reshape(tensor.shape)


def _elements(tensor: Input, content: memoryview, count: int) -> list[bytes]:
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


def _innermost(tensor: Input, text: bytes, shape: list[int]) -> Iterator[bytes]:
    """The lists that hold no further lists, in order."""
    if len(shape) == 1 or not (text[:1] == b"[" and text[1:256].lstrip()[:1] == b"["):
        yield text
        return
    rows = _ROWS.decode(text)
    if len(rows) != shape[0]:
        raise _wrong_data(tensor, f"a list has {len(rows)} rows, not {shape[0]}", "wrong_shape")
    for row in rows:
        yield from _innermost(tensor, bytes(row), shape[1:])


def _flat(tensor: Input, text: bytes) -> Array:
    if tensor.datatype == "BYTES":
        return np.array(_STRINGS.decode(text), dtype=object)
    dtype = DTYPES[tensor.datatype]
    decoder: Any = {"f": _FLOATS, "b": _BOOLEANS}.get(dtype.kind, _INTEGERS)
    # The text gives more digits than FP32 holds, and /v1 would use them all.
    dtype = np.dtype(float) if dtype.kind == "f" else dtype
    return np.concatenate([np.array(decoder.decode(piece), dtype) for piece in _pieces(text)])


def _pieces(text: bytes) -> Iterator[bytes]:
    """A long list of numbers as several short ones, so that other threads run in between."""
    start, opening = 0, b""
    while (end := text.find(b",", start + _PIECE)) > 0:
        yield opening + text[start:end] + b"]"
        start, opening = end + 1, b"["
    yield opening + text[start:]


def _wrong_data(tensor: Input, problem: str, code: str) -> InputError:
    return InputError(
        f"input '{tensor.name}': 'data' does not fit shape {tensor.shape} of "
        f"{tensor.datatype}: {problem}",
        code=code,
    )

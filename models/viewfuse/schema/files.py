"""The file of an image or a sound, in the forms that callers give it."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from viewfuse.batch import Array
from viewfuse.errors import InputError

File = Path | bytes | bytearray | Mapping[str, str]
FILES = (Path, bytes, bytearray, Mapping)
"""A string is never a path, so that no request can make the server open a file."""


def open_file(file: File, code: str) -> IO[bytes]:
    """`code` is that of the error for a file that cannot be had."""
    if not isinstance(file, Path):
        return io.BytesIO(_from_base64(file, code) if isinstance(file, Mapping) else file)
    if file.exists() and not file.is_file():  # A pipe or a device would block for ever.
        raise InputError("expected a file, got no regular file", code=code)
    try:
        return file.open("rb")
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}", code=code) from error


def encode_file(file: File) -> dict[str, str]:
    """A file as a request takes it, in plain base64."""
    with open_file(file, "bad_input") as content:
        return {"b64": base64.b64encode(content.read()).decode()}


def files_of_tensor(tensor: Array) -> list[Any]:
    """An element of BYTES is a file's bytes, or their base64 if it came in JSON."""
    return [{"b64": v} if v and isinstance(v, str) else v or None for v in tensor.ravel()]


def sent_files(values: Any) -> list[Any]:
    """Those of `values` that are files in memory, and None for the others."""
    return [value if isinstance(value, bytes | Mapping) else None for value in values]


def _from_base64(value: Mapping[Any, Any], code: str) -> bytes:
    text = value.get("b64")
    if len(value) != 1 or not isinstance(text, str):
        raise InputError('expected {"b64": "…"} with a file, got another object', code="wrong_type")
    if text.startswith("data:"):
        text = text.partition(",")[2]
    # Command-line tools wrap lines, and TensorFlow's encoder is URL-safe and leaves off padding.
    text = "".join(text.split()).rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise InputError("'b64' is not valid base64", code=code) from None

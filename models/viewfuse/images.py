"""Check image views, and bring each image to the size and channels that the graph takes."""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TILELENGTH, TILEWIDTH, TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile

from viewfuse.batch import Array
from viewfuse.errors import InputError
from viewfuse.schema.files import FILES, encode_file, open_file

__all__ = ["encode_image"]

PIXEL_LIMIT = 25_000_000
"""The most pixels in one image. A 24-megapixel photograph fits."""
SIDE_LIMIT = 65_535


_FORMS = '{"b64": "…"} with an image file, or an array of pixels'
# Naming the readers keeps every other format's parser away from callers' bytes.
_READERS: dict[tuple[bytes, ...], Callable[[IO[bytes]], Image.Image]] = {
    (b"\x89PNG\r\n\x1a\n",): PngImageFile,
    (b"\xff\xd8\xff",): JpegImageFile,
    (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"): TiffImageFile,
    (b"BM",): BmpImageFile,
    (b"GIF87a", b"GIF89a"): GifImageFile,
    (b"RIFF",): WebPImageFile,
}
_DEPTHS = (1, 8, 12, 16)
"""Bits that a deep image may use. They lie far apart, so a dim picture is not brightened."""


def encode_image(pixels: Any) -> dict[str, str]:
    """An array of height × width (× channels) pixels as a request takes it: a PNG in base64."""
    levels = _levels(pixels)
    if levels is None:
        raise InputError("expected finite pixels, got only NaN", code="non_finite")
    file = io.BytesIO()
    _from_levels(levels).save(file, "PNG")
    return encode_file(file.getvalue())


@contextmanager
def opened(value: Any) -> Iterator[Image.Image | None]:
    """An image within the limits and not yet unpacked, or None. Faults inside name its file."""
    file = value if isinstance(value, Path) else None
    try:
        with ExitStack() as stack:
            yield _open(value, stack)
    except InputError as error:
        raise error.at(file=file) from None
    except Exception as error:  # Pillow has no one class for a damaged file.
        reason = getattr(error, "strerror", None) or "it is cut or damaged"
        raise InputError(f"cannot read the image: {reason}", code="bad_image").at(
            file=file
        ) from error


def upright(image: Image.Image) -> Image.Image:
    """The image as a viewer shows it: turned by its EXIF tag, on white, as 8-bit grey or RGB."""
    image.load()
    if "exif" in image.info:
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255.
        return Image.fromarray(_eight_bits(np.asarray(image), image.info.get("transparency")))
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    image = image if image.mode in ("L", "RGB") else image.convert("RGB")
    return image.point(lambda level: 255 * level) if np.max(image.getextrema()) == 1 else image


def with_white_masks(levels: Array) -> Array:
    """Images of (rows ×) height × width × channels, with white for 1 in each that has no more."""
    is_mask = levels.max(axis=(-3, -2, -1), keepdims=True) == 1
    return np.where(is_mask, levels * np.uint8(255), levels) if is_mask.any() else levels


def _eight_bits(deep: Array, transparent: int | None) -> Array:
    """Grey levels, scaled from the least depth that holds the brightest. No file states it."""
    clear = deep == transparent if transparent is not None else np.zeros(deep.shape, bool)
    low, high = deep.min(), deep.max(where=~clear, initial=0)
    if not -1e-3 <= low <= deep.max() < 2 ** _DEPTHS[-1]:
        raise InputError(
            f"expected grey levels from 0 to 65,535, got {low:g} to {deep.max():g}: rescale them",
            code="bad_pixels",
        )
    bits = next(depth for depth in _DEPTHS if high < 2**depth)
    levels = np.rint(deep.clip(0, 1) * 255) if bits == 1 else deep.clip(0) // 2 ** (bits - 8)
    return np.where(clear, 255, levels).astype(np.uint8)


def resized(image: Image.Image, height: int, width: int, channels: int) -> Array:
    # A JPEG can skip detail that resizing would drop. It may lie on its side.
    image.draft(None, (2 * max(height, width),) * 2)
    plain = upright(image).convert("L" if channels == 1 else "RGB")
    resized = plain.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3.0)
    return np.asarray(resized).reshape(height, width, channels)


def _open(value: Any, stack: ExitStack) -> Image.Image | None:
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return None
    if isinstance(value, FILES):
        return _read_header(stack.enter_context(open_file(value, "bad_image")))
    if isinstance(value, Image.Image):
        _check_size(value.height, value.width)
        return ImageOps.exif_transpose(value)  # A copy: the caller's image stays as it is.
    levels = _levels(value)
    return None if levels is None else _from_levels(levels)


def _read_header(file: IO[bytes]) -> Image.Image:
    start = file.read(8)
    file.seek(0)
    reader = next((reader for marks, reader in _READERS.items() if start.startswith(marks)), None)
    if reader is None:
        found = "another kind of file" if start else "an empty file"
        raise InputError(
            f"expected a PNG or JPEG image, or a TIFF, BMP, GIF or WebP, got {found}",
            code="bad_image",
        )
    try:
        image = reader(file)
    except Image.DecompressionBombError:  # Some readers meet Pillow's own, higher limit first.
        raise InputError(
            f"expected at most {PIXEL_LIMIT:,} pixels, got many more", code="image_too_large"
        ) from None
    _check_size(image.height, image.width)
    if isinstance(image, TiffImageFile):
        # A tile is unpacked whole, however small the image.
        _check_size(image.tag_v2.get(TILELENGTH, 1), image.tag_v2.get(TILEWIDTH, 1))
        if image.is_animated:  # Its pages may be channels or slices, so the first is not enough.
            raise InputError("expected one image, got a TIFF of several pages", code="bad_image")
    return image


def _check_size(height: int, width: int) -> None:
    if height * width > PIXEL_LIMIT or max(height, width) > SIDE_LIMIT:
        raise InputError(
            f"expected at most {PIXEL_LIMIT:,} pixels and {SIDE_LIMIT:,} on a side, "
            f"got {width:,} × {height:,}",
            code="image_too_large",
        )


def _levels(value: Any) -> Array | None:
    """Height × width × channels uint8 from integers in 0…255 or floats in 0…1; None if all NaN."""
    array = _as_numbers(value)
    if array.size and array.dtype.kind == "f" and np.isnan(array).all():
        return None
    # One colour image given in place of a list of images would pass as many thin grey ones.
    grey = array.ndim == 2 and array.shape[1] > 4
    if not array.size or not (grey or (array.ndim == 3 and array.shape[2] <= 4)):
        raise InputError(
            "expected pixels as height × width × channels (1 to 4), or height × width "
            f"(5 or more), got shape {array.shape}",
            code="wrong_shape",
        )
    _check_size(*array.shape[:2])
    if not np.isfinite(array).all():
        raise InputError("expected finite pixels, got NaN or infinity", code="non_finite")
    is_integer = array.dtype.kind in "iu"
    low, high = float(array.min()), float(array.max())
    if low < -1e-3 or high > (255 if is_integer else 1 + 1e-3):
        raise InputError(
            "expected pixels as integers from 0 to 255 or floats from 0 to 1, got "
            f"{'integers' if is_integer else 'floats'} {'below 0' if low < 0 else 'above that'}",
            code="bad_pixels",
        )
    levels = array if is_integer else np.rint(array.astype(np.float32) * 255)
    return with_white_masks(np.atleast_3d(levels.astype(np.uint8)))


def _as_numbers(value: Any) -> Array:
    if isinstance(value, str):
        raise InputError(
            f"expected {_FORMS}, got a string: paths and URLs are never opened", code="wrong_type"
        )
    if hasattr(value, "__array__") and np.asarray(value).dtype.kind in "fiub":
        return np.asarray(value)
    if not isinstance(value, list | tuple | np.ndarray):
        raise InputError(f"expected {_FORMS}, got {type(value).__name__}", code="wrong_type")
    try:
        # Left to choose a type, numpy reads true as 1, and widens every cell to the longest text.
        cells = np.array(value, dtype=object)
        kinds = {np.dtype(cell_type).kind for cell_type in set(map(type, cells.ravel()))}
        if kinds <= set("fiu"):
            return cells.astype(np.float64 if "f" in kinds else np.int64)
    except (ValueError, OverflowError):
        pass
    raise InputError(
        "expected pixels as rows of equal length that hold only numbers from 0 to 255",
        code="bad_pixels",
    )


def _from_levels(levels: Array) -> Image.Image:
    return Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)

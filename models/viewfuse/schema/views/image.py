"""A view of pictures. Pillow costs start-up time, so only a model that has one loads it."""

import math
from collections.abc import Mapping
from contextlib import closing
from typing import Any, ClassVar, Literal

import numpy as np

from viewfuse.batch import Array
from viewfuse.errors import InputError
from viewfuse.schema.files import encode_file, files_of_tensor, sent_files
from viewfuse.schema.unpacking import unpacking
from viewfuse.schema.views.base import FEWEST_BLENDED, Faults, ViewDecoder, ViewSpec

REQUEST_PIXEL_LIMIT = 250_000_000
"""The most pixels in the base64 images of one view and call: a few kB can unpack to millions."""
_EXAMPLE_SIDE = 64


class ImageView(ViewSpec):
    """The graph takes uint8, as height × width × channels."""

    kind: Literal["image"] = "image"
    image_shape: tuple[int, int, int]

    dtype: ClassVar[str] = "uint8"
    cell_type: ClassVar[str] = "binary"
    suffixes: ClassVar[tuple[str, ...]] = (
        ".png",
        ".jpg",
        ".jpeg",
        ".bmp",
        ".gif",
        ".tif",
        ".tiff",
        ".webp",
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.image_shape

    @property
    def measured(self) -> Array:
        return np.ones(self.shape, dtype=bool)

    def describe(self) -> str:
        return f"{'×'.join(map(str, self.shape))} image"

    def decoder(self, files: Mapping[str, bytes]) -> ViewDecoder:
        return self._decode

    def check_tensor(self, datatype: str, shape: list[int]) -> None:
        if datatype == "BYTES":
            super().check_tensor(datatype, shape)
        elif len(shape) < 3 or not math.prod(shape[1:]):
            expected = f"expected shape [rows, height, width, channels], got {shape}"
            raise InputError(expected, code="wrong_shape")

    def from_tensor(self, tensor: Array) -> Any:
        return files_of_tensor(tensor) if tensor.dtype == object else tensor

    def originals(self, values: Any, inputs: Array) -> list[Any]:
        """Files. Pixels take much room, and the input has them."""
        return sent_files(values)

    def show(self, row: Array, original: Any = None) -> Any:
        from viewfuse.images import encode_image

        return encode_image(row) if original is None else encode_file(original)

    def examples(self, inputs: Array, values: Array) -> list[Any]:
        """The mean is smoother than any image, so two with more detail are offered as well.

        One is the mean of a few that are alike, and one takes each pixel from a random image.
        """
        step = math.ceil(max(self.shape[:2]) / _EXAMPLE_SIDE)
        images = inputs[:, ::step, ::step]
        made = [mean := images.mean(axis=0)]
        if len(images) >= FEWEST_BLENDED:
            flat = images.reshape(len(images), -1).astype(np.float32)
            central = flat[np.square(flat - mean.ravel()).sum(axis=1).argmin()]
            alike = np.square(flat - central).sum(axis=1).argsort()[:FEWEST_BLENDED]
            source = np.random.default_rng(0).integers(len(images), size=(1, *mean.shape[:2], 1))
            made += [images[alike].mean(axis=0), np.take_along_axis(images, source, axis=0)[0]]
        return [self.show(image.round().astype(np.uint8)) for image in made]

    def add_noise(self, inputs: Array, level: float, random: np.random.Generator) -> Array:
        """A pixel gains N(0, level²)·255, and stays within 0…255."""
        noise = random.standard_normal(inputs.shape, dtype=np.float32)
        noise *= 255 * level
        noise += inputs
        return noise.round(out=noise).clip(0, 255, out=noise).astype(np.uint8)

    def as_points(self, inputs: Array) -> Array:
        return (inputs.reshape(len(inputs), -1) / 255 - 0.5) / math.sqrt(self.width)

    def _decode(self, values: Any, faults: Faults = None) -> tuple[Array, Array]:
        from viewfuse.images import opened, resized, with_white_masks

        if isinstance(values, np.ndarray) and values.dtype == np.uint8:
            pixels = values[..., None] if values.ndim == 3 else values
            if pixels.shape[1:] == self.shape:
                return np.ascontiguousarray(with_white_masks(pixels)), np.ones(
                    len(values), dtype=bool
                )
        unpacked = 0

        def decode(value: Any) -> Array | None:
            nonlocal unpacked
            with opened(value) as image:
                if image is None:
                    return None
                unpacked += image.width * image.height * isinstance(value, Mapping)
                if unpacked > REQUEST_PIXEL_LIMIT:
                    raise InputError(
                        f"expected at most {REQUEST_PIXEL_LIMIT:,} pixels in the images of one "
                        "request, got more: send fewer or smaller images",
                        code="image_too_large",
                    )
                with unpacking.get()(image.width * image.height), closing(image):
                    return resized(image, *self.image_shape)

        return self._decode_rows(decode, values, faults)

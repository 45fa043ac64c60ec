"""From an inference request, in JSON or with binary tensors, to a checked batch."""

import math
from typing import Any

import msgspec
import numpy as np
from pydantic import ValidationError

from viewfuse.artifact.manifest import ViewSpec
from viewfuse.batch import Array, Batch
from viewfuse.data.apply.decoder import Decoder
from viewfuse.errors import InputError
from viewfuse_service import errors, json_text
from viewfuse_service.errors import RequestError
from viewfuse_service.inference.budget import SMALL_BODY
from viewfuse_service.v2 import tensors
from viewfuse_service.v2.quick import QuickRequest, QuickTensors
from viewfuse_service.v2.schemas import InferRequest, Input

HEADER = "Inference-Header-Content-Length"

_LIGHT_BINARY = 1 << 20
_SPARE_VALUES = 1 << 21
_ABSENT = msgspec.Raw(b"null")


class _Envelope(msgspec.Struct, omit_defaults=True):
    inputs: list[dict[str, msgspec.Raw]]
    id: msgspec.Raw = _ABSENT
    parameters: msgspec.Raw = _ABSENT
    outputs: msgspec.Raw = _ABSENT


_ENVELOPE = msgspec.json.Decoder(_Envelope)


def describe_input(spec: ViewSpec) -> dict[str, Any]:
    if spec.kind != "vector":
        return {"name": spec.name, "datatype": "BYTES", "shape": [-1]}
    datatype = "BYTES" if spec.categories else "FP32"
    return {"name": spec.name, "datatype": datatype, "shape": [-1, spec.width]}


class TensorReader:
    def __init__(self, decoder: Decoder, max_rows: int) -> None:
        self._decoder, self._max_rows = decoder, max_rows
        self._views = {spec.name: spec for spec in decoder.views}
        self._max_values = max_rows * sum(spec.width for spec in decoder.views) + _SPARE_VALUES
        self._plain = all(spec.kind == "vector" and not spec.categories for spec in decoder.views)
        self._quick = QuickTensors(decoder.views, max_rows)

    def read_light(
        self, body: bytes, header_length: bytes | None
    ) -> tuple[InferRequest | QuickRequest, Batch] | None:
        """As `read`, if that takes about a millisecond at most, and otherwise None."""
        split = _json_length(body, header_length)
        if not self._plain or split > SMALL_BODY or len(body) > _LIGHT_BINARY:
            return None
        if split == len(body) and (found := self._quick.read(body)):
            return found
        return None if b"BYTES" in body[:split] else self.read(body, header_length)

    def read(self, body: bytes, header_length: bytes | None) -> tuple[InferRequest, Batch]:
        split = _json_length(body, header_length)
        request, data = self._parse(body[:split])
        rest = memoryview(body)[split:]
        sizes = [
            tensor.parameters.binary_data_size if tensor.parameters else None
            for tensor in request.inputs
        ]
        if (declared := sum(size or 0 for size in sizes)) != len(rest):
            raise RequestError(
                f"the inputs' binary_data_size add up to {declared} bytes, and {len(rest)} follow "
                f"the JSON, whose length is in the header {HEADER}",
                code="bad_binary",
            )
        decoded: dict[str, tuple[Array, Array]] = {}
        media = {}
        for tensor, text, size in zip(request.inputs, data, sizes, strict=True):
            spec = self._check(tensor, decoded)
            if (size is None) == (text == _ABSENT):
                raise InputError(
                    f"input '{tensor.name}': expected either 'data' or a binary_data_size",
                    code="missing_field",
                )
            if size is None:
                values = tensors.from_json(tensor, text)
            else:
                values, rest = tensors.from_binary(tensor, rest[:size]), rest[size:]
            # Widening a signalling NaN warns.
            with np.errstate(invalid="ignore"):
                cells = _for_view(spec, values)
                decoded[spec.name] = self._decoder.by_view[spec.name](cells)
            if spec.kind != "vector":
                media[spec.name] = cells
        batch = self._decoder.assemble(decoded)
        for name, cells in media.items():
            batch.keep_originals(name, cells)
        return request, batch

    def _parse(self, text: bytes) -> tuple[InferRequest, list[msgspec.Raw]]:
        """The request without its tensors' `data`, and each of those unparsed."""
        commas = json_text.commas_by_depth(text)
        if commas[:4].sum() > SMALL_BODY or commas.sum() > self._max_values:
            raise RequestError(
                f"the body holds too many values for the limit of {self._max_rows:,} rows",
                code="too_large",
            )
        envelope = json_text.split(text, _ENVELOPE, '{"inputs": [{…}, …]}', nan=b"null")
        data = [tensor.pop("data", _ABSENT) for tensor in envelope.inputs]
        outline = msgspec.json.encode(envelope)
        if len(outline) > SMALL_BODY:
            raise RequestError("apart from 'data', the JSON is over 64 KiB", code="too_large")
        try:
            return InferRequest.model_validate_json(outline), data
        except ValidationError as error:
            raise errors.from_pydantic(error, "request") from None

    def _check(self, tensor: Input, seen: dict[str, Any]) -> ViewSpec:
        spec = self._views.get(tensor.name)
        if spec is None:
            raise errors.unknown_view("", tensor.name, self._views)
        place, (rows, *row) = f"input '{spec.name}'", tensor.shape
        if spec.name in seen:
            raise InputError(f"{place} is given twice", code="duplicate_view")
        if spec.kind == "text" and tensor.datatype != "BYTES":
            raise InputError(f"{place}: expected BYTES, got {tensor.datatype}", code="wrong_type")
        if spec.kind == "image" and tensor.datatype != "BYTES":
            fits, expected = len(row) > 1 and math.prod(row) > 0, "rows, height, width, channels"
        else:
            width = spec.width if spec.kind == "vector" else 1
            fits, expected = (row or [1]) == [width], f"rows, {width}"
        if not fits:
            code = "wrong_width" if spec.kind == "vector" else "wrong_shape"
            raise InputError(f"{place}: expected shape [{expected}], got {tensor.shape}", code=code)
        if rows > self._max_rows:
            raise errors.too_many_rows(self._max_rows)
        if not rows:
            raise errors.no_rows()
        return spec


def _json_length(body: bytes, header: bytes | None) -> int:
    if header is None:
        return len(body)
    digits = header.strip()
    if not (digits.isdigit() and len(digits) < 19 and int(digits) <= len(body)):
        raise RequestError(
            f"{HEADER}: expected a number up to the body's {len(body)} bytes", code="bad_binary"
        )
    return int(digits)


def _for_view(spec: ViewSpec, values: Array) -> Any:
    """What the view's decoder takes. An empty BYTES element is a missing value."""
    if values.dtype != object:
        return values.reshape(len(values), -1).tolist() if spec.categories else values
    if spec.kind == "image":
        # JSON cannot carry a file's bytes, so there an element is base64.
        return [{"b64": v} if v and isinstance(v, str) else v or None for v in values.ravel()]
    rows = [
        [_cell(spec, cell, index, column) for column, cell in enumerate(row)]
        for index, row in enumerate(values.reshape(len(values), -1))
    ]
    return [row[0] for row in rows] if spec.kind == "text" else rows


def _cell(spec: ViewSpec, cell: bytes | str | None, row: int, column: int) -> str | float | None:
    if not cell:
        return None
    is_text = spec.kind == "text" or column in spec.categories
    try:
        text = cell.decode() if isinstance(cell, bytes) else cell
        return text if is_text else float(text)
    except ValueError:
        place = f"instance {row}, view '{spec.name}'"
        if spec.kind == "vector":
            place += f", feature {column}"
        expected = "UTF-8 text" if is_text else "a number in text"
        raise InputError(
            f"{place}: expected {expected}, got other bytes", code="wrong_type"
        ) from None

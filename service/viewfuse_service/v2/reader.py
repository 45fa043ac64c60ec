"""From an inference request, in JSON or with binary tensors, to a checked batch."""

from typing import Any

import msgspec
import numpy as np
from pydantic import ValidationError

from viewfuse.batch import Batch
from viewfuse.data.apply.decoder import Decoder
from viewfuse.errors import InputError
from viewfuse.schema.views.base import ViewSpec
from viewfuse_service import errors, json_text
from viewfuse_service.errors import RequestError
from viewfuse_service.inference.budget import SMALL_BODY
from viewfuse_service.v1.quick import is_quick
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
    datatype, shape = spec.describe_tensor()
    return {"name": spec.name, "datatype": datatype, "shape": [-1, *shape]}


class TensorReader:
    def __init__(self, decoder: Decoder, max_rows: int) -> None:
        self._decoder, self._max_rows = decoder, max_rows
        self._views = {spec.name: spec for spec in decoder.views}
        self._max_values = max_rows * sum(spec.width for spec in decoder.views) + _SPARE_VALUES
        self._plain = all(map(is_quick, decoder.views))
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
        given: dict[str, Any] = {}
        for tensor, text, size in zip(request.inputs, data, sizes, strict=True):
            spec = self._check(tensor, given)
            if (size is None) == (text == _ABSENT):
                raise InputError(
                    f"input '{tensor.name}': expected either 'data' or a binary_data_size",
                    code="missing_field",
                )
            if size is None:
                values = tensors.from_json(tensor, text)
            else:
                values, rest = tensors.from_binary(tensor, rest[:size]), rest[size:]
            given[spec.name] = spec.from_tensor(values)
        with np.errstate(invalid="ignore"):  # Widening a signalling NaN warns.
            return request, self._decoder.apply(given)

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
        place, rows = f"input '{spec.name}'", tensor.shape[0]
        if spec.name in seen:
            raise InputError(f"{place} is given twice", code="duplicate_view")
        try:
            spec.check_tensor(tensor.datatype, tensor.shape)
        except InputError as error:
            raise InputError(error.after(place), code=error.code) from None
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

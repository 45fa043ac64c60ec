"""From an inference request, in JSON or with binary tensors, to a checked batch."""

import re
from typing import Any

import msgspec
import numpy as np

from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.apply.records import Instances
from viewfuse.errors import InputError, ViewfuseError
from viewfuse.schema.views.base import ViewSpec
from viewfuse_service import errors, json_text
from viewfuse_service.errors import RequestError
from viewfuse_service.inference.budget import SMALL_BODY
from viewfuse_service.v2 import tensors
from viewfuse_service.v2.messages import ABSENT, ParsedInput, Request

HEADER = "Inference-Header-Content-Length"

_SPARE_VALUES = 1 << 21
_REQUEST = msgspec.json.Decoder(Request)
_FIRST_SIZE = re.compile(rb'"shape"\s*:\s*\[\s*(\d{1,9})')


def describe_input(spec: ViewSpec) -> dict[str, Any]:
    datatype, shape = spec.describe_tensor()
    return {"name": spec.name, "datatype": datatype, "shape": [-1, *shape]}


class TensorReader:
    def __init__(self, decoder: Decoder, max_rows: int) -> None:
        self._decoder, self._max_rows = decoder, max_rows
        self._views = {spec.name: spec for spec in decoder.views}
        self._max_values = max_rows * sum(spec.width for spec in decoder.views) + _SPARE_VALUES

    def estimate_rows(self, body: bytes) -> int:
        """Those of the first tensor, found without parsing the body."""
        found = _FIRST_SIZE.search(body)
        return min(int(found[1]), self._max_rows) if found else self._max_rows

    def read(self, body: bytes, header_length: bytes | None) -> tuple[Request, Instances]:
        split = _json_length(body, header_length)
        try:
            return self._read(self._parse(body[:split]), memoryview(body)[split:])
        except (ViewfuseError, RecursionError):
            json_text.commas_by_depth(body[:split])  # Deep nesting is the cause, if there is any.
            raise

    def _read(self, request: Request, rest: memoryview) -> tuple[Request, Instances]:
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
        for tensor, size in zip(request.inputs, sizes, strict=True):
            spec = self._check(tensor, given)
            if (size is None) == (tensor.data == ABSENT):
                raise InputError(
                    f"input '{tensor.name}': expected either 'data' or a binary_data_size",
                    code="missing_field",
                )
            if size is None:
                values = tensors.from_json(tensor)
            else:
                values, rest = tensors.from_binary(tensor, rest[:size]), rest[size:]
            given[spec.name] = spec.from_tensor(values)
        request.inputs = []  # Their data would keep the whole body.
        with np.errstate(invalid="ignore", over="ignore"):  # Widening a signalling NaN warns.
            return request, Instances(self._decoder.apply(given))

    def _parse(self, text: bytes) -> Request:
        if len(text) > SMALL_BODY:
            commas = json_text.commas_by_depth(text)
            if commas[:4].sum() > SMALL_BODY or commas.sum() > self._max_values:
                raise RequestError(
                    f"the body holds too many values for the limit of {self._max_rows:,} rows",
                    code="too_large",
                )
        request = json_text.split(text, _REQUEST, '{"inputs": [{…}, …]}', nan=b"null")
        if place := request.lacking():
            raise InputError(f"request.{place}: Field required", code="missing_field")
        return request

    def _check(self, tensor: ParsedInput, seen: dict[str, Any]) -> ViewSpec:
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

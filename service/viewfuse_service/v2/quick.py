"""The quick way to read a small, faultless JSON body of floats. It gives None for any other."""

import struct
from collections.abc import Sequence
from itertools import chain
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from viewfuse.batch import Array, Batch
from viewfuse.schema.columns.number import LARGEST
from viewfuse.schema.views.base import ViewSpec

_Number = Annotated[float, msgspec.Meta(ge=-LARGEST, le=LARGEST)]


class _Strict(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """These mirror `schemas`. A field that they lack sends the body to the full reader."""


class _InputHints(_Strict):
    content_type: str | None = None
    """MLServer's clients send it."""


class _FloatTensor(_Strict):
    name: str
    shape: tuple[int, int]
    datatype: Literal["FP16", "FP32", "FP64"]
    data: list[_Number | list[_Number]]
    parameters: _InputHints | None = None


class _OutputHints(_InputHints):
    binary_data: bool | None = None


class _NamedOutput(_Strict):
    name: str
    parameters: _OutputHints | None = None


class _RequestHints(_InputHints):
    binary_data_output: bool = False


class QuickRequest(_Strict):
    inputs: list[_FloatTensor]
    id: str | None = None
    parameters: _RequestHints | None = None
    outputs: list[_NamedOutput] | None = None


_REQUEST = msgspec.json.Decoder(QuickRequest)


class QuickTensors:
    """For a model whose views are all numbers."""

    def __init__(self, views: Sequence[ViewSpec], max_rows: int) -> None:
        self._views = [(spec.name, spec.width) for spec in views]
        self._max_rows = max_rows

    def read(self, body: bytes) -> tuple[QuickRequest, Batch] | None:
        try:
            request = _REQUEST.decode(body)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None
        given = {tensor.name: tensor for tensor in request.inputs}
        if not given or len(given) < len(request.inputs):
            return None
        rows = request.inputs[0].shape[0]
        if not 0 < rows <= self._max_rows:
            return None
        inputs, present = [], bytearray()
        for name, width in self._views:
            tensor = given.pop(name, None)
            values = np.zeros((rows, width)) if tensor is None else _matrix(tensor, rows, width)
            if values is None:
                return None
            inputs.append(values)
            present.append(tensor is not None)
        if given:
            return None
        request.inputs = []
        return request, Batch(tuple(inputs), np.ndarray((rows, len(inputs)), bool, present * rows))


def _matrix(tensor: _FloatTensor, rows: int, width: int) -> Array | None:
    data: list[Any] = tensor.data
    if tensor.shape != (rows, width):
        return None
    if len(data) == rows and all(type(row) is list and len(row) == width for row in data):
        data = list(chain.from_iterable(data))
    try:
        # Packing is several times quicker than numpy's reading of a list, and checks the length.
        return np.ndarray(tensor.shape, float, struct.pack(f"{rows * width}d", *data))
    except struct.error:
        return None

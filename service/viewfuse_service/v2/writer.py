"""From the graph's outputs to an inference response."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import orjson

from viewfuse.artifact.manifest import Manifest
from viewfuse.batch import Array
from viewfuse.errors import InputError
from viewfuse.predictions import LABELS
from viewfuse_service.errors import quoted, require_finite
from viewfuse_service.response import Response
from viewfuse_service.v2.quick import QuickRequest
from viewfuse_service.v2.schemas import InferRequest
from viewfuse_service.v2.tensors import DTYPES, LENGTH

_DATATYPES = {dtype: name for name, dtype in DTYPES.items()}
_NUMPY = orjson.OPT_SERIALIZE_NUMPY
_STEP = 1 << 15
"""Values encoded in one call, during which no other thread can run."""
_BINARY = (b"content-type", b"application/octet-stream")


class TensorWriter:
    """Outputs keep the graph's names and shapes, but labels are classes, not their positions."""

    def __init__(self, name: str, manifest: Manifest, sample: Mapping[str, Array]) -> None:
        self._head = {"model_name": name, "model_version": manifest.version}
        self._numbered = all(isinstance(c, int) and abs(c) < 2**63 for c in manifest.classes)
        truths = isinstance(manifest.classes[0], bool)
        texts = [str(label) for label in manifest.classes]
        self._classes = (
            np.array(manifest.classes, None if truths else "<i8")
            if self._numbered
            else np.array(texts, "O")
        )
        self._packed = np.array([LENGTH.pack(len(t)) + t for t in map(str.encode, texts)], "O")
        self._datatypes = {output: _DATATYPES[values.dtype] for output, values in sample.items()}
        self._datatypes |= dict.fromkeys(LABELS, _DATATYPES.get(self._classes.dtype, "BYTES"))
        self.all_in_json = dict.fromkeys(self._datatypes, False)
        self.described: list[dict[str, Any]] = [
            {"name": output, "datatype": self._datatypes[output], "shape": [-1, *values.shape[1:]]}
            for output, values in sample.items()
        ]
        self._class_texts = np.array([orjson.dumps(c) for c in self._classes.tolist()], "O")
        blank = orjson.Fragment(b"[%b]")
        self._one_row = orjson.dumps(
            [
                {**entry, "shape": [1, *entry["shape"][1:]], "data": blank}
                for entry in self.described
            ]
        )

    def choose(self, request: InferRequest | QuickRequest) -> dict[str, bool]:
        """The outputs that the request wants, each with whether it wants it in binary."""
        if request.outputs is None and request.parameters is None:
            return self.all_in_json
        default = bool(request.parameters and request.parameters.binary_data_output)
        wanted = {}
        for output in request.outputs or ():
            if output.name not in self._datatypes:
                raise InputError(
                    f"unknown output {quoted(output.name)}: expected any of "
                    + ", ".join(self._datatypes),
                    code="unknown_output",
                )
            binary = output.parameters.binary_data if output.parameters else None
            wanted[output.name] = default if binary is None else binary
        return wanted or dict.fromkeys(self._datatypes, default)

    def write(
        self, outputs: Mapping[str, Array], wanted: Mapping[str, bool], request_id: str | None
    ) -> Response:
        entries, blobs = [], []
        for name, binary in wanted.items():
            values = outputs[name]
            flat = values.ravel()
            entry: dict[str, Any] = {
                "name": name,
                "datatype": self._datatypes[name],
                "shape": values.shape,
            }
            if binary:
                blobs.append(self._binary(name, flat))
                entry["parameters"] = {"binary_data_size": len(blobs[-1])}
            else:
                data = self._classes.take(flat).tolist() if name in LABELS else flat
                entry["data"] = data if len(data) <= _STEP else _in_steps(data)
            entries.append(entry)
        head = self._head if request_id is None else self._head | {"id": request_id}
        header = orjson.dumps({**head, "outputs": entries}, option=_NUMPY)
        # In JSON a value that is not finite shows as null, which is quicker to look for.
        if blobs or len(wanted) < len(outputs) or b"null" in header:
            require_finite(outputs)
        if not blobs:
            return Response(200, header)
        length = (b"inference-header-content-length", b"%d" % len(header))
        return Response(200, b"".join([header, *blobs]), (_BINARY, length))

    def encode_rows(self, outputs: Mapping[str, Array], _: Array) -> list[bytes]:
        """For each row, the `outputs` of an answer in JSON to a request of that row alone."""
        columns: list[Iterable[bytes]] = []
        for name in self._datatypes:
            values = outputs[name].reshape(len(outputs[name]), -1)
            if name in LABELS:
                columns.append(map(b",".join, self._class_texts.take(values).tolist()))
            else:
                columns.append(orjson.dumps(values, option=_NUMPY)[2:-2].split(b"],["))
        return list(map(self._one_row.__mod__, zip(*columns, strict=True)))

    def join(self, row: bytes, request_id: str | None) -> Response | None:
        """The answer with one of `encode_rows`, or None if a value may not be finite."""
        if b"null" in row:
            return None
        head = self._head if request_id is None else self._head | {"id": request_id}
        return Response(200, b'%b,"outputs":%b}' % (orjson.dumps(head)[:-1], row))

    def _binary(self, name: str, flat: Array) -> bytes:
        if name not in LABELS:
            return flat.tobytes()
        return self._classes[flat].tobytes() if self._numbered else b"".join(self._packed[flat])


def _in_steps(data: Array | list[Any]) -> orjson.Fragment:
    steps = (data[start : start + _STEP] for start in range(0, len(data), _STEP))
    return orjson.Fragment(b"[%b]" % b",".join(orjson.dumps(s, option=_NUMPY)[1:-1] for s in steps))

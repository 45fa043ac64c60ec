"""From the graph's outputs to an inference response."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson

from viewfuse.artifact.manifest import Manifest
from viewfuse.errors import InputError
from viewfuse.inputs.batch import Array
from viewfuse.predictions import LABELS
from viewfuse_service.errors import quoted, require_finite
from viewfuse_service.response import Response
from viewfuse_service.v2.schemas import InferRequest
from viewfuse_service.v2.tensors import DTYPES, LENGTH

_DATATYPES = {dtype: name for name, dtype in DTYPES.items()}
_BINARY = (b"content-type", b"application/octet-stream")


class TensorWriter:
    """Outputs keep the graph's names and shapes, but labels are classes, not their positions."""

    def __init__(self, name: str, manifest: Manifest, sample: Mapping[str, Array]) -> None:
        self._head = {"model_name": name, "model_version": manifest.version}
        self._numbered = all(isinstance(c, int) and abs(c) < 2**63 for c in manifest.classes)
        texts = [str(label) for label in manifest.classes]
        self._classes = (
            np.array(manifest.classes, "<i8") if self._numbered else np.array(texts, "O")
        )
        self._packed = np.array([LENGTH.pack(len(t)) + t for t in map(str.encode, texts)], "O")
        self._datatypes = {output: _DATATYPES[values.dtype] for output, values in sample.items()}
        self._datatypes |= dict.fromkeys(LABELS, "INT64" if self._numbered else "BYTES")
        self.described = [
            {"name": output, "datatype": self._datatypes[output], "shape": [-1, *values.shape[1:]]}
            for output, values in sample.items()
        ]

    def choose(self, request: InferRequest) -> dict[str, bool]:
        """The outputs that the request wants, each with whether it wants it in binary."""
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
        require_finite(outputs)
        entries, blobs = [], []
        for name, binary in wanted.items():
            flat = outputs[name].ravel()
            entry: dict[str, Any] = {"name": name, "datatype": self._datatypes[name]}
            entry["shape"] = outputs[name].shape
            if binary:
                blobs.append(self._binary(name, flat))
                entry["parameters"] = {"binary_data_size": len(blobs[-1])}
            else:
                values = self._classes[flat].tolist() if name in LABELS else flat
                text = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)
                entry["data"] = orjson.Fragment(text)
            entries.append(entry)
        head = self._head if request_id is None else self._head | {"id": request_id}
        header = orjson.dumps({**head, "outputs": entries})
        if not blobs:
            return Response(200, header)
        length = (b"inference-header-content-length", b"%d" % len(header))
        return Response(200, b"".join([header, *blobs]), (_BINARY, length))

    def _binary(self, name: str, flat: Array) -> bytes:
        if name not in LABELS:
            return flat.tobytes()
        return self._classes[flat].tobytes() if self._numbered else b"".join(self._packed[flat])

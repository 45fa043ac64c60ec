"""From the graph's outputs to an inference response."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from msgspec.json import encode

from viewfuse.artifact.manifest import Manifest
from viewfuse.batch import Array
from viewfuse.errors import InputError
from viewfuse.predictions import LABELS
from viewfuse_service.errors import quoted, require_finite
from viewfuse_service.inference.batcher import RunPart
from viewfuse_service.response import JSON, Headers, Response
from viewfuse_service.v2.messages import Request
from viewfuse_service.v2.tensors import DTYPES, LENGTH

_DATATYPES = {dtype: name for name, dtype in DTYPES.items()}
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
        self._all_in_json = dict.fromkeys(self._datatypes, False)
        self.described: list[dict[str, Any]] = [
            {"name": output, "datatype": self._datatypes[output], "shape": [-1, *values.shape[1:]]}
            for output, values in sample.items()
        ]
        self._class_texts = np.array([encode(c) for c in self._classes.tolist()], "O")
        self._step = max(1, _STEP // sum(values.size for values in sample.values()))
        self._starts = {
            own["name"]: encode(own)[:-1].replace(b"[-1", b"[%d") for own in self.described
        }

    def choose(self, request: Request) -> dict[str, bool]:
        """The outputs that the request wants, each with whether it wants it in binary."""
        if request.outputs is None and request.parameters is None:
            return self._all_in_json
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
        self, part: RunPart, wanted: Mapping[str, bool], request_id: str | None, headers: Headers
    ) -> Response:
        rows, entries, blobs = len(part), [], []
        outputs = part.arrays()[0] if wanted is not self._all_in_json else {}
        in_json = [] if all(wanted.values()) else part.encoded(self._encode, self._step)
        texts = dict(zip(self._starts, map(b",".join, zip(*in_json, strict=True)), strict=False))
        for name, binary in wanted.items():
            if binary:
                blobs.append(self._binary(name, outputs[name].ravel()))
                rest = b',"parameters":{"binary_data_size":%d}}' % len(blobs[-1])
            else:
                rest = b',"data":[%b]}' % texts[name]
            entries.append(self._starts[name] % rows + rest)
        head = encode(self._head if request_id is None else self._head | {"id": request_id})
        header = b'%b,"outputs":[%b]}' % (head[:-1], b",".join(entries))
        # In JSON a value that is not finite shows as null, which is quicker to look for.
        if outputs or b"null" in header:
            require_finite(outputs or part.arrays()[0])
        if not blobs:
            return Response(200, header, JSON + headers)
        length = (b"inference-header-content-length", b"%d" % len(header))
        return Response(200, b"".join([header, *blobs]), (_BINARY, length, *headers))

    def _encode(self, outputs: Mapping[str, Array], present: Array) -> list[tuple[bytes, ...]]:
        """For each row, the elements of each output as JSON."""
        columns: list[Iterable[bytes]] = []
        for name in self._starts:
            values = outputs[name].reshape(len(present), -1)
            if name in LABELS:
                columns.append(map(b",".join, self._class_texts.take(values).tolist()))
            else:
                columns.append(encode(values.tolist())[2:-2].split(b"],["))
        return list(zip(*columns, strict=True))

    def _binary(self, name: str, flat: Array) -> bytes:
        if name not in LABELS:
            return flat.tobytes()
        return self._classes[flat].tobytes() if self._numbered else b"".join(self._packed[flat])

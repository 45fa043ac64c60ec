"""From the graph's outputs to the JSON of an answer, as `Predictions.to_records` would give it."""

from collections.abc import Mapping

import msgspec
import numpy as np

from viewfuse.artifact.manifest import Manifest
from viewfuse.inputs.batch import Array
from viewfuse.predictions import LABELS, RecordMaker
from viewfuse_service.errors import require_finite
from viewfuse_service.response import Response

_STEP = 128
"""Rows encoded in one call, during which no other thread can run."""


class RecordWriter:
    def __init__(self, name: str, manifest: Manifest) -> None:
        self._classes = np.array(manifest.classes, dtype=object)
        self._maker = RecordMaker(manifest.classes, [view.name for view in manifest.views])
        head = {"model": name, "version": manifest.version, "classes": manifest.classes}
        self._head = msgspec.json.encode(head)[:-1] + b',"predictions":['

    def write(self, outputs: Mapping[str, Array], present: Array) -> Response:
        if len(present) <= _STEP:
            rows = self._encode(outputs, present)
        else:
            steps = [slice(start, start + _STEP) for start in range(0, len(present), _STEP)]
            rows = b",".join(
                self._encode({name: all_[step] for name, all_ in outputs.items()}, present[step])
                for step in steps
            )
        if b"null" in rows:
            require_finite(outputs)
        return Response(200, b"%b%b]}" % (self._head, rows))

    def _encode(self, outputs: Mapping[str, Array], present: Array) -> bytes:
        arrays = dict(outputs)
        for name in LABELS:
            arrays[name] = self._classes.take(outputs[name])
        return msgspec.json.encode(self._maker.records(arrays, present))[1:-1]

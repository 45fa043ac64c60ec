"""From the graph's outputs to the JSON of an answer, as `Predictions.to_records` would give it."""

from collections.abc import Mapping

import numpy as np
from msgspec.json import encode

from viewfuse.artifact.manifest import Manifest
from viewfuse.batch import Array
from viewfuse.data.apply.records import Instances
from viewfuse.predictions import FIELDS, LABELS, VIEW_FIELDS, RecordMaker
from viewfuse_service.errors import described, require_finite
from viewfuse_service.inference.batcher import RunPart
from viewfuse_service.response import Response

_STEP_VALUES = 20_000
"""About the numbers encoded in one call, during which no other thread can run."""


class RecordWriter:
    def __init__(self, name: str, manifest: Manifest) -> None:
        self._classes = np.array(manifest.classes, dtype=object)
        self._maker = RecordMaker(manifest.classes, [view.name for view in manifest.views])
        values = 2 * len(manifest.classes) + len(VIEW_FIELDS) * len(manifest.views) + len(FIELDS)
        self._step = max(1, _STEP_VALUES // values)
        head = {"model": name, "version": manifest.version, "classes": manifest.classes}
        self._head = encode(head)[:-1] + b',"predictions":['

    def write(self, part: RunPart | None, given: Instances) -> Response:
        """`part` is None if no instance was good."""
        rows = part.encoded(self._encode, self._step) if part else []
        for row, own in enumerate(given.ids or ()):
            if own is not None:
                rows[row] = b'{"id":%b,%b' % (encode(own), rows[row][1:])
        for row, names in enumerate(given.filled or ()):
            if names:
                rows[row] = b'%b,"filled":%b}' % (rows[row][:-1], encode(names))
        for place, error in given.errors.items():
            rows.insert(place, encode(described(error)))
        text = b",".join(rows)
        if part and b"null" in text:  # That is how JSON shows a value that is not finite.
            require_finite(part.arrays()[0])
        warnings = b',"warnings":%b' % encode(given.warnings) if given.warnings else b""
        return Response(200, b"%b%b]%b}" % (self._head, text, warnings))

    def _encode(self, outputs: Mapping[str, Array], present: Array) -> list[bytes]:
        arrays = {**outputs, **{name: self._classes.take(outputs[name]) for name in LABELS}}
        return list(map(encode, self._maker.records(arrays, present)))

"""From the graph's outputs to the JSON of an answer, as `Predictions.to_records` would give it."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import numpy as np

from viewfuse.artifact.manifest import Manifest
from viewfuse.batch import Array
from viewfuse.data.apply.records import Instances
from viewfuse.errors import InputError
from viewfuse.predictions import FIELDS, LABELS, VIEW_FIELDS, RecordMaker
from viewfuse_service.errors import require_finite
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
        self._head = msgspec.json.encode(head)[:-1] + b',"predictions":['

    def write(
        self, outputs: Mapping[str, Array], present: Array, given: Instances | None = None
    ) -> Response:
        """`given` adds what the reader found. With no good row in it, `outputs` may be empty."""
        if given is None and len(present) <= self._step:
            rows = msgspec.json.encode(self._records(outputs, present))[1:-1]
        else:
            rows = b",".join(
                msgspec.json.encode(s)[1:-1] for s in self._steps(outputs, present, given)
            )
        if b"null" in rows:
            require_finite(outputs)
        if given is None or not given.warnings:
            return Response(200, b"%b%b]}" % (self._head, rows))
        warnings = msgspec.json.encode(given.warnings)
        return Response(200, b'%b%b],"warnings":%b}' % (self._head, rows, warnings))

    def encode_rows(self, outputs: Mapping[str, Array], present: Array) -> list[bytes]:
        return list(map(msgspec.json.encode, self._records(outputs, present)))

    def join(self, rows: list[bytes]) -> Response | None:
        """The answer of some of `encode_rows`, or None if a value may not be finite."""
        text = b",".join(rows)
        return None if b"null" in text else Response(200, b"%b%b]}" % (self._head, text))

    def _steps(
        self, outputs: Mapping[str, Array], present: Array, given: Instances | None
    ) -> Iterator[list[Any]]:
        """The records a step at a time, with each bad row's error in its place."""
        ids, filled = (given.ids, given.filled) if given else (None, None)
        faults = deque(given.errors.items() if given else ())
        written = 0
        for start in range(0, len(present), self._step):
            step = slice(start, start + self._step)
            some = (
                outputs if len(present) <= self._step else {n: v[step] for n, v in outputs.items()}
            )
            records = self._records(some, present[step], ids and ids[step], filled and filled[step])
            while faults and faults[0][0] - written <= len(records):
                place, error = faults.popleft()
                records.insert(place - written, _failure(error))
            written += len(records)
            yield records
        if faults:
            yield [_failure(error) for _, error in faults]

    def _records(self, outputs: Mapping[str, Array], present: Array, *more: Any) -> list[Any]:
        arrays = dict(outputs)
        for name in LABELS:
            arrays[name] = self._classes.take(outputs[name])
        return self._maker.records(arrays, present, *more)


def _failure(error: InputError) -> dict[str, str]:
    return {"error": str(error), "code": error.code}

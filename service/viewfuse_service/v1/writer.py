"""From the graph's outputs to the JSON of an answer, as `Predictions.to_records` would give it."""

from collections.abc import Mapping
from itertools import compress
from operator import itemgetter
from typing import Any

import msgspec

from viewfuse.artifact.manifest import Label, Manifest
from viewfuse.inputs.batch import Array
from viewfuse.predictions import OUTPUTS, VARIANCE_PARTS
from viewfuse_service.errors import require_finite
from viewfuse_service.response import Response

_STEP = 128
"""Rows encoded in one call, during which no other thread can run."""


class _View(msgspec.Struct, gc=False):
    label: Label
    ood: bool
    ood_score: float


class _Record(msgspec.Struct, gc=False, omit_defaults=True):
    label: Label
    probabilities: list[float]
    variance: list[float]
    uncertainty: float
    view_weights: dict[str, float]
    ood: bool
    ood_score: float
    conflict: bool
    conflict_score: float
    prediction_set: list[Label]
    views: dict[str, _View]
    variance_parts: dict[str, float] | None = None


class RecordWriter:
    def __init__(self, name: str, manifest: Manifest) -> None:
        self._classes = manifest.classes
        self._views = [view.name for view in manifest.views]
        self._pick = itemgetter(*OUTPUTS)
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
        columns = [values.tolist() for values in self._pick(outputs)]
        records = list(map(self._record, present.tolist(), *columns))
        if "variance_parts" in outputs:
            for record, parts in zip(records, outputs["variance_parts"].tolist(), strict=True):
                record.variance_parts = dict(zip(VARIANCE_PARTS, parts, strict=True))
        return msgspec.json.encode(records)[1:-1]

    def _record(self, present: list[bool], *row: Any) -> _Record:
        label, mean, variance, uncertainty, weights, ood, ood_score = row[:7]
        conflict, conflict_score, kept, view_labels, view_flags, view_scores = row[7:]
        classes, views = self._classes, self._views
        answers = map(_View, map(classes.__getitem__, view_labels), view_flags, view_scores)
        return _Record(
            classes[label],
            mean,
            variance,
            uncertainty,
            dict(zip(views, weights, strict=True)),
            ood,
            ood_score,
            conflict,
            conflict_score,
            list(compress(classes, kept)),
            dict(compress(zip(views, answers, strict=True), present)),
        )

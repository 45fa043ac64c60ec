"""Answered rows on their way to the store, and the values that its columns get for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from viewfuse.artifact.manifest import Manifest
from viewfuse.batch import Array, Batch
from viewfuse.predictions import LABELS, RecordMaker
from viewfuse.schema.views.base import ViewSpec
from viewfuse_service.store import ranking
from viewfuse_service.store.schema import key_of

_ROW_OVERHEAD = 300
"""About the bytes that a row's short columns and its entries in the indexes take."""


@dataclass(frozen=True)
class Captured:
    """The rows that were kept from some answers of one version."""

    model: str
    manifest: Manifest
    times: Array
    """When each was answered. No two of a process's rows have the same."""
    share: float
    batch: Batch
    outputs: Mapping[str, Array]
    flagged: Array
    draws: Array
    """Each row's random number. Those under `share` are the random draw."""
    ids: Sequence[Any]
    filled: Sequence[Sequence[str]]
    originals: Sequence[Mapping[str, Any]]
    """Each row's texts, files and unknown categories as they came, by view."""

    @property
    def nbytes(self) -> int:
        arrays = self.batch.nbytes + sum(values.nbytes for values in self.outputs.values())
        originals = sum(original_size(v) for row in self.originals for v in row.values())
        return arrays + originals + ids_size(self.ids)

    @cached_property
    def columns(self) -> list[dict[str, Any]]:
        """One dict for each row, by the names of the table's columns."""
        manifest, batch = self.manifest, self.batch
        classes = np.array(manifest.classes, dtype=object)
        arrays = {**self.outputs, **{name: classes.take(self.outputs[name]) for name in LABELS}}
        maker = RecordMaker(manifest.classes, [spec.name for spec in manifest.views])
        records = maker.records(arrays, batch.present, self.ids, self.filled)
        useful = ranking.usefulness(self.outputs)
        numbers = zip(
            self.flagged.tolist(),
            self.draws.tolist(),
            useful.tolist(),
            ranking.priority(useful, self.times, np.random.default_rng()).tolist(),
            ranking.sketch(manifest.views, batch),
            batch.present.tolist(),
            strict=True,
        )
        found = []
        for row, (flagged, draw, usefulness, priority, sketch, present) in enumerate(numbers):
            views = {
                spec.name: self._view(spec, values[row], row)
                for spec, values, has in zip(manifest.views, batch.inputs, present, strict=True)
                if has
            }
            instance = msgspec.msgpack.encode(views)
            prediction = msgspec.json.encode(records[row])
            found.append(
                {
                    "model": self.model,
                    "id": key_of(self.ids[row]),
                    "version": manifest.version,
                    "captured_at": float(self.times[row]),
                    "size": len(instance) + len(prediction) + sketch.nbytes + _ROW_OVERHEAD,
                    "flagged": flagged,
                    "chance": 1.0 if flagged else self.share,
                    "draw": draw if draw < self.share else None,
                    "usefulness": usefulness,
                    "priority": priority,
                    "sketch": sketch.astype("<f4", copy=False).tobytes(),
                    "prediction": prediction.decode(),
                    "instance": instance,
                }
            )
        return found

    def _view(self, spec: ViewSpec, values: Array, row: int) -> Any:
        """One view as `:predict` takes it, but with plain numbers as bytes, which is quicker."""
        if spec.is_plain and not np.isnan(values).any():
            return values.astype("<f8", copy=False).tobytes()
        return spec.show(values, self.originals[row].get(spec.name))


@dataclass
class Passed:
    """What the store must know of all answered rows of one version, kept or not."""

    description: str
    rows: int = 0
    """The unflagged ones that were not kept."""
    ids: dict[str, float] = field(default_factory=dict)
    """The ids that clients chose, each with when it was last answered."""


def describe(manifest: Manifest) -> str:
    """What `export` needs to know of a version."""
    view = {"name", "kind", "width", "features", "columns", "image_shape", "channels", "rate"}
    return manifest.model_dump_json(include={"classes": True, "views": {"__all__": view}})


def read_instance(packed: bytes) -> dict[str, Any]:
    """A stored row as an instance that `:predict` answers as it did."""
    return {
        name: np.frombuffer(view, "<f8").tolist() if isinstance(view, bytes) else view
        for name, view in msgspec.msgpack.decode(packed).items()
    }


def original_size(value: Any) -> int:
    """The length of a text, of several, or of a file."""
    if isinstance(value, tuple):
        return sum(map(len, value))
    return len(value["b64"] if isinstance(value, Mapping) else value)


def ids_size(ids: Sequence[Any]) -> int:
    """Only the limit on a body bounds the length of an id."""
    return sum(len(own) for own in ids if isinstance(own, str))

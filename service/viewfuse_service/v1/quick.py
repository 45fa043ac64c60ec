"""The quick ways to read a faultless body of numbers. They give None for any other body."""

import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from types import GenericAlias
from typing import Any

import msgspec
import numpy as np
import simdjson
from msgspec.structs import astuple

from viewfuse.batch import Batch
from viewfuse.data.apply.records import Instances
from viewfuse.schema.columns.number import LARGEST
from viewfuse.schema.names import ColumnIndex
from viewfuse.schema.numerals import marked_numbers
from viewfuse.schema.views.base import ViewSpec

MOST_COLUMNS = 2048
"""msgspec searches a struct's fields one by one for a key that comes out of order."""

_FLOAT, _BOOL = np.dtype(float), np.dtype(bool)
_TOP_BYTES = slice(7 if sys.byteorder == "little" else 0, None, 8)
_MODERATE = bytes(top for top in range(256) if top & 0x7F < 0x47)
"""The top bytes of the float64s under 2¹¹³ in size, all of which float32 can hold."""
_FAULTS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def is_quick(spec: ViewSpec) -> bool:
    """Whether its numbers stand for themselves. With --missing, -999 may be an empty cell."""
    return spec.is_plain and not marked_numbers(spec.missing)


class _Parameters(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    partial: bool = False


class QuickLists:
    """Instances of the first form, for a model whose views are all numbers.

    simdjson hands a list over as an array of floats, in half the time of making an object of each.
    """

    def __init__(self, views: Sequence[ViewSpec], max_rows: int) -> None:
        self._max_rows = max_rows
        self._blanks = [(spec.name, bytes(8 * spec.width)) for spec in views]
        self._spans = _spans(views)

    def read(self, body: bytes) -> Batch | None:
        try:
            return self._read(body)
        except (ValueError, TypeError, KeyError, AttributeError, RuntimeError):
            # simdjson has no schema, so a value of another type fails in the way that it is used.
            return None

    def _read(self, body: bytes) -> Batch | None:
        if body.find(b"[") == body.rfind(b"["):  # Rows by name. Counting would take far longer.
            return None
        document: Any = simdjson.Parser().parse(body)
        instances = document["instances"]
        rows = len(instances)
        if len(document) != 1 or not 0 < rows <= self._max_rows:
            return None
        parts, present = [], bytearray()
        for instance in instances:
            lists = nulls = 0
            for name, blank in self._blanks:
                values = instance.get(name, blank)
                if values is None or values is blank:
                    nulls += values is None
                    parts.append(blank)
                    present.append(False)
                    continue
                parts.append(numbers := values.as_buffer(of_type="d"))
                present.append(True)
                lists += 1
                if numbers.size != len(blank):
                    return None
            if not lists or lists + nulls != len(instance):
                return None
        # `as_buffer` flattens lists within lists, which show as brackets too many.
        if body.count(b"[") != 1 + present.count(True):
            return None
        return _batch(parts, present, rows, self._spans)


class QuickNames:
    """Instances that name their cells, through structs with a field for each column."""

    def __init__(self, views: Sequence[ViewSpec], columns: ColumnIndex, max_rows: int) -> None:
        self._max_rows = max_rows
        self._packers = [
            (spec.width, struct.Struct(f"{spec.width}d").pack, bytes(8 * spec.width))
            for spec in views
        ]
        self._spans = _spans(views)
        self._pack_row = struct.Struct(f"{self._spans[-1].stop}d").pack
        self._forms: list[tuple[Any, Callable[[Any], Sequence[Any]]]] = []
        if sum(spec.width for spec in views) <= MOST_COLUMNS:
            for form in (_flat_form, _bare_form, _nested_form):
                # msgspec refuses names that repeat, or have a quote in them.
                with suppress(ValueError):
                    self._forms += form(views, columns)

    def read(self, body: bytes) -> Instances | None:
        for decoder, by_view in (forms := self._forms):
            try:
                instances = decoder.decode(body).instances
            except _FAULTS:
                continue
            if decoder is not forms[0][0]:  # The next body is likely to have this form too.
                self._forms = sorted(forms, key=lambda form: form[0] is not decoder)
            if not 0 < len(instances) <= self._max_rows:
                return None
            packed = self._pack_rows(instances) or self._pack_views(map(by_view, instances))
            batch = packed and _batch(*packed, len(instances), self._spans)
            if not batch:
                return None
            ids = [instance.id for instance in instances]
            return Instances(batch, None if ids.count(None) == len(ids) else ids)
        return None

    def _pack_rows(self, instances: list[Any]) -> tuple[list[bytes], bytearray] | None:
        """Flat rows that have every cell, in half the time of packing each view."""
        width = self._spans[-1].stop
        try:
            parts = [self._pack_row(*astuple(instance)[:width]) for instance in instances]
        except struct.error:
            return None
        return parts, bytearray([True]) * (len(parts) * len(self._spans))

    def _pack_views(self, instances: Iterator[Any]) -> tuple[list[bytes], bytearray] | None:
        parts, present = [], bytearray()
        for views in instances:
            for (width, pack, blank), cells in zip(self._packers, views, strict=False):
                given = cells is not None and (cells[0] is not None or cells.count(None) < width)
                try:
                    parts.append(pack(*cells) if given else blank)
                except struct.error:  # A cell is empty.
                    return None
                present.append(given)
            if not any(present[-len(self._packers) :]):
                return None
        return parts, present


def _batch(parts: list[Any], present: bytearray, rows: int, spans: list[slice]) -> Batch | None:
    """The packed views of one row after another, or None if float32 cannot hold a value."""
    packed = b"".join(parts)
    matrix = np.ndarray((rows, spans[-1].stop), _FLOAT, packed)
    # The top bytes nearly always settle it, in a fraction of the time of numpy's two calls.
    if packed[_TOP_BYTES].translate(None, _MODERATE) and np.abs(matrix).max() > LARGEST:
        return None
    inputs = tuple([matrix[:, span] for span in spans])
    return Batch(inputs, np.ndarray((rows, len(inputs)), _BOOL, present))


def _spans(views: Sequence[ViewSpec]) -> list[slice]:
    """Each view's place in a row of all the features."""
    ends = accumulate(spec.width for spec in views)
    return [slice(end - spec.width, end) for spec, end in zip(views, ends, strict=True)]


def _flat_form(views: Sequence[ViewSpec], columns: ColumnIndex, bare: bool = False) -> list[Any]:
    places = [(view, p) for view, spec in enumerate(views) for p in range(spec.width)]
    names = [("" if bare else f"{views[v].name}.") + _feature(views[v], p) for v, p in places]
    if [columns.places.get(name) for name in names] != places:
        return []
    spans = _spans(views)

    def by_view(instance: Any) -> list[Any]:
        return list(map(astuple(instance).__getitem__, spans))

    return [(_body([(name, float | None) for name in names], columns), by_view)]


def _bare_form(views: Sequence[ViewSpec], columns: ColumnIndex) -> list[Any]:
    return _flat_form(views, columns, bare=True)


def _nested_form(views: Sequence[ViewSpec], columns: ColumnIndex) -> list[Any]:
    fields = [
        (
            spec.name,
            _struct([(_feature(spec, p), float | None) for p in range(spec.width)]) | None,
        )
        for spec in views
    ]

    def by_view(instance: Any) -> list[Any]:
        return [cells and astuple(cells) for cells in astuple(instance)[: len(views)]]

    return [(_body(fields, columns), by_view)]


def _feature(spec: ViewSpec, position: int) -> str:
    return spec.features[position] if spec.features else str(position)


def _body(fields: list[tuple[str, Any]], columns: ColumnIndex) -> Any:
    """A decoder of bodies whose instances have these fields, an id, and the unused columns."""
    ids = [name for name, place in columns.places.items() if place == "id"]
    unused = [(name, msgspec.Raw) for name, place in columns.places.items() if place == "unused"]
    if len(unused) > MOST_COLUMNS or not ids:
        raise ValueError("no struct suits these columns")
    # The training table's own id column comes last, and is the one that its rows will have.
    instance = _struct([*fields, *unused], (ids[-1], str | int | None))
    rows = GenericAlias(list, instance)
    parts: list[Any] = [("instances", rows), ("parameters", _Parameters | None, None)]
    return msgspec.json.Decoder(msgspec.defstruct("Body", parts, forbid_unknown_fields=True))


def _struct(fields: list[tuple[str, Any]], id: tuple[str, Any] | None = None) -> Any:
    named = {f"field{number}": field for number, field in enumerate(fields)}
    named |= {"id": id} if id else {}
    return msgspec.defstruct(
        "Instance",
        [(attribute, kind, None) for attribute, (_, kind) in named.items()],
        rename={attribute: name for attribute, (name, _) in named.items()},
        forbid_unknown_fields=True,
        gc=False,
    )

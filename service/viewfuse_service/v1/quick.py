"""The quick ways to read a faultless body of numbers. They give None for any other body."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from types import GenericAlias
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec.structs import astuple

from viewfuse.artifact.manifest import ViewSpec
from viewfuse.inputs.batch import Batch
from viewfuse.inputs.cells import column_name
from viewfuse.inputs.columns import ColumnIndex
from viewfuse.inputs.numerals import marked_numbers
from viewfuse.inputs.records import Instances
from viewfuse.inputs.vectors import LARGEST

MOST_COLUMNS = 2048
"""msgspec searches a struct's fields one by one for a key that comes out of order."""

_Number = Annotated[float, msgspec.Meta(ge=-LARGEST, le=LARGEST)]
_FLOAT, _BOOL = np.dtype(float), np.dtype(bool)
_FAULTS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class _ListBody(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    instances: list[dict[str, list[_Number] | None]]


class _Parameters(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    partial: bool = False


_LIST_BODY = msgspec.json.Decoder(_ListBody)


class QuickLists:
    """Instances of the first form, for a model whose views are all numbers."""

    def __init__(self, views: Sequence[ViewSpec], max_rows: int) -> None:
        self._max_rows = max_rows
        # Packing is several times quicker than numpy's reading of a list, and checks the width.
        self._packers = [
            (spec.name, spec.width, struct.Struct(f"{spec.width}d").pack, bytes(8 * spec.width))
            for spec in views
        ]

    def read(self, body: bytes) -> Batch | None:
        try:
            instances = _LIST_BODY.decode(body).instances
        except _FAULTS:
            return None
        if len(instances) == 1:
            return self._one_row(instances[0])
        if not 0 < len(instances) <= self._max_rows:
            return None
        present = bytearray()
        columns: list[list[bytes]] = [[] for _ in self._packers]
        for instance in instances:
            seen = 0
            for column, (name, width, pack, blank) in zip(columns, self._packers, strict=True):
                values = instance.pop(name, None)
                present.append(values is not None)
                if values is None:
                    column.append(blank)
                elif len(values) == width:
                    column.append(pack(*values))
                    seen += 1
                else:
                    return None
            if instance or not seen:
                return None
        return _batch(columns, present, len(instances))

    def _one_row(self, instance: dict[str, list[float] | None]) -> Batch | None:
        """The commonest request, in half the time of the loop above."""
        inputs, present = [], bytearray()
        for name, width, pack, blank in self._packers:
            values = instance.pop(name, None)
            if values is not None and len(values) != width:
                return None
            inputs.append(np.ndarray((1, width), _FLOAT, pack(*values) if values else blank))
            present.append(values is not None)
        if instance or not any(present):
            return None
        return Batch(tuple(inputs), np.ndarray((1, len(present)), _BOOL, present))


class QuickNames:
    """Instances that name their cells, through structs with a field for each column."""

    def __init__(self, views: Sequence[ViewSpec], columns: ColumnIndex, max_rows: int) -> None:
        self._max_rows = max_rows
        self._packers = [
            (spec.width, struct.Struct(f"{spec.width}d").pack, bytes(8 * spec.width))
            for spec in views
        ]
        self._marked = [marked_numbers(spec.missing) for spec in views]
        self._forms: list[tuple[Any, Callable[[Any], Sequence[Any]]]] = []
        if sum(spec.width for spec in views) <= MOST_COLUMNS:
            for form in (_flat_form, _bare_form, _nested_form):
                # msgspec refuses names that repeat, or have a quote in them.
                with suppress(ValueError):
                    self._forms += form(views, columns)

    def read(self, body: bytes) -> Instances | None:
        for decoder, by_view in self._forms:
            try:
                instances = decoder.decode(body).instances
            except _FAULTS:
                continue
            if not 0 < len(instances) <= self._max_rows:
                return None
            batch = self._pack(map(by_view, instances), len(instances))
            if batch is None:
                return None
            ids = [instance.id for instance in instances]
            return Instances(batch, None if ids.count(None) == len(ids) else ids)
        return None

    def _pack(self, instances: Iterator[Sequence[Any]], rows: int) -> Batch | None:
        present = bytearray()
        columns: list[list[bytes]] = [[] for _ in self._packers]
        for views in instances:
            for column, (width, pack, blank), cells in zip(
                columns, self._packers, views, strict=False
            ):
                if cells is None or (cells[0] is None and cells.count(None) == width):
                    column.append(blank)
                    present.append(False)
                    continue
                try:
                    column.append(pack(*cells))
                except struct.error:  # A cell is empty.
                    return None
                present.append(True)
            if not any(present[-len(columns) :]):
                return None
        batch = _batch(columns, present, rows)
        for values, marked in zip(batch.inputs, self._marked, strict=True):
            if marked and np.isin(values, marked).any():
                return None
        return batch


def _batch(columns: list[list[bytes]], present: bytearray, rows: int) -> Batch:
    inputs = [np.frombuffer(b"".join(column)).reshape(rows, -1) for column in columns]
    return Batch(tuple(inputs), np.frombuffer(present, bool).reshape(rows, -1))


def _flat_form(views: Sequence[ViewSpec], columns: ColumnIndex, bare: bool = False) -> list[Any]:
    places = [(view, p) for view, spec in enumerate(views) for p in range(spec.width)]
    names = [_feature(views[v], p) if bare else column_name(views[v], p) for v, p in places]
    if [columns.places.get(name) for name in names] != places:
        return []
    ends = list(accumulate(spec.width for spec in views))
    spans = [slice(end - spec.width, end) for spec, end in zip(views, ends, strict=True)]

    def by_view(instance: Any) -> list[Any]:
        return list(map(astuple(instance).__getitem__, spans))

    return [(_body([(name, _Number | None) for name in names], columns), by_view)]


def _bare_form(views: Sequence[ViewSpec], columns: ColumnIndex) -> list[Any]:
    return _flat_form(views, columns, bare=True)


def _nested_form(views: Sequence[ViewSpec], columns: ColumnIndex) -> list[Any]:
    fields = [
        (
            spec.name,
            _struct([(_feature(spec, p), _Number | None) for p in range(spec.width)]) | None,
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

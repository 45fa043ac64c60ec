"""From the JSON body of a request to a checked batch."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from viewfuse.batch import Batch
from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.apply.records import Instances, read_records
from viewfuse.errors import InputError
from viewfuse_service import errors, json_text
from viewfuse_service.v1.quick import QuickLists, QuickNames, is_quick
from viewfuse_service.v1.schemas import Vector

_KEYS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ROWS = msgspec.json.Decoder(list[msgspec.Raw])
_VECTOR: TypeAdapter[list[float | None]] = TypeAdapter(Vector)
_EXPECTED = '{"instances": [{"<view>": …}, …]}'
_NAN = b"{\t\r}"
"""Stands for NaN while the body is split. No JSON string can hold these bytes."""
_QUICK_BYTES = 1 << 20
"""The most that is parsed in one call, during which no other thread can run."""
_SPARE_VALUES = 1 << 16
_SPARE_PIXELS = 1 << 21
_MOST_WARNINGS = 20


class InstanceReader:
    def __init__(self, decoder: Decoder, max_rows: int) -> None:
        self._views, self._max_rows = decoder.views, max_rows
        self._vectors = {spec.name: spec.is_plain for spec in decoder.views if spec.has_columns}
        self.plain = all(map(is_quick, decoder.views))
        self._decoder, columns = decoder, decoder.index
        self._lists = QuickLists(decoder.views, max_rows) if self.plain else None
        self._names = QuickNames(decoder.views, columns, max_rows) if self.plain else None
        self._roles = sum(isinstance(place, str) for place in columns.places.values())

    def read_plain(self, body: bytes) -> Batch | None:
        """The quickest way, for a small and faultless body of lists. None means: use `read`."""
        return self._lists.read(body) if self._lists else None

    def read_named(self, body: bytes) -> Instances | None:
        """As `read_plain`, for rows that name their cells."""
        return self._names.read(body) if self._names else None

    def read(self, body: bytes) -> Instances:
        """Any body, or the error that says what is wrong with it. It suits a thread."""
        small = len(body) <= _QUICK_BYTES
        if small and (found := self._read_quickly(body)):
            return found
        self._check_size(body)
        keys = json_text.split(body, _KEYS, _EXPECTED, nan=_NAN)
        if "instances" not in keys:
            raise InputError(f"expected {_EXPECTED}, got no 'instances'", code="wrong_type")
        rows = json_text.split(bytes(keys.pop("instances")), _ROWS, _EXPECTED, nan=_NAN)
        if not rows:
            raise errors.no_rows()
        if len(rows) > self._max_rows:
            raise errors.too_many_rows(self._max_rows)
        partial, warnings = _read_parameters(keys)
        found = self._read_in_pieces(rows) if keys or not small else None
        found = found or read_records(self._decoder, map(self._parse, rows), partial=partial)
        found.warnings = [*warnings, *found.warnings]
        return found

    def _read_quickly(self, body: bytes) -> Instances | None:
        if (batch := self.read_plain(body)) is not None:
            return Instances(batch)
        return self.read_named(body)

    def _read_in_pieces(self, rows: list[msgspec.Raw]) -> Instances | None:
        longest = max(map(len, rows))
        if not self.plain or longest > _QUICK_BYTES:
            return None
        step, pieces = _QUICK_BYTES // longest, []
        for start in range(0, len(rows), step):
            piece = self._read_quickly(
                b'{"instances":[%b]}' % b",".join(rows[start : start + step])
            )
            if piece is None:
                return None
            pieces.append(piece)
        ids = [own for piece in pieces for own in piece.ids or [None] * len(piece.batch)]
        named = any(piece.ids for piece in pieces)
        return Instances(Batch.join([piece.batch for piece in pieces]), ids if named else None)

    def _parse(self, row: msgspec.Raw) -> Any:
        """One instance, or the error that stands for it."""
        instance = _from_json(row)
        for name in self._vectors if isinstance(instance, dict) else ():
            if isinstance(values := instance.get(name), list):
                # In a list an empty cell is null. NaN is no JSON, and more likely a fault.
                try:
                    if self._vectors[name]:
                        instance[name] = np.array(_VECTOR.validate_python(values), dtype=float)
                    else:
                        _VECTOR.validate_python([c if type(c) is float else None for c in values])
                except ValidationError as error:
                    # The decoder has the right words for an integer too large for a float.
                    if type(error.errors()[0]["input"]) is not int:
                        return errors.from_pydantic(error, "").at(
                            view=name, feature=error.errors()[0]["loc"][0]
                        )
        return instance

    def _check_size(self, body: bytes) -> None:
        """Refuse early what could only be wrong. The margins leave near misses their own errors."""
        commas = json_text.commas_by_depth(body)
        rows = int(commas[2]) + 1
        if rows > self._max_rows + _SPARE_VALUES:
            raise errors.too_many_rows(self._max_rows)
        views = self._views
        expected = rows * (sum(spec.width for spec in views) + self._roles)
        spare = _SPARE_PIXELS if any(len(spec.shape) > 1 for spec in views) else _SPARE_VALUES
        columns = sum(spec.width if spec.has_columns else 1 for spec in views) + self._roles
        keys = commas[1] + commas[3] - rows * columns
        if commas.sum() > 2 * expected + spare or keys > _SPARE_VALUES:
            widths = ", ".join(f"{spec.name} {spec.width}" for spec in views)
            raise InputError(
                f"the body holds {commas.sum() + 1:,} values, far too many for {rows:,} "
                f"instances with the widths {widths}",
                code="wrong_width",
            )


def _from_json(text: msgspec.Raw) -> Any:
    try:
        return from_json(bytes(text).replace(_NAN, b"NaN"), cache_strings="keys")
    except ValueError as error:
        raise json_text.not_json(error) from None


def _read_parameters(keys: dict[str, msgspec.Raw]) -> tuple[bool, Sequence[str]]:
    """`partial`, and a warning for each other key of the body."""
    given = _from_json(keys["parameters"]) if "parameters" in keys else None
    parameters = given if isinstance(given, dict) else {}
    partial = parameters.pop("partial", None)
    if not isinstance(partial, bool | None):
        found = type(partial).__name__
        raise InputError(
            f"parameters.partial: expected true or false, got {found}", code="wrong_type"
        )
    unread = [key for key in keys if key != "parameters" or not isinstance(given, dict | None)]
    unread += [f"parameters.{key}" for key in parameters]
    warnings = [f"the key {errors.quoted(key)} has no effect" for key in unread[:_MOST_WARNINGS]]
    if len(unread) > _MOST_WARNINGS:
        warnings.append(f"{len(unread) - _MOST_WARNINGS:,} more keys have no effect")
    return bool(partial), warnings

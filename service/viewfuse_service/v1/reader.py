"""From the JSON body of a request to a checked batch."""

import math
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

import msgspec
from pydantic_core import from_json

from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.apply.records import Instances, read_records
from viewfuse.errors import InputError, ViewfuseError
from viewfuse_service import errors, json_text
from viewfuse_service.inference.budget import SMALL_BODY

_KEYS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ROWS = msgspec.json.Decoder(list[msgspec.Raw])
_EXPECTED = '{"instances": [{"<view>": …}, …]}'
_BETWEEN_OBJECTS = re.compile(rb"\}\s*,\s*\{")
_NAN = b"{\t\r\t\r\r\t}"
"""Stands for NaN while the body is split. No JSON string can hold these bytes."""
_SPARE_VALUES = 1 << 16
_SPARE_PIXELS = 1 << 21
_MOST_WARNINGS = 20


class InstanceReader:
    def __init__(self, decoder: Decoder, max_rows: int) -> None:
        self._views, self._max_rows = decoder.views, max_rows
        self._vectors = [spec.name for spec in decoder.views if spec.has_columns]
        self._decoder = decoder
        self._roles = sum(isinstance(place, str) for place in decoder.index.places.values())

    def estimate_rows(self, body: bytes) -> int:
        """Found without parsing the body. Only its instances are objects within a list."""
        return 1 + len(list(islice(_BETWEEN_OBJECTS.finditer(body), self._max_rows - 1)))

    def read(self, body: bytes) -> Instances:
        try:
            keys, rows = self._parse(body)
            if len(rows) > self._max_rows:
                raise errors.too_many_rows(self._max_rows)
            partial, trial, warnings = _read_parameters(keys) if keys else (False, False, ())
            instances = (_from_raw(r) if type(r) is msgspec.Raw else r for r in rows)
            if b"NaN" in body:
                instances = (self._nan_in_list(own) or own for own in instances)
            checked = b"true" not in body and b"false" not in body
            found = read_records(self._decoder, instances, partial=partial, checked=checked)
            if keys or found.errors or found.warnings:  # What was passed over may be deep.
                json_text.commas_by_depth(body)
        except ViewfuseError:
            json_text.commas_by_depth(body)  # Deep nesting is the cause to name, if there is any.
            raise
        found.warnings, found.trial = [*warnings, *found.warnings], trial
        return found

    def _parse(self, body: bytes) -> tuple[dict[str, Any], list[Any]]:
        """The body's other keys, and its instances, which stay text if the body is large."""
        keys: Any
        if len(body) <= SMALL_BODY:
            keys = _from_json(body)
        else:
            self._check_size(body)
            keys = json_text.split(body, _KEYS, _EXPECTED, nan=_NAN)
            if "instances" in keys:
                rows = json_text.split(bytes(keys["instances"]), _ROWS, _EXPECTED, nan=_NAN)
                keys["instances"] = rows
            if "parameters" in keys:
                keys["parameters"] = _from_raw(keys["parameters"])
        if not isinstance(keys, dict) or not isinstance(keys.get("instances"), list):
            raise InputError(f"expected {_EXPECTED}, got no list of 'instances'", code="wrong_type")
        if not keys["instances"]:
            raise errors.no_rows()
        return keys, keys.pop("instances")

    def _nan_in_list(self, instance: Any) -> InputError | None:
        """In a list an empty cell is null. NaN is no JSON, and more likely a fault."""
        for name in self._vectors if isinstance(instance, dict) else ():
            for position, cell in enumerate(own if type(own := instance.get(name)) is list else ()):
                if type(cell) is float and math.isnan(cell):
                    error = InputError("expected a finite number, got NaN", code="non_finite")
                    return error.at(view=name, feature=position)
        return None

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


def _from_json(text: bytes) -> Any:
    try:
        return from_json(text, cache_strings="keys")
    except ValueError as error:
        raise json_text.not_json(error) from None


def _from_raw(text: msgspec.Raw) -> Any:
    return _from_json(bytes(text).replace(_NAN, b"NaN"))


def _read_parameters(keys: dict[str, Any]) -> tuple[bool, bool, Sequence[str]]:
    """`partial`, `trial`, and a warning for each other key of the body."""
    given = keys.get("parameters")
    parameters = given if isinstance(given, dict) else {}
    switches = {name: parameters.pop(name, None) for name in ("partial", "trial")}
    for name, value in switches.items():
        if not isinstance(value, bool | None):
            expected = f"parameters.{name}: expected true or false, got {type(value).__name__}"
            raise InputError(expected, code="wrong_type")
    unread = [key for key in keys if key != "parameters" or not isinstance(given, dict | None)]
    unread += [f"parameters.{key}" for key in parameters]
    warnings = [f"the key {errors.quoted(key)} has no effect" for key in unread[:_MOST_WARNINGS]]
    if len(unread) > _MOST_WARNINGS:
        warnings.append(f"{len(unread) - _MOST_WARNINGS:,} more keys have no effect")
    return bool(switches["partial"]), bool(switches["trial"]), warnings

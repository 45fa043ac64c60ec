"""Pack a row whose cells are all plain numbers, with no step of Python for each cell."""

import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from viewfuse.batch import Batch
from viewfuse.errors import InputError
from viewfuse.schema.names import ColumnIndex
from viewfuse.schema.numerals import marked_numbers

_TOP_BYTES = slice(7 if sys.byteorder == "little" else 0, None, 8)
_MODERATE = bytes(top for top in range(256) if top & 0x7F < 0x47)
"""The top bytes of the float64s under 2¹¹³ in size, all of which float32 can hold."""
_SHORT_ROWS = 16

Getter = Callable[[Any], Any]


class PackedRow(NamedTuple):
    id: Any
    present: bytes
    numbers: bytes
    """Every view's float64s, with zeros for a view that is missing."""


class NumberRows:
    """What it does not pack is read cell by cell, which finds the gaps and words the errors."""

    def __init__(self, index: ColumnIndex) -> None:
        self._index, views = index, index.views
        # With --missing, -999 may be an empty cell.
        self._usable = all(spec.is_plain and not marked_numbers(spec.missing) for spec in views)
        ends = accumulate(spec.width for spec in views)
        self.spans = [slice(end - spec.width, end) for spec, end in zip(views, ends, strict=True)]
        self._packers = [struct.Struct(f"{spec.width}d") for spec in views]
        self._getters = lru_cache(maxsize=8)(self._plan)

    def pack(self, instance: Any, checked: bool = False) -> PackedRow | None:
        """`checked` says that it holds nothing that would pass for a number, as a boolean does."""
        if not self._usable or type(instance) is not dict:
            return None
        try:
            own, getters = self._getters(tuple(instance))
            parts, present = [], bytearray()
            for packer, get in zip(self._packers, getters, strict=True):
                if (values := get(instance)) is None:
                    parts.append(bytes(packer.size))
                elif type(values) in (list, tuple) and (checked or _are_numbers(values)):
                    parts.append(packer.pack(*values))
                else:
                    return None
                present.append(values is not None)
        except (LookupError, InputError, OverflowError, struct.error):
            return None
        numbers = b"".join(parts)
        if not (_are_moderate(numbers) and any(present)):
            return None
        return PackedRow(instance.get(own), bytes(present), numbers)

    def batch(self, rows: Sequence[PackedRow]) -> Batch:
        numbers = bytearray().join([row.numbers for row in rows])
        present = bytearray().join([row.present for row in rows])
        matrix = np.ndarray((len(rows), self.spans[-1].stop), float, numbers)
        inputs = tuple([matrix[:, span] for span in self.spans])
        return Batch(inputs, np.ndarray((len(rows), len(inputs)), bool, present))

    def of_arrays(self, values: Mapping[str, Any]) -> Batch | None:
        """A short batch of float64 matrices, with one check for all of its views."""
        inputs: tuple[Any, ...] = tuple(map(values.get, self._index.by_name))
        rows = len(inputs[0]) if self._usable and type(inputs[0]) is np.ndarray else 0
        if not 0 < rows <= _SHORT_ROWS:
            return None
        for own, span in zip(inputs, self.spans, strict=True):
            if type(own) is not np.ndarray or (own.dtype, own.shape) != (
                float,
                (rows, span.stop - span.start),
            ):
                return None
        if not _are_moderate(b"".join([own.tobytes() for own in inputs])):
            return None
        return Batch(inputs, np.ones((rows, len(inputs)), dtype=bool))

    def views(self, row: PackedRow) -> dict[int, Any]:
        numbers = np.frombuffer(row.numbers)
        return {view: numbers[span] for view, span in enumerate(self.spans) if row.present[view]}

    def _plan(self, keys: tuple[Any, ...]) -> tuple[Any, list[Getter]]:
        """The key of the id, and how to get each view. Every key must be the model's own name."""
        index = self._index
        places = [index.places[key] for key in keys]
        match = index.match(keys)
        if match.notes() or ("id" in keys and places[keys.index("id")] != "id"):
            raise LookupError
        getters: list[Getter] = []
        for view, spec in enumerate(index.views):
            if view in match.cells:
                names = [keys[match.cells[view][position]] for position in range(spec.width)]
                if view in match.wholes or spec.name in names:
                    raise LookupError
                getters.append(_cells(names))
            elif view in match.wholes:
                getters.append(_whole(keys[match.wholes[view]], spec.features or ()))
            else:
                getters.append(lambda _: None)
        return ... if match.id is None else keys[match.id], getters


def _are_numbers(values: Sequence[Any]) -> bool:
    return {float, int}.issuperset(map(type, values))


def _are_moderate(numbers: bytes) -> bool:
    return not numbers[_TOP_BYTES].translate(None, _MODERATE)


def _cells(names: Sequence[str]) -> Getter:
    return itemgetter(*names) if len(names) > 1 else lambda cells: (cells[names[0]],)


def _whole(key: str, features: Sequence[str]) -> Getter:
    """A list, or an object with each feature."""
    by_name = _cells(features)

    def get(instance: Mapping[str, Any]) -> Any:
        value = instance[key]
        return by_name(value) if type(value) is dict and len(value) == len(features) else value

    return get

"""Read instances: lists by view, cells by view, or a table's columns, as `df.to_dict` gives."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from viewfuse.batch import Batch
from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.apply.numbers import PackedRow
from viewfuse.errors import InputError
from viewfuse.schema.cells import CONTAINERS, LONGEST_CELL, is_missing, too_long
from viewfuse.schema.names import Match
from viewfuse.schema.numerals import decimal_mark
from viewfuse.schema.views.vector import RowCells, VectorView

RowId = int | float | str | None
_MOST_WARNINGS = 20


@dataclass(slots=True)
class Instances:
    """A batch, and what its answers must say beside the model's outputs."""

    batch: Batch
    ids: Sequence[RowId] | None = None
    filled: Sequence[tuple[str, ...]] | None = None
    """With `ids`, one entry for each row of the batch, or None where no row has any."""
    errors: dict[int, InputError] = field(default_factory=dict)
    """The instances that are not in the batch, by their places among those given."""
    warnings: Sequence[str] = ()
    trial: bool = False
    """Whether the rows are made up, and so are no traffic."""


def read_records(
    decoder: Decoder,
    instances: Iterable[Any],
    *,
    partial: bool = False,
    from_table: bool = False,
    checked: bool = False,
) -> Instances:
    """With `partial` a bad instance is set aside. An `InputError` stands for a bad one.

    `from_table` says that even a row of texts alone is a table's, in which NA is no text.
    `checked` is that of `NumberRows.pack`.
    """
    ids: list[RowId] = []
    found: list[dict[int, Any] | PackedRow] = []
    errors: dict[int, InputError] = {}
    matches: dict[Any, Match] = {}  # Rows mostly have the same keys.
    for index, instance in enumerate(instances):
        try:
            views: dict[int, Any] | PackedRow
            if packed := decoder.numbers.pack(instance, checked):
                own, views = None if packed.id is None else read_id(packed.id), packed
            else:
                own, views = _read_row(decoder, instance, matches, from_table)
        except InputError as error:
            if not partial:
                raise error.at(row=index) from None
            errors[index], own, views = error.at(row=index).with_traceback(None), None, {}
        ids.append(own)
        found.append(views)
    if found and len(whole := [row for row in found if type(row) is PackedRow]) == len(found):
        return Instances(decoder.numbers.batch(whole), None if ids.count(None) == len(ids) else ids)
    rows = [decoder.numbers.views(row) if isinstance(row, PackedRow) else row for row in found]
    values = {spec.name: [row.get(view) for row in rows] for view, spec in enumerate(decoder.views)}
    batch = decoder.apply(values, faults=errors if partial else None)
    if errors:
        kept = [row for row in range(len(batch)) if row not in errors]
        originals = {name: [own[row] for row in kept] for name, own in batch.originals.items()}
        batch = replace(batch.take(np.array(kept, dtype=int)), originals=originals)
        ids = [ids[row] for row in kept]
    notes = dict.fromkeys(note for match in matches.values() for note in match.notes())
    return Instances(
        batch,
        ids if any(own is not None for own in ids) else None,
        decoder.gaps(batch),
        dict(sorted(errors.items())),
        list(notes)[:_MOST_WARNINGS],
    )


def _read_row(
    decoder: Decoder, instance: Any, matches: dict[Any, Match], from_table: bool
) -> tuple[RowId, dict[int, Any]]:
    """An instance's id, and its value for each view by that view's position."""
    if isinstance(instance, InputError):
        raise instance
    if not isinstance(instance, Mapping):
        found = type(instance).__name__
        raise InputError(f"expected an object with names, got {found}", code="wrong_type")
    views, names, cells = _flattened(decoder, instance)
    if not names:
        return None, views
    if (match := matches.get(key := (names, *views))) is None:
        match = matches[key] = decoder.index.match(names, views)
    tabular = from_table or len(names) > len(match.wholes) + (match.id is not None)
    for view, position in match.wholes.items():
        spec, value = decoder.views[view], cells[position]
        value = spec.from_cell(value) if tabular or spec.has_columns else value
        if not is_missing(value):
            if view in views or view in match.cells:
                raise InputError("it is given twice", code="duplicate_view").at(view=spec.name)
            views[view] = value
    given = {v: {f: cells[p] for f, p in own.items()} for v, own in match.cells.items()}
    marks = _decimal_marks(decoder, given) if str in map(type, cells) else {}
    views |= {view: RowCells(own, marks.get(view)) for view, own in given.items()}
    return None if match.id is None else read_id(cells[match.id]), views


def _flattened(
    decoder: Decoder, instance: Mapping[Any, Any]
) -> tuple[dict[int, Any], tuple[str, ...], list[Any]]:
    """The views that come whole, and the names and values of all other cells."""
    index, views, names, cells = decoder.index, dict[int, Any](), [], []
    for key, value in instance.items():
        name = key if type(key) is str else name_of(key)
        if type(value) in (float, str, int) or not isinstance(value, CONTAINERS):
            names.append(name)
            cells.append(value)
            continue
        # A view may share its name with a feature.
        place = (index.by_name[name], None) if name in index.by_name else index.find(name)
        if place is None:
            raise index.unknown(name)
        if not isinstance(place, tuple) or place[1] is not None:
            names.append(name)
            cells.append(value)
        elif isinstance(value, Mapping) and (spec := decoder.views[place[0]]).spans_columns:
            names += (own := [f"{spec.name}.{feature}" for feature in value])
            cells += value.values()
            for unknown in (n for n in own if spec.features and not index.find(n)):
                raise index.unknown_feature(place[0], unknown[len(spec.name) + 1 :])
        elif views.setdefault(place[0], value) is not value:
            raise InputError("it is given twice", code="duplicate_view").at(view=name)
    return views, tuple(names), cells


def _decimal_marks(decoder: Decoder, given: Mapping[int, Mapping[int, Any]]) -> dict[int, Any]:
    """The mark that the row's numbers in text show. A view that learnt the other has no say."""
    specs = {v: spec for v in given if isinstance(spec := decoder.views[v], VectorView)}
    written = {
        view: [
            cell.strip()
            for position, cell in given[view].items()
            if type(cell) is str
            and len(cell) <= LONGEST_CELL
            and spec.column(position).kind == "number"
        ]
        for view, spec in specs.items()
    }
    marks = {
        learnt: decimal_mark(
            cell
            for view, cells in written.items()
            if {learnt, specs[view].decimal} != {".", ","}
            for cell in cells
        )
        for learnt in {spec.decimal for spec in specs.values()}
    }
    return {view: marks[spec.decimal] for view, spec in specs.items()}


def name_of(key: Any) -> str:
    """A frame with two levels of columns has pairs of view and feature as its keys."""
    return ".".join(map(str, key)) if isinstance(key, tuple) else str(key)


def read_id(value: Any) -> RowId:
    """An id as JSON can echo it. pandas turns 7 into 7.0 where another id is missing."""
    if isinstance(value, str):
        if len(value) > LONGEST_CELL:
            raise too_long("an id", len(value))
        return str(value)
    if is_missing(value):
        return None
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, float | np.floating) and np.isfinite(value):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, bool | float | list | dict | np.ndarray):
        found = type(value).__name__
        raise InputError(
            f"id: expected a string or a finite number, got {found}", code="wrong_type"
        )
    return str(value)  # Such as a UUID or a time.

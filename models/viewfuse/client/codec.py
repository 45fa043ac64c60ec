"""Between `Predictor`'s arrays and the JSON rows of the HTTP API, for the clients."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from viewfuse.data.apply.frames import as_records, as_rows, check_row_order
from viewfuse.data.apply.records import name_of, read_id
from viewfuse.errors import InputError, placed
from viewfuse.predictions import FIELDS, LABELS, VARIANCE_PARTS, AnswerField, Predictions
from viewfuse.schema.cells import is_missing, plain_array, plain_cell
from viewfuse.schema.files import encode_file
from viewfuse.schema.spelling import fold
from viewfuse.schema.views.vector import RowCells

Encoded = bytes | InputError
"""A row as a JSON object, or the reason that it cannot be sent."""


def encode_labels(labels: Any) -> list[dict[str, Any]]:
    """The entries of a feedback request, from the forms that `Client.feedback` takes."""
    if hasattr(labels, "columns"):
        labels = as_records(labels)
    entries = []
    for index, item in enumerate(labels.items() if hasattr(labels, "items") else labels):
        if isinstance(item, tuple | list) and len(item) == 2:
            item = {"id": item[0], "label": item[1]}
        if not (isinstance(item, Mapping) and {"id", "label"} <= item.keys()):
            raise InputError(f"labels.{index}: expected an id and a label", code="wrong_type")
        label = item["label"].item() if isinstance(item["label"], np.generic) else item["label"]
        # An empty cell of a table is no wish to take a label back.
        if label is not None and is_missing(label):
            raise InputError(f"labels.{index}.label: expected a class, got NaN", code="bad_label")
        allowed = {"new_class": True} if item.get("new_class") is True else {}
        entries.append({"id": read_id(item["id"]), "label": label, **allowed})
    return entries


def encode_views(
    views: Mapping[str, Any], described: Sequence[Mapping[str, Any]] = ()
) -> list[Encoded]:
    """One JSON object per row. The model's views, if `described`, order each frame's columns.

    The server judges the values. Only what JSON would drop or change is refused here.
    """
    check_row_order(views)
    features = {
        view["name"]: view["features"] for view in described if view["kind"] in ("vector", "signal")
    }
    signals = _Signals(described)
    columns = {
        str(name): _rows(name, values, features.get(name))
        for name, values in views.items()
        if values is not None
    }
    if not columns:
        raise InputError("no view is given", code="no_views")
    if len({len(rows) for rows in columns.values()}) > 1:
        counts = ", ".join(f"'{name}' has {len(rows)}" for name, rows in columns.items())
        raise InputError(f"views differ in their number of rows: {counts}", code="unequal_rows")

    def by_view(index: int, row: Sequence[Any]) -> dict[str, Any]:
        return {
            name: _value(name, index, signals.listed(name, value))
            for name, value in zip(columns, row, strict=True)
        }

    return _encode_each(zip(*columns.values(), strict=True), by_view)


def encode_records(rows: Any, described: Sequence[Mapping[str, Any]] = ()) -> list[Encoded]:
    """One JSON object for each dict of a list, or for each row of a data frame."""
    signals = _Signals(described)

    def by_name(index: int, row: Mapping[Any, Any]) -> dict[str, Any]:
        return _named(index, {key: signals.listed(name_of(key), own) for key, own in row.items()})

    return _encode_each(as_records(rows), by_name)


def needs_description(views: Any) -> bool:
    """Whether there is a frame to put in order, or an array that could be a signal or an image."""
    if not isinstance(views, Mapping):
        return any(_is_matrix(cell) for row in as_records(views) for cell in row.values())
    lists = [own for own in views.values() if _is_listing(own)]
    return any(
        hasattr(own, "columns") or getattr(own, "ndim", 0) == 3 for own in views.values()
    ) or any(_is_matrix(cell) for own in lists for cell in own)


class _Signals:
    """The names under which an array is sent as its numbers. Under any other it is an image."""

    def __init__(self, described: Sequence[Mapping[str, Any]]) -> None:
        self._names = {fold(view["name"]) for view in described if view["kind"] == "signal"}

    def listed(self, name: str, value: Any) -> Any:
        if fold(name) not in self._names or not _is_matrix(value):
            return value
        return _Channels(value)


@dataclass(frozen=True)
class _Channels:
    samples: Any


def _is_listing(values: Any) -> bool:
    return isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype(object)


def _encode_each(rows: Iterable[Any], convert: Callable[[int, Any], Any]) -> list[Encoded]:
    encoded: list[Encoded] = []
    for index, row in enumerate(rows):
        try:
            encoded.append(orjson.dumps(convert(index, row)))
        except InputError as error:
            encoded.append(error)
    return encoded


def decode_answers(answers: Sequence[Mapping[str, Any]]) -> Predictions:
    """The inverse of `Predictions.to_records`, over the answers of one model version."""
    records = [record for answer in answers for record in answer["predictions"]]
    classes, names = answers[0]["classes"], list(records[0]["view_weights"])
    position = {label: index for index, label in enumerate(classes)}
    outputs = {}
    for field in FIELDS:
        if field.form != "per_part" or field.key in records[0]:  # An MGP has no parts.
            values = np.array([_cells(field, record, classes, names) for record in records], object)
            if field.name in LABELS:
                outputs[field.name] = np.vectorize(position.get, [np.int64])(values)
            else:
                outputs[field.name] = values.astype(np.float32 if field.cell is float else bool)
    present = np.array([[name in record["views"] for name in names] for record in records])
    ids, filled = [r.get("id") for r in records], [r.get("filled", ()) for r in records]
    return Predictions.from_outputs(outputs, present, classes, names, ids, filled)


def _cells(field: AnswerField, record: Any, classes: Sequence[Any], views: Sequence[str]) -> Any:
    """One row of a field's array."""
    if field.form == "view_answer":
        absent = record["label"] if field.name in LABELS else 0
        return [record["views"].get(view, {}).get(field.key, absent) for view in views]
    value = record[field.key]
    if field.form == "class_mask":
        return [label in value for label in classes]
    keys = {"per_view": views, "per_part": VARIANCE_PARTS}.get(field.form)
    return value if keys is None else [value[key] for key in keys]


def without_rows(predictions: Predictions) -> Predictions:
    fields = vars(predictions).items()
    arrays: dict[str, Any] = {name: v[:0] for name, v in fields if isinstance(v, np.ndarray)}
    return replace(predictions, **arrays, id=(), filled=())


def _rows(name: str, values: Any, features: Sequence[str] | None) -> Any:
    values = as_rows(name, values, features)
    if features and len(values) and isinstance(values[0], RowCells):
        return [{features[p]: cell for p, cell in row.cells.items()} for row in values]
    if isinstance(values, np.ndarray) and values.dtype.kind in "fiub" and values.ndim <= 2:
        return (values[:, None] if values.ndim == 1 else values).astype(np.float64, copy=False)
    return values


def _named(index: int, cells: Mapping[Any, Any]) -> dict[str, Any]:
    return {name_of(key): _cell(name_of(key), index, cell) for key, cell in cells.items()}


def _cell(name: str, index: int, cell: Any) -> Any:
    if (cell := plain_cell(cell)) is None:
        return None
    if isinstance(cell, np.number | np.bool_ | Decimal):
        cell = float(cell) if isinstance(cell, Decimal) else cell.item()
    if isinstance(cell, float):
        # JSON would write infinity as null, an empty cell. The server refuses this number.
        return orjson.Fragment(b"1e999" if cell > 0 else b"-1e999") if math.isinf(cell) else cell
    if isinstance(cell, int):
        return cell if isinstance(cell, bool) else orjson.Fragment(str(int(cell)))
    if isinstance(cell, _Channels):
        return [
            [_cell(name, index, own) for own in _listed(channel)]
            for channel in _listed(cell.samples)
        ]
    if isinstance(cell, Mapping):
        return _named(index, cell)
    if isinstance(cell, list | tuple) or getattr(cell, "ndim", 0) > 0 or _is_image(cell):
        return _value(name, index, cell)
    return str(cell).encode(errors="replace").decode()


def _value(name: str, index: int, value: Any) -> Any:
    if _is_image(value):
        with placed(row=index, view=name):
            return _image(value)
    if getattr(value, "ndim", 0):
        value = plain_array(value).tolist()
    if not isinstance(value, list | tuple):
        return _cell(name, index, value)
    # JSON writes NaN and infinity alike as null, and only NaN means that a cell is empty.
    plain = set(map(type, value)) == {float} and math.isfinite(sum(value))
    cells = value if plain else [_cell(name, index, cell) for cell in value]
    return None if cells and cells.count(None) == len(cells) else cells


def _listed(values: Any) -> Any:
    return plain_array(values).tolist() if hasattr(values, "__array__") else values or ()


def _is_row(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _is_matrix(value: Any) -> bool:
    if isinstance(value, list | tuple) or (_is_listing(value) and value.ndim == 1):
        return len(value) > 0 and _is_row(next(iter(value)))
    return getattr(value, "ndim", 0) > 1


def _is_image(value: Any) -> bool:
    """Or any other file."""
    return (
        isinstance(value, bytes | bytearray | Path)
        or hasattr(value, "getbands")
        or _is_matrix(value)
    )


def _image(value: Any) -> dict[str, str] | None:
    if isinstance(value, bytes | bytearray | Path):
        with placed(file=value if isinstance(value, Path) else None):
            return encode_file(value)
    from viewfuse.images import encode_image, opened, upright  # Pillow is slow to import.

    with opened(value) as image:
        return None if image is None else encode_image(np.asarray(upright(image)))

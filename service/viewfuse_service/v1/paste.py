"""Read a row that a person has pasted or typed, so that the page parses nothing itself."""

import csv
import io
import re
from typing import Any

import numpy as np
from msgspec.json import encode
from pydantic import ValidationError
from pydantic_core import from_json

from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.apply.records import read_records
from viewfuse.errors import InputError, placed
from viewfuse.schema.columns.base import Notation
from viewfuse.schema.numerals import decimal_mark, looks_numeric, plain_pattern, read_number
from viewfuse.schema.spelling import fold
from viewfuse.schema.views.base import ViewSpec
from viewfuse.schema.views.vector import NUMBER
from viewfuse_service import errors, json_text
from viewfuse_service.response import Response
from viewfuse_service.v1.schemas import ParseRequest

# A comma comes late, since it may be the decimal mark beside another delimiter.
_DELIMITERS = "\t;|, "
_MOST_VALUES = 1 << 20
"""In a pasted JSON instance, which is parsed in one call."""
_CELL_LENGTH = 32
"""A pasted table may have so many characters for each value of a row, and a million more."""


def parse(decoder: Decoder, body: bytes) -> Response:
    """The row as an instance by view, which `:predict` answers as it would the row itself."""
    try:
        asked = ParseRequest.model_validate_json(body)
    except ValidationError as error:
        raise errors.from_pydantic(error, "the body") from None
    text, notes = asked.text.lstrip("\ufeff"), list[str]()
    is_json = bool(re.match(r"\s*(\{|\[\s*\{)", text))
    most = _MOST_VALUES + _CELL_LENGTH * sum(spec.width for spec in decoder.views)
    if len(text) > most and (asked.view is not None or not is_json):
        raise InputError(
            f"expected at most {most:,} characters, got {len(text):,}", code="too_long"
        )
    if asked.view is not None:
        instance = _of_one_view(text, asked.view, decoder)
    elif is_json:
        instance = _of_json(text)
    else:
        instance = _of_table(text, decoder, notes)
    try:
        found = read_records(decoder, [instance], from_table=not is_json)
    except InputError as error:
        raise error.at(row=None) from None
    batch, views = found.batch, {}
    for spec, inputs, present in zip(decoder.views, batch.inputs, batch.present[0], strict=True):
        if present:
            views[spec.name] = spec.show(inputs[0], batch.originals.get(spec.name, [None])[0])
        elif not is_json and asked.view is None:
            notes.append(f"the row has nothing for the view {spec.name!r}, so it is missing")
    filled, notes = found.filled[0] if found.filled else (), [*found.warnings, *notes]
    return Response(200, encode({"instance": views, "filled": filled, "notes": notes}))


def _of_json(text: str) -> Any:
    if json_text.commas_by_depth(text.encode()).sum() > _MOST_VALUES:
        raise InputError("expected one instance, got far more values", code="wrong_width")
    try:
        parsed = from_json(text)
    except ValueError as error:
        raise InputError(f"that is not valid JSON: {error}", code="wrong_type") from None
    instances = parsed.get("instances", parsed) if isinstance(parsed, dict) else parsed
    instances = instances if isinstance(instances, list) else [instances]
    if len(instances) != 1:
        raise InputError(f"expected one instance, got {len(instances):,}", code="wrong_type")
    return instances[0]


def _of_one_view(text: str, name: str, decoder: Decoder) -> dict[str, Any]:
    """Its values in order, on one line or several."""
    views = decoder.views
    for spec in (spec for spec in views if spec.name == name and spec.cell_type == "lists"):
        return {name: _of_steps(text, spec, decoder.columns.steps)}
    chosen = [spec for spec in views if spec.name == name and spec.has_columns]
    if not chosen:
        raise errors.unknown_view("", name, (spec.name for spec in views if spec.has_columns))
    names, text = _columns(chosen), text.strip().strip("[]").strip()
    lines = text.splitlines()
    if len(lines) == len(names):
        return dict(zip(names, (line.rstrip(",; ") for line in lines), strict=True))
    delimiter = next(mark for mark in _DELIMITERS if mark in text + " ")
    cells: list[Any] = _split(re.sub(r"[,;]?[ \r]?\n\s*", delimiter, text))[0]
    if delimiter == ",":  # Between commas a point is a decimal mark, whatever the model learnt.
        cells = [float(c) if re.fullmatch(plain_pattern("."), c) else c for c in cells]
    return _by_position(cells, names, chosen)


def _of_steps(text: str, spec: ViewSpec, steps: str | None) -> Any:
    """A signal as JSON, or as a table with a row for each step and a column for each channel."""
    if text.lstrip().startswith("["):
        return text
    rows, channels = _split(text, spec.shape[1] + 1), spec.shape[0]
    if any(re.search(r"[^\W\d]", cell) and not _is_sample(cell) for cell in rows[0]):
        header = [fold(name) for name in rows.pop(0)]
        if any(len(row) != len(header) for row in rows):
            raise InputError(
                "expected as many cells in each row as in the header", code="wrong_width"
            )
        if steps and fold(steps) in header:
            rows.sort(key=lambda row: _order(row[header.index(fold(steps))].strip()))
        names = [(fold(f"{spec.name}.{own}"), fold(own)) for own in spec.features or ()]
        places = [next((header.index(n) for n in own if n in header), None) for own in names]
        if len(places) == channels and any(place is not None for place in places):
            rows = [["" if place is None else row[place] for place in places] for row in rows]
    if channels == len(rows) == 1:
        rows = [[cell] for cell in rows[0]]
    notation = Notation(spec.missing, decimal_mark(cell for row in rows for cell in row))
    samples = []
    for line, row in enumerate(rows, 1):
        if len(row) != channels:
            expected = f"step {line:,}: expected {channels} channels, got {len(row):,} cells"
            raise InputError(expected, code="wrong_width").at(view=spec.name)
        with placed(view=spec.name, feature=f"step {line:,}"):
            samples.append([NUMBER.read(cell, notation) for cell in row])
    return np.array(samples).reshape(-1, channels).T


def _order(step: str) -> tuple[float, str]:
    """Numbers go by their size, and times in ISO 8601 by their text."""
    return read_number(step, decimal_mark([step]) or ".") or 0, step


def _is_sample(cell: str) -> bool:
    return looks_numeric(cell.strip()) or NUMBER.is_empty(cell.strip())


def _of_table(text: str, decoder: Decoder, notes: list[str]) -> dict[str, str]:
    *header, row = _split(text)
    tabular = [spec for spec in decoder.views if spec.cell_type != "binary"]
    if not header:
        return _by_position(row, _columns(tabular), tabular)
    if len(header[0]) != len(row):
        counts = f"the header has {len(header[0]):,} cells, and the row has {len(row):,}"
        raise InputError(counts, code="wrong_width")
    instance = dict[str, str]()
    for name, cell in zip(map(str.strip, header[0]), row, strict=True):
        place = decoder.index.find(name)
        # A column of files holds a path, and the server opens no file that a request names.
        if isinstance(place, tuple) and decoder.views[place[0]] not in tabular:
            notes.append(f"left out {errors.quoted(name)}, since a path is never opened")
        elif place != "id" and instance.setdefault(name, cell) != cell and place:
            raise InputError(f"the header has {errors.quoted(name)} twice", code="ambiguous")
    return instance


def _columns(views: list[ViewSpec]) -> list[str]:
    return [name for spec in views for name in spec.column_names]


def _by_position(row: list[str], names: list[str], views: list[ViewSpec]) -> dict[str, str]:
    if len(row) != len(names):
        parts = ", ".join(f"{spec.name} {len(_columns([spec]))}" for spec in views)
        raise InputError(
            f"expected {len(names):,} cells ({parts}), got {len(row):,}", code="wrong_width"
        )
    return dict(zip(names, row, strict=True))


def _split(text: str, most: int = 2) -> list[list[str]]:
    """Up to `most` rows with the header, by the first delimiter that the first line has."""
    first = re.sub(r'(?<![^\t;|, \n])"(?:[^"]|"")*+"', "", text.strip("\r\n")).partition("\n")[0]
    # A header of one name has none, and the spaces in the text below it part nothing.
    delimiter = next((mark for mark in _DELIMITERS if mark in first.strip(" ")), "\t")
    lines = io.StringIO(text.strip() if delimiter == " " else text, newline="")
    rows = []
    try:
        for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            rows += [cells] if "".join(cells).strip() else []
            if len(rows) > most:
                break
    except csv.Error as error:
        raise InputError(f"cannot read that as a table: {error}", code="wrong_type") from None
    if not 0 < len(rows) <= most:
        found = "more" if rows else "none"
        wanted = "one row, or a header and one row" if most == 2 else f"up to {most - 1:,} rows"
        raise InputError(f"expected {wanted}, got {found}", code="wrong_type")
    return rows

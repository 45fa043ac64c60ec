"""Turn tables and matrices so that each row is a sample, and find a MATLAB file's views."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from viewfuse.data.infer import roles
from viewfuse.data.join import SHARED_IDS, overlap
from viewfuse.data.messages import listed, shown
from viewfuse.data.names import bare, natural_order
from viewfuse.data.options import Reading
from viewfuse.data.reshape.transposed import transposed
from viewfuse.data.table import Cells, Table, is_text, is_unnamed
from viewfuse.errors import DataError
from viewfuse.schema.numerals import looks_numeric

NUMBERED = re.compile(r"(?i)(?:x|v|view|fea|feat|features?|data)_?([0-9]+)")
_FEWEST_SAMPLES = 0.1  # A table with fewer columns than this share of the ids is not searched.
_CELL_NAMES = ("x", "xs", "data", "fea", "features", "views")
_NAME_LISTS = ("viewnames", "viewname", "views", "modalities")


def upright(table: Table, ids: list[Cells], reading: Reading) -> Table:
    """Transpose a table whose header has the labels' ids, or whose rows the model's features."""
    if reading.options.transpose is not None or not table.named:
        return table
    header, columns = pa.array(table.names), key_columns(table, reading)
    # Columns that are numbered from 0 must not pass for samples that are.
    numbered = 2 * sum(map(looks_numeric, table.names)) > len(header)
    sampled = any(
        overlap(header, own) >= SHARED_IDS
        and not (numbered and (len(own) == len(table) or abs(len(own) - len(header)) > 1))
        and not any(overlap(table.text(name), own) >= SHARED_IDS for name in columns)
        for own in ids
        if len(header) >= _FEWEST_SAMPLES * len(own)
    )
    known = [(s.name, f) for s in reading.views for f in s.features or () if not looks_numeric(f)]
    features = pa.array([name for v, f in known for name in (f, f"{v}.{f}")], pa.string())
    featured = (
        bool(known)
        and not overlap(header, features)
        and any(overlap(table.head(name), features) >= SHARED_IDS for name in columns)
    )
    if not (sampled or featured):
        return table
    names = ["" if is_unnamed(name) else name for name in table.names]
    note = f"{table.place}: read its columns as samples and its rows as features (see --transpose)"
    table = replace(table, notes=(*table.notes, note))
    return transposed(table, names, table.cells.columns, reading.options)


def key_columns(table: Table, reading: Reading) -> list[str]:
    """The columns that may name a table's rows. pandas stores its index last."""
    asked = roles.find_column(table, reading.options.id or "id")
    last = table.names[-1] if is_text(table[table.names[-1]]) else None
    found = dict.fromkeys(filter(None, (asked, table.names[0], last)))
    return [name for name in found if roles.is_discrete(table, name)]


def plain_value(value: Any) -> Any:
    """A cell of strings or single numbers as one array, and a cell within a cell unwrapped."""
    if not isinstance(value, list):
        return value
    if len(value) == 1 and isinstance(value[0], list):
        return plain_value(value[0])
    if value and all(isinstance(cell, np.ndarray) and cell.size <= 1 for cell in value):
        cells = [cell.item() if cell.size else None for cell in value]
        return np.array(cells, dtype=object if None in cells else None)
    return value


def find_views(
    variables: Mapping[str, Any], rows: int | None, reading: Reading, place: str
) -> tuple[dict[str, Any], list[str]]:
    """The views by name, and the variables that are none. `rows` is the number of labels."""
    cells = [name for name, value in variables.items() if _is_cell_of_views(value)]
    cells = [n for n in cells if any(rows in cell.shape for cell in variables[n])] or cells
    cells = [name for name in cells if bare(name) in _CELL_NAMES] or cells
    if len(cells) > 1:
        raise DataError(
            f"{place}: the cells {listed(cells)} could each hold the views: leave out all but one "
            "with --ignore",
            code="ambiguous",
        )
    if cells:
        matrices = variables[cells[0]]
        names, source = _cell_names(variables, len(matrices))
        views = {name: m for name, m in zip(names, matrices, strict=True) if 0 not in m.shape}
        return views, [name for name in variables if name not in (cells[0], source)]
    found = [
        name
        for name in sorted(variables, key=natural_order)
        if _is_view(name, variables[name], rows, reading)
    ]
    views = {}
    for name in found:
        number = NUMBERED.fullmatch(name)
        renamed = number and not reading.spec(name) and not reading.options.view
        lone = len(found) == 1 and bare(name) in _CELL_NAMES and not reading.options.view
        own = f"view{number[1]}" if number and renamed else "view1" if lone else name
        views[name if own in views else own] = variables[name]
    return views, [name for name in variables if name not in found]


def rows_first(
    views: Mapping[str, Any], rows: int | None, reading: Reading, place: str
) -> dict[str, Any]:
    forced = reading.options.transpose
    if forced is None and rows is None:
        rows = _count_rows(views, reading, place)
    last = {
        n: v.shape[-1] == rows
        for n, v in views.items()
        if (v.shape[0] == rows) != (v.shape[-1] == rows)
    }
    usual = {turned for name, turned in last.items() if min(views[name].shape) > 1}
    turned = {}
    for name, values in views.items():
        turn = last.get(name) if forced is None else forced
        square = values.ndim > 1 and values.shape[0] == values.shape[-1] == rows
        if turn is None and square:
            turn = next(iter(usual)) if len(usual) == 1 else None
            if turn is None and (values.ndim > 2 or (values != values.T).sum()):
                raise _ambiguous(f"{place}, view {shown(name)}", values.shape)
        if turn and values.ndim > 1:
            values = values.T if values.ndim == 2 else np.moveaxis(values, -1, 0)
        turned[name] = values
    return turned


def _count_rows(views: Mapping[str, Any], reading: Reading, place: str) -> int:
    """With no labels to count: the length that all views share, and that fits the model."""
    shapes = [values.shape for values in views.values()]
    shared = set.intersection(*({shape[0], shape[-1]} for shape in shapes))
    specs = [reading.spec(name) for name in views]
    if None in specs and len(specs) == len(reading.views):
        specs = list(reading.views)
    fitting = {
        rows
        for rows in shared
        if all(
            spec is None or len(shape) == 1 or np.prod(shape) == rows * np.prod(spec.shape)
            for spec, shape in zip(specs, shapes, strict=True)
        )
    }
    if len(fitting or shared) > 1:
        raise _ambiguous(place, shapes[0])
    return next(iter(fitting or shared), shapes[0][0])


def _ambiguous(place: str, shape: tuple[int, ...]) -> DataError:
    return DataError(
        f"{place}: cannot tell the rows from the features in the shape {shape}: pass "
        "--no-transpose for rows × features, or --transpose for features × rows",
        code="ambiguous",
    )


def _is_cell_of_views(value: Any) -> bool:
    return (
        isinstance(value, list)
        and all(hasattr(cell, "shape") and cell.dtype.kind in "fiubc" for cell in value)
        and any(min(cell.shape) > 1 for cell in value)
    )


def _cell_names(variables: Mapping[str, Any], count: int) -> tuple[list[str], str | None]:
    """Only a variable that says so names the views: another list of as many may name classes."""
    for name, value in variables.items():
        if bare(name) in _NAME_LISTS and isinstance(value, np.ndarray) and value.dtype.kind == "U":
            names = [text.strip() for text in value.ravel().tolist()]
            if len(names) == len(set(names) - {""}) == count:
                return names, name
    return [f"view{position + 1}" for position in range(count)], None


def _is_view(name: str, value: Any, rows: int | None, reading: Reading) -> bool:
    if not hasattr(value, "shape") or 0 in value.shape:
        return False
    if NUMBERED.fullmatch(name) or reading.spec(name) or reading.options.view:
        return True
    if value.ndim < 2 or (min(value.shape) == 1 and value.ndim == 2):
        return False
    # A matrix with nearly the right length is a faulty view, which must be reported.
    return rows is None or any(rows / 2 < length < rows * 2 for length in value.shape)

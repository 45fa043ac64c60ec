"""Read JSON Lines: one object a row."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from viewfuse.data.apply.signals import SIGNAL
from viewfuse.data.limits import Allowance
from viewfuse.data.messages import shown
from viewfuse.data.options import ReadOptions
from viewfuse.data.read.cells import build_table
from viewfuse.data.read.encoding import read_utf8
from viewfuse.data.table import Cells, Table, column_of
from viewfuse.errors import DataError


def read_json_lines(path: Path, options: ReadOptions, allowance: Allowance) -> Table:
    """An object inside a row gives columns such as body.mass. A key that a row lacks is empty."""
    content = read_utf8(path, options.encoding, allowance)
    lines, cells = list[int](), dict[str, dict[int, Any]]()
    for line, text in enumerate(content.splitlines(), 1):
        if line <= (options.skip_rows or 0) or not text.strip():
            continue
        for name, value in _parse(text, f"{path}, row {line:,}"):
            column = cells.setdefault(name, {})
            if len(lines) in column:
                raise DataError(f"{path}, row {line:,}: the key {shown(name)} is there twice")
            column[len(lines)] = value
        lines.append(line)
    if not cells:
        raise DataError(f"{path} has no rows", code="no_rows")
    # Rows that each have keys of their own would make a table far larger than the file.
    allowance.spend(max(8 * len(lines) * len(cells) - 8 * len(content), 0), path)
    # "body": null stands for the empty cells of body.mass and the rest, and is no column.
    objects = {name.rpartition(".")[0] for name in cells}
    names = [n for n in cells if n not in objects or any(v is not None for v in cells[n].values())]
    columns = [_column([cells[name].get(row) for row in range(len(lines))]) for name in names]
    return build_table(
        str(path), names, columns, options, line=lines.__getitem__, folder=path.parent
    )


def _parse(text: bytes, place: str) -> list[tuple[str, Any]]:
    # The standard parser takes the NaN that Python writes. Objects come as tuples of pairs.
    try:
        row = json.loads(text, object_pairs_hook=tuple)
        if isinstance(row, tuple):
            return list(_flatten(row, ""))
        cause = f"got {shown(text.decode())}"
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", str(error))
    raise DataError(f"{place}: expected one JSON object on each line: {cause}", code="damaged")


def _flatten(pairs: tuple[tuple[str, Any], ...], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in pairs:
        if isinstance(value, tuple):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _column(values: list[Any]) -> Cells:
    kinds = set(map(type, values)) - {type(None)}
    with suppress(pa.ArrowException, OverflowError):
        if kinds == {list}:
            nested = any(own and isinstance(own[0], list) for own in values)
            return pa.array(values, SIGNAL if nested else pa.list_(pa.float64()))
        if kinds and kinds <= {int, float}:
            return pa.array(values, from_pandas=True)
    return column_of(values)

"""Columns of files, such as images: paths beside the table, or a file's bytes in each cell."""

import os
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from viewfuse.batch import Array
from viewfuse.data.apply.cells import without_words
from viewfuse.data.messages import choices, shown
from viewfuse.data.options import ReadOptions
from viewfuse.data.table import Cells, Table, is_text
from viewfuse.errors import DataError
from viewfuse.schema.numerals import EMPTY_WORDS
from viewfuse.schema.views import KINDS


def kind_of_files(table: Table, name: str) -> str | None:
    """The kind of view whose files a column names, or holds."""
    if not is_text(table[name]):
        stored = _stored_bytes(table[name])
        first = [] if stored is None else stored.drop_null()[:1].to_pylist()
        return None if stored is None else kind_of_file(first[0] if first else b"")
    cells = [cell.lower() for cell in _first_cells(table, name)]
    counts = {kind: sum(c.endswith(own.suffixes) for c in cells) for kind, own in KINDS.items()}
    return next((kind for kind, count in counts.items() if 2 * count > len(cells)), None)


def kind_of_file(file: Path | bytes) -> str:
    """The kind of view, by a path's ending or by the first bytes. Any other file is an image's."""
    for kind, own in KINDS.items():
        if isinstance(file, Path) and file.suffix.lower() in own.suffixes:
            return kind
        if isinstance(file, bytes) and re.match(own.signature, file, re.DOTALL):
            return kind
    return "image"


def has_files(table: Table, name: str) -> bool:
    """Whether a column names files that exist. Names of absent ones often serve as ids."""
    return kind_of_files(table, name) is not None and (
        not is_text(table[name]) or any(_find(table, cell) for cell in _first_cells(table, name))
    )


def read_files(table: Table, name: str, options: ReadOptions) -> Array:
    """One `Path` or bytes per row, or None. The decoder opens them later."""
    files = np.full(len(table), None, dtype=object)
    stored = _stored_bytes(table[name])
    if stored is not None:
        files[:] = stored.to_pylist()
        return files
    for row, cell in enumerate(without_words(table.text(name), EMPTY_WORDS, options).to_pylist()):
        files[row] = cell and _find(table, cell)
        if cell and files[row] is None:
            raise DataError(
                f"{table.at(row, name)}: there is no file {shown(cell, 200)} from the folder "
                f"{table.folder}",
                advice=f"mend the path, or {choices(name, '--id', '--ignore')}",
            )
    return files


def _first_cells(table: Table, name: str) -> list[str]:
    return [cell for cell in table.head(name).to_pylist() if cell.lower() not in EMPTY_WORDS]


def _find(table: Table, cell: str) -> Path | None:
    # A table made on Windows has backslashes. Unlike Path.is_file, isfile never raises.
    paths = (table.folder / spelling for spelling in (cell, cell.replace("\\", "/")))
    return next((path.absolute() for path in paths if os.path.isfile(path)), None)  # noqa: PTH113


def _stored_bytes(column: Cells) -> Cells | None:
    """Bytes as they stand, or in the struct with which Hugging Face data sets store a file."""
    if pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0:
        column = pc.struct_field(column, "bytes")
    return column if column.type in (pa.binary(), pa.large_binary()) else None

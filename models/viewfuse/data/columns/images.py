"""Columns of images: paths beside the table, or a file's bytes in each cell."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from viewfuse.batch import Array
from viewfuse.data.columns.numbers import without_words
from viewfuse.data.messages import shown
from viewfuse.data.names import IMAGE_SUFFIXES
from viewfuse.data.options import ReadOptions
from viewfuse.data.table import Column, Table, is_text
from viewfuse.errors import DataError
from viewfuse.schema.numerals import EMPTY_WORDS


def is_image_column(table: Table, name: str) -> bool:
    if not is_text(table[name]):
        return _stored_bytes(table[name]) is not None
    cells = _first_cells(table, name)
    return 2 * sum(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells) > len(cells)


def has_image_files(table: Table, name: str) -> bool:
    """Whether a column names images that exist. Names of absent ones often serve as ids."""
    return is_image_column(table, name) and (
        not is_text(table[name]) or any(_find(table, cell) for cell in _first_cells(table, name))
    )


def read_images(table: Table, name: str, options: ReadOptions) -> Array:
    """One `Path` or bytes per row, or None. The decoder opens them later."""
    images = np.full(len(table), None, dtype=object)
    stored = _stored_bytes(table[name])
    if stored is not None:
        images[:] = stored.to_pylist()
        return images
    for row, cell in enumerate(without_words(table.text(name), EMPTY_WORDS, options).to_pylist()):
        images[row] = cell and _find(table, cell)
        if cell and images[row] is None:
            raise DataError(
                f"{table.at(row, name)}: there is no image file {shown(cell, 200)} from the folder "
                f"{table.folder}: mend the path, or name the column with --id or --ignore"
            )
    return images


def _first_cells(table: Table, name: str) -> list[str]:
    return [cell for cell in table.head(name).to_pylist() if cell.lower() not in EMPTY_WORDS]


def _find(table: Table, cell: str) -> Path | None:
    # A table made on Windows has backslashes. Unlike Path.is_file, isfile never raises.
    paths = (table.folder / spelling for spelling in (cell, cell.replace("\\", "/")))
    return next((path.absolute() for path in paths if os.path.isfile(path)), None)  # noqa: PTH113


def _stored_bytes(column: Column) -> Column | None:
    """Bytes as they stand, or in the struct with which Hugging Face data sets store an image."""
    if pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0:
        column = pc.struct_field(column, "bytes")
    return column if column.type in (pa.binary(), pa.large_binary()) else None

"""Read one Parquet file: whole, or some of its row groups a chunk at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from viewfuse.batch import Array
from viewfuse.data.limits import Allowance
from viewfuse.data.messages import damage_named
from viewfuse.data.options import ReadOptions
from viewfuse.data.read.cells import build_table
from viewfuse.data.reshape.levels import flat_names
from viewfuse.data.source import CHUNK_ROWS
from viewfuse.data.table import Cells, Table, clean_name, name_columns

_CHUNK_BYTES = 2**26  # Wide rows come fewer at a time, so that memory stays bounded.
_SHORT_TEXT = 64  # Where no shared text has more bytes, the first rows may stand for all.
_FORM = "a Parquet file"


@dataclass(frozen=True)
class Span:
    """Consecutive row groups of a file."""

    path: Path
    groups: tuple[int, ...]
    first_row: int
    rows: int
    row_bytes: int
    partition: tuple[tuple[str, str | None], ...] = ()
    """The columns that folders such as label=wren stand for."""

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[Table]:
        step = max(1, min(CHUNK_ROWS, _CHUNK_BYTES // self.row_bytes))
        start, asked = self.first_row, set(columns or ())
        with damage_named(self.path, _FORM), _open(self.path) as file:
            own = dict(zip(file.schema_arrow.names, _names(file.schema_arrow), strict=True))
            wanted = None if columns is None else [n for n in own if own[n] in asked]
            # One reader over many row groups would keep the memory of them all.
            for group in self.groups:
                for batch in file.iter_batches(step, [group], wanted, use_threads=False):
                    yield self._table(
                        batch.rename_columns([own[n] for n in batch.schema.names]), start
                    )
                    start += len(batch)
            if start != self.first_row + self.rows:
                raise ValueError(f"expected {self.rows:,} rows, found {start - self.first_row:,}")

    def _table(self, batch: pa.RecordBatch, start: int) -> Table:
        names = [*batch.schema.names, *(name for name, _ in self.partition)]
        constants = [pa.repeat(pa.scalar(v, pa.string()), len(batch)) for _, v in self.partition]
        cells = name_columns(str(self.path), names, [*batch.columns, *constants])
        return Table(
            str(self.path), cells, line=lambda row: start + row + 1, folder=self.path.parent
        )


@dataclass(frozen=True)
class Footer:
    names: list[str]
    group_rows: list[int]
    expanded: int
    """The bytes that the rows take once read, at the least."""


def read_footer(path: Path) -> Footer:
    with damage_named(path, _FORM), _open(path) as file:
        metadata = file.metadata
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        expanded = sum(_expanded(file, path, index, group) for index, group in enumerate(groups))
        return Footer(_names(file.schema_arrow), [group.num_rows for group in groups], expanded)


def _expanded(file: pq.ParquetFile, path: Path, index: int, group: pq.RowGroupMetaData) -> int:
    """A text that repeats is stored once, so only the rows can tell how much it takes."""
    total = 0
    for chunk in map(group.column, range(group.num_columns)):
        size, stored, name = 0, chunk.total_uncompressed_size, [chunk.path_in_schema]
        if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page and stored < 2**31:
            step = min(CHUNK_ROWS, _CHUNK_BYTES * group.num_rows // (stored + 1)) + 1
            with _open(path, metadata=file.metadata, read_dictionary=name) as texts:
                for batch in texts.iter_batches(step, [index], name, use_threads=False):
                    size += int(shared_lengths(batch[0]).sum())
                    known = batch[0].dictionary if pa.types.is_dictionary(batch[0].type) else None
                    if known and pc.max(pc.binary_length(known)).as_py() <= _SHORT_TEXT:
                        size = size * group.num_rows // len(batch)
                        break
        total += max(size, stored, 8 * chunk.num_values)
    return total


def shared_lengths(column: Cells) -> Array:
    """The bytes of each text in an Arrow array that may store one text for many cells."""
    kind = column.type
    if pa.types.is_dictionary(kind) and not pa.types.is_primitive(kind.value_type):
        lengths = pc.binary_length(column.dictionary.cast(pa.large_binary()))
        return np.asarray(lengths.take(column.indices).fill_null(0))
    if kind in (pa.string_view(), pa.binary_view()):
        return np.frombuffer(column.buffers()[1] or b"", "<u4")[::4]
    inner = (
        column.flatten() if pa.types.is_struct(kind) else [column.values] if kind.num_fields else []
    )
    return np.concatenate([np.zeros(0, int), *map(shared_lengths, inner)])


def read_parquet(path: Path, options: ReadOptions, allowance: Allowance) -> Table:
    allowance.spend(read_footer(path).expanded, path)
    with damage_named(path, _FORM), _open(path) as file:
        cells = file.read()
    return build_table(str(path), _names(cells.schema), cells.columns, options, folder=path.parent)


def _names(schema: pa.Schema) -> list[str]:
    return [clean_name(name) for name in flat_names(schema.names)]


def _open(path: Path, **options: Any) -> pq.ParquetFile:
    # Unbuffered, the reader would load whole row groups, which may have a million rows.
    return pq.ParquetFile(
        path, pre_buffer=False, buffer_size=2**16, page_checksum_verification=True, **options
    )

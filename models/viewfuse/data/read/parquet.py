"""Read one Parquet file: whole, or some of its row groups a chunk at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from viewfuse.data.limits import Allowance
from viewfuse.data.messages import damage_named
from viewfuse.data.options import ReadOptions
from viewfuse.data.read.cells import build_table
from viewfuse.data.reshape.levels import flat_names
from viewfuse.data.source import CHUNK_ROWS
from viewfuse.data.table import Table, clean_name, name_columns

_CHUNK_BYTES = 2**26  # Wide rows come fewer at a time, so that memory stays bounded.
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
        schema = file.schema_arrow
        expanded = max(sum(g.total_byte_size for g in groups), 8 * metadata.num_rows * len(schema))
        if any(pa.types.is_nested(kind) for kind in schema.types):
            chunks = (group.column(c) for group in groups for c in range(metadata.num_columns))
            expanded = max(expanded, 8 * sum(chunk.num_values for chunk in chunks))
        return Footer(_names(schema), [g.num_rows for g in groups], expanded)


def read_parquet(path: Path, options: ReadOptions, allowance: Allowance) -> Table:
    allowance.spend(read_footer(path).expanded, path)
    with damage_named(path, _FORM), _open(path) as file:
        cells = file.read()
    return build_table(str(path), _names(cells.schema), cells.columns, options, folder=path.parent)


def _names(schema: pa.Schema) -> list[str]:
    return [clean_name(name) for name in flat_names(schema.names)]


def _open(path: Path) -> pq.ParquetFile:
    # Unbuffered, the reader would load whole row groups, which may have a million rows.
    return pq.ParquetFile(
        path, pre_buffer=False, buffer_size=2**16, page_checksum_verification=True
    )

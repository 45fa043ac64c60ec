"""Read a Feather file, which is Arrow's own format."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from viewfuse.data.limits import Allowance
from viewfuse.data.messages import damage_named
from viewfuse.data.options import ReadOptions
from viewfuse.data.read.cells import build_table
from viewfuse.data.read.parquet import shared_lengths
from viewfuse.data.reshape.levels import flat_names
from viewfuse.data.table import Table

_FRAMES = (0xFD2FB528, 0x184D2204)  # How a frame of Zstandard or of LZ4 starts.


def read_feather(path: Path, options: ReadOptions, allowance: Allowance) -> Table:
    with damage_named(path, "a Feather file of version 2"):
        content = path.read_bytes()
        allowance.spend(unpacked := _unpacked_size(content), path)
        cells = pa.ipc.open_file(content).read_all()
        allowance.spend(max(8 * cells.num_rows * cells.num_columns - unpacked, 0), path)
        cells.validate(full=True)  # Arrow trusts a file's offsets.
        chunks = (chunk for column in cells.columns for chunk in column.chunks)
        allowance.spend(sum(shared_lengths(chunk).sum() for chunk in chunks), path)
    names = flat_names(cells.column_names)
    return build_table(str(path), names, cells.columns, options, folder=path.parent)


def _unpacked_size(content: bytes) -> int:
    """Each compressed buffer has its size in the 8 bytes before its frame. pyarrow hides it."""
    words = np.frombuffer(content, "<u4", len(content) // 8 * 2).reshape(-1, 2)
    sizes = words[:-1][np.isin(words[1:, 0], _FRAMES) & (words[1:, 1] > 0)].view("<u8")
    return int(sizes[sizes < 2**40].sum())  # Anything larger is data that looks like a frame.

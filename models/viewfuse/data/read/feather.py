"""Read a Feather file, which is Arrow's own format."""

from pathlib import Path

import pyarrow as pa
import pyarrow.dataset

from viewfuse.data.limits import Allowance
from viewfuse.data.messages import damage_named
from viewfuse.data.options import ReadOptions
from viewfuse.data.read.cells import build_table
from viewfuse.data.reshape.levels import flat_names
from viewfuse.data.table import Table


def read_feather(path: Path, options: ReadOptions, allowance: Allowance) -> Table:
    with damage_named(path, "a Feather file of version 2"), pa.OSFile(str(path)) as file:
        reader, batches = pa.ipc.open_file(file), []
        # Only the number of rows is declared. Texts and lists count as each batch shows them.
        cell_bytes = 8 * len(reader.schema)
        stored = pyarrow.dataset.IpcFileFormat().make_fragment(file)
        allowance.spend(cell_bytes * stored.count_rows(), path)
        for batch in map(reader.get_batch, range(reader.num_record_batches)):
            allowance.spend(max(batch.nbytes - cell_bytes * len(batch), 0), path)
            batch.validate(full=True)  # Arrow trusts a file's offsets.
            batches.append(batch)
        cells = pa.Table.from_batches(batches, reader.schema)
    names = flat_names(cells.column_names)
    return build_table(str(path), names, cells.columns, options, folder=path.parent)

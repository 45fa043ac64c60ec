"""Arrays of text or mixed values, read as the columns of a table are."""

from pathlib import Path

import numpy as np

from viewfuse.data.columns.images import has_image_files
from viewfuse.data.columns.kinds import plan_for_model, plan_lone_column, plan_views
from viewfuse.data.dataset import ViewData
from viewfuse.data.options import Reading, matches
from viewfuse.data.table import Table, column_of, name_columns
from viewfuse.errors import DataError
from viewfuse.inputs.batch import Array


def table_of_array(values: Array, place: str, folder: Path) -> Table:
    if values.dtype.names:
        columns = [column_of(values[name]) for name in values.dtype.names]
        return Table(place, name_columns(place, values.dtype.names, columns), folder=folder)
    if values.ndim > 2:
        raise DataError(f"{place}: expected one or two axes of text, got the shape {values.shape}")
    columns = [column_of(column) for column in values.reshape(len(values), -1).T]
    names = [str(position + 1) for position in range(len(columns))]
    return Table(place, name_columns(place, names, columns), named=False, folder=folder)


def views_of_table(name: str, table: Table, reading: Reading) -> dict[str, ViewData]:
    """A table with nothing but one view's columns."""
    spec, options = reading.spec(name), reading.options
    if spec is not None:
        plans = {name: plan_for_model(spec, table.names, table)}
    elif not table.named and len(table.names) == 1 and _is_prose(name, table, reading):
        plans = {name: plan_lone_column(table, "1", "text")}
    else:
        plans = plan_views(name, table.names, table, reading)
    return {view: plan.read(table, options) for view, plan in plans.items()}


def _is_prose(name: str, table: Table, reading: Reading) -> bool:
    if matches(name, reading.options.categorical) or has_image_files(table, "1"):
        return False
    lengths = [len(cell.split()) for cell in table.text("1").drop_null()[:1000].to_pylist()]
    return matches(name, reading.options.text) or float(np.mean(lengths or [0])) > 1.5

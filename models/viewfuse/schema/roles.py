"""The columns of the training table that are in no view."""

from viewfuse.schema.record import Record


class ColumnRoles(Record):
    label: str | None = None
    id: str | None = None
    group: str | None = None
    time: str | None = None
    """The column that orders the rows. A date is a feature as well."""
    steps: str | None = None
    """The column that orders a recording's samples, in a table with a row for each."""
    unused: tuple[str, ...] = ()

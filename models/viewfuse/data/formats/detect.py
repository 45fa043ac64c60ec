"""Tell files apart by their names, and read any table whole."""

from pathlib import Path
from typing import TYPE_CHECKING

from viewfuse.data.formats.encoding import COMPRESSED
from viewfuse.data.limits import Allowance
from viewfuse.data.names import natural_order
from viewfuse.data.options import Reading

if TYPE_CHECKING:
    from viewfuse.data.table import Table

FORMS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat", ".data"), "text"),
    **dict.fromkeys((".xlsx", ".xlsm"), "workbook"),
    **dict.fromkeys((".parquet", ".pq", ".parq"), "parquet"),
    ".npy": "npy",
    ".npz": "npz",
    ".mat": "mat",
}
TABLES = ("text", "workbook", "parquet")


def form_of(path: Path) -> str | None:
    if path.suffix.lower() in COMPRESSED:
        return "text" if FORMS.get(Path(path.stem).suffix.lower()) == "text" else None
    return FORMS.get(path.suffix.lower())


def stem_of(path: Path) -> str:
    if path.is_dir():
        return path.name
    return Path(path.stem).stem if path.suffix.lower() in COMPRESSED else path.stem


def entries_of(folder: Path) -> list[Path]:
    """A folder's entries in natural order, without what Spark, Office and file managers leave."""
    found = [entry for entry in folder.iterdir() if not entry.name.startswith((".", "_", "~$"))]
    return sorted(found, key=lambda entry: natural_order(stem_of(entry)))


def read_table(
    path: Path, reading: Reading, allowance: Allowance, *, as_written: bool = False
) -> "Table":
    """`as_written` keeps every cell of a text file as text, as a table of labels needs."""
    form = form_of(path)
    if form == "parquet":
        from viewfuse.data.formats.parquet import read_parquet

        return read_parquet(path, allowance)
    if form == "workbook":
        from viewfuse.data.formats.excel import read_workbook

        return read_workbook(path, reading, allowance)
    from viewfuse.data.formats.csv import read_delimited

    return read_delimited(path, reading, allowance, as_written)

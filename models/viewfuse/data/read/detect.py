"""Tell files apart by their names, and read any table whole."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import BadZipFile

from viewfuse.data.limits import Allowance
from viewfuse.data.names import natural_order
from viewfuse.data.options import Reading
from viewfuse.data.read.encoding import COMPRESSED, zipped_files

if TYPE_CHECKING:
    from viewfuse.data.table import Table

FORMS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat", ".data"), "text"),
    **dict.fromkeys((".xlsx", ".xlsm"), "workbook"),
    **dict.fromkeys((".parquet", ".pq", ".parq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".feather", ".arrow"), "feather"),
    **dict.fromkeys((".h5ad", ".h5mu"), "annotated"),
    ".ts": "ts",
    ".npy": "npy",
    ".npz": "npz",
    ".mat": "mat",
}
TABLES = ("text", "workbook", "parquet", "jsonl", "feather", "ts")


def form_of(path: Path) -> str | None:
    if path.suffix.lower() not in COMPRESSED:
        return FORMS.get(path.suffix.lower())
    inner = [path.stem]
    if path.suffix.lower() == ".zip" and Path(path.stem).suffix.lower() not in FORMS:
        with suppress(OSError, BadZipFile):
            # pandas gives the table in rows.zip the name rows, with no ending.
            inner = [f"{n}.csv" if n == path.stem else n for n in zipped_files(path)]
    form = FORMS.get(Path(inner[0]).suffix.lower()) if len(inner) == 1 else None
    return form if form in ("text", "jsonl", "ts") else None


def stem_of(path: Path) -> str:
    if path.is_dir():
        return path.name
    inner = Path(path.stem)
    packed = path.suffix.lower() in COMPRESSED and inner.suffix.lower() in FORMS
    return inner.stem if packed else path.stem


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
        from viewfuse.data.read.parquet import read_parquet

        return read_parquet(path, reading.options, allowance)
    if form == "feather":
        from viewfuse.data.read.feather import read_feather

        return read_feather(path, reading.options, allowance)
    if form == "jsonl":
        from viewfuse.data.read.jsonl import read_json_lines

        return read_json_lines(path, reading.options, allowance)
    if form == "ts":
        from viewfuse.data.read.ts import read_ts

        return read_ts(path, reading.options, allowance)
    if form == "workbook":
        from viewfuse.data.read.excel import read_workbook

        return read_workbook(path, reading, allowance)
    from viewfuse.data.read.csv import read_delimited

    return read_delimited(path, reading, allowance, as_written)

"""Read the sheets of an Excel workbook."""

import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook, SheetTypeEnum

from viewfuse.data.limits import Allowance
from viewfuse.data.messages import damage_named, listed, shown
from viewfuse.data.names import REMARKS, label_candidates
from viewfuse.data.options import Reading, matches
from viewfuse.data.read.cells import build_table
from viewfuse.data.read.header import Row, find_heading
from viewfuse.data.table import Column, Table, column_of
from viewfuse.errors import DataError
from viewfuse.schema.cells import cell_text
from viewfuse.schema.numerals import decimal_mark
from viewfuse.schema.spelling import fold

_REFERENCE = re.compile(rb"""\sr\s*=\s*["']([A-Za-z]{0,7})([0-9]{1,10})["']""")
_CELL_BYTES = 64  # What a cell takes in calamine's grid and in Python's lists together.

Sheets = dict[str, list[list[Any]]]


def read_workbook(path: Path, reading: Reading, allowance: Allowance) -> Table:
    return _one_table(path, _load(path, allowance), reading)


def read_sheets(path: Path, reading: Reading, allowance: Allowance) -> Table | dict[str, Table]:
    """The sheets by name, where those are the names of labels or views. Else the one table."""
    sheets, options = _load(path, allowance), reading.options
    skipped = (*options.ignore, *REMARKS, "notes")
    names = [name for name, grid in sheets.items() if len(grid) > 1 and not matches(name, skipped)]
    # One column called labels, beside a table that has its own, only lists the classes.
    headers = [str(cell) for name in names for cell in sheets[name][0] if len(sheets[name][0]) > 1]
    marked = label_candidates(names) or [n for n in names if matches(n, [options.label or ""])]
    labelled = any(len(sheets[n][0]) > 1 or not label_candidates(headers) for n in marked)
    if options.sheet is None and len(names) > 1 and (labelled or any(map(reading.spec, names))):
        upright = reading.given(transpose=None)
        tables = {n: _table(path, sheets, n, upright if n in marked else reading) for n in names}
        unread = [
            n for n in sheets if sheets[n] and n not in names and not matches(n, options.ignore)
        ]
        notes = [f"{path}: left out the sheets {listed(unread)}"] if unread else []
        first = tables[names[0]]
        return tables | {names[0]: replace(first, notes=(*notes, *first.notes))}
    return _one_table(path, sheets, reading)


def _load(path: Path, allowance: Allowance) -> Sheets:
    with damage_named(path, "an Excel workbook"):
        allowance.spend_on_archive(path)
        allowance.spend(_CELL_BYTES * _cells_spanned(path), path)
        with CalamineWorkbook.from_path(str(path)) as book:
            return {
                sheet.name: book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
                for sheet in book.sheets_metadata
                if sheet.typ == SheetTypeEnum.WorkSheet
            }


def _one_table(path: Path, sheets: Sheets, reading: Reading) -> Table:
    name, notes = _choose_sheet(path, sheets, reading.options.sheet)
    table = _table(path, sheets, name, reading)
    return replace(table, notes=(*notes, *table.notes))


def _table(path: Path, sheets: Sheets, name: str, reading: Reading) -> Table:
    place = f"{path}, sheet {shown(name)}" if len(sheets) > 1 else str(path)
    grid, skip = sheets[name], reading.options.skip_rows or 0
    rows = (
        Row(line, [cell_text(cell) or "" for cell in cells])
        for line, cells in enumerate(grid[skip:], skip + 1)
    )
    heading = find_heading(rows, place, reading)
    first = heading.body[0].line
    body = list(zip(*grid[first - 1 :], strict=True))
    typed = (c.strip() for cells in body for c in cells[:2000] if isinstance(c, str))
    mark = reading.options.decimal or decimal_mark(typed)
    columns = [_column(cells, mark) for cells in body]
    return build_table(
        place,
        heading.names,
        columns,
        reading.options,
        line=lambda row: first + row,
        decimal=mark,
        folder=path.parent,
        notes=heading.notes,
    )


def _column(cells: tuple[Any, ...], mark: str | None) -> Column:
    """Among numbers typed as text, a true number takes their mark: else 1.234 would be 1234."""
    values = [None if cell == "" else cell for cell in cells]
    if mark == "," and any(isinstance(cell, str) for cell in values):
        values = [(cell_text(c) or "").replace(".", ",") if type(c) is float else c for c in values]
    return column_of(values)


def _choose_sheet(path: Path, sheets: Sheets, asked: str | None) -> tuple[str, list[str]]:
    used = [name for name, grid in sheets.items() if grid]
    # A sheet of remarks has one row or one column.
    tables = [name for name in used if min(len(sheets[name]), len(sheets[name][0])) > 1] or used
    if asked is not None:
        found = [name for name in sheets if fold(name) == fold(asked)]
        if not found and len(used) > 1:
            raise DataError(f"{path} has no sheet {shown(asked)}: it has {listed(sheets)}")
        return (found or used or list(sheets))[0], []
    if not tables:
        raise DataError(f"{path} has no rows", code="no_rows")
    if len(tables) > 1:
        raise DataError(
            f"{path} has tables on the sheets {listed(tables)}: choose one with --sheet, or if "
            "each is a view, save one file per view in a folder",
            code="ambiguous",
        )
    unread = [name for name in used if name != tables[0]]
    note = f"{path}: read the sheet {shown(tables[0])}, and left out {listed(unread)}"
    return tables[0], [note] if unread else []


def _cells_spanned(path: Path) -> int:
    """A sheet is loaded as a full grid, so one cell in a far corner can take gigabytes."""
    total = 0
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            rows, columns, tail = 0, 0, b""
            with archive.open(member) as file:
                while block := file.read(2**20):
                    found = [pair for pair in _REFERENCE.findall(tail + block) if pair[0]]
                    rows = max([rows, *(int(digits) for _, digits in found)])
                    columns = max([columns, *map(_column_number, {pair[0] for pair in found})])
                    tail = block[-64:]
            total += rows * columns
    return total


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters.upper())))

"""Read the sheets of an Excel workbook."""

import re
import zipfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from viewfuse.data.limits import Allowance
from viewfuse.data.messages import damage_named, listed, shown
from viewfuse.data.names import REMARKS, label_candidates
from viewfuse.data.options import Reading, matches
from viewfuse.data.read.cells import build_table
from viewfuse.data.read.header import Row, find_heading
from viewfuse.data.table import Cells, Table, column_of
from viewfuse.errors import DataError
from viewfuse.schema.cells import cell_text
from viewfuse.schema.numerals import decimal_mark
from viewfuse.schema.spelling import fold

_REFERENCE = re.compile(rb"""\sr\s*=\s*["']([A-Za-z]{1,7})([0-9]{1,10})["']""")
_SHARED_USE = re.compile(rb"""t=["']s["'][^<]*<[\w:]*v>([0-9]+)<""")
_CELL_BYTES = 64  # What a cell takes in calamine's grid and in Python's lists together.
_TEXT_COPIES = 3  # calamine, Python and Arrow each hold a cell's text.

Sheets = dict[str, list[list[Any]]]


def read_workbook(path: Path, reading: Reading, allowance: Allowance) -> Table:
    sheets = _load(path, reading.options.sheet, allowance)
    [table] = _tables(path, sheets, {_choose_sheet(path, sheets, reading): reading}).values()
    return table


def read_sheets(path: Path, reading: Reading, allowance: Allowance) -> Table | dict[str, Table]:
    """The sheets by name, where those are the names of labels or views. Else the one table."""
    sheets, options = _load(path, reading.options.sheet, allowance), reading.options
    skipped = (*options.ignore, *REMARKS, "notes")
    names = [name for name, grid in sheets.items() if len(grid) > 1 and not matches(name, skipped)]
    # One column called labels, beside a table that has its own, only lists the classes.
    headers = [str(cell) for name in names for cell in sheets[name][0] if len(sheets[name][0]) > 1]
    marked = label_candidates(names) or [n for n in names if matches(n, [options.label or ""])]
    labelled = any(len(sheets[n][0]) > 1 or not label_candidates(headers) for n in marked)
    if options.sheet is None and len(names) > 1 and (labelled or any(map(reading.spec, names))):
        upright = reading.given(transpose=None)
        return _tables(path, sheets, {n: upright if n in marked else reading for n in names})
    name = _choose_sheet(path, sheets, reading)
    return _tables(path, sheets, {name: reading})[name]


def _load(path: Path, asked: str | None, allowance: Allowance) -> Sheets:
    """A hidden sheet counts as one empty row unless it is asked for, so that a note names it."""
    with damage_named(path, "an Excel workbook"):
        allowance.spend_on_archive(path)
        allowance.spend(_expanded(path), path)
        with CalamineWorkbook.from_path(str(path)) as book:
            return {
                sheet.name: book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
                if sheet.visible == SheetVisibleEnum.Visible
                or fold(sheet.name) == fold(asked or "")
                else [[]]
                for sheet in book.sheets_metadata
                if sheet.typ == SheetTypeEnum.WorkSheet
            }


def _tables(path: Path, sheets: Sheets, chosen: dict[str, Reading]) -> dict[str, Table]:
    tables = {name: _table(path, sheets, name, reading) for name, reading in chosen.items()}
    first, options = next((name, reading.options) for name, reading in chosen.items())
    unread = [n for n in sheets if sheets[n] and n not in chosen and not matches(n, options.ignore)]
    if unread and options.sheet is None:
        read = f"read the sheet {shown(first)}, and " if len(chosen) == 1 else ""
        note = f"{path}: {read}left out the sheets {listed(unread)}"
        tables[first] = replace(tables[first], notes=(note, *tables[first].notes))
    return tables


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
    fields = {"decimal": mark, "folder": path.parent, "notes": heading.notes}
    return build_table(place, heading.names, columns, reading.options, line=first.__add__, **fields)


def _column(cells: tuple[Any, ...], mark: str | None) -> Cells:
    """Among numbers typed as text, a true number takes their mark: else 1.234 would be 1234."""
    values = [None if cell == "" else cell for cell in cells]
    if mark == "," and any(isinstance(cell, str) for cell in values):
        values = [(cell_text(c) or "").replace(".", ",") if type(c) is float else c for c in values]
    return column_of(values)


def _choose_sheet(path: Path, sheets: Sheets, reading: Reading) -> str:
    used, asked = [name for name, grid in sheets.items() if any(grid)], reading.options.sheet
    if not used:
        raise DataError(
            f"{path} has no rows, unless on a hidden sheet: see --sheet", code="no_rows"
        )
    if asked is not None:
        found = [name for name in sheets if fold(name) == fold(asked)]
        if not found and len(used) > 1:
            raise DataError(f"{path} has no sheet {shown(asked)}: it has {listed(sheets)}")
        return (found or used)[0]
    # A sheet of remarks has one row or one column.
    tables = [name for name in used if min(len(sheets[name]), len(sheets[name][0])) > 1] or used
    if len(tables) > 1:
        raise DataError(
            f"{path} has tables on the sheets {listed(tables)}: choose one with --sheet, or if "
            "each is a view, save one file per view in a folder",
            code="ambiguous",
        )
    return tables[0]


def _expanded(path: Path) -> int:
    """A sheet is loaded as a full grid out to its last cell, with a copy of each shared text."""
    cells, uses, texts = 0, Counter[bytes](), list[int]()
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if member.lower().endswith("sharedstrings.xml"):
                texts = list(map(len, re.split(rb"<(?:\w+:)?si\b", archive.read(member))[1:]))
                continue
            rows, columns, tail = 0, 0, b""
            with archive.open(member) as file:
                while block := file.read(2**20):
                    found = _REFERENCE.findall(tail + block)
                    rows = max([rows, *(int(digits) for _, digits in found)])
                    columns = max([columns, *map(_column_number, {pair[0] for pair in found})])
                    uses.update(_SHARED_USE.findall(tail + block))
                    tail = block[-64:]
            cells += rows * columns
    copied = sum(texts[int(index)] * count for index, count in uses.items())
    return _CELL_BYTES * cells + _TEXT_COPIES * copied


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters.upper())))

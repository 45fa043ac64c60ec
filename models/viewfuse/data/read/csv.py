"""Read CSV and its relatives: by pyarrow where the rows are regular, else line by line."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from viewfuse.data.limits import Allowance
from viewfuse.data.messages import shown
from viewfuse.data.names import is_id_like, label_candidates
from viewfuse.data.options import Reading, ReadOptions, matches
from viewfuse.data.read import header
from viewfuse.data.read.cells import build_table
from viewfuse.data.read.encoding import read_utf8
from viewfuse.data.read.header import Heading, Row
from viewfuse.data.table import Column, Table, clean_name
from viewfuse.errors import DataError
from viewfuse.schema.numerals import decimal_mark, looks_numeric, plain_pattern
from viewfuse.schema.spelling import fold

# A comma comes late, since it may be the decimal mark of a file with another delimiter.
_DELIMITERS = "\t;|,"
_NULLS = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None", "?", "-"]
_LONGEST_CELL = 2**24  # The csv module's own limit is too small for a long text or embedding.


@dataclass(frozen=True)
class _Text:
    place: str
    content: bytes
    skip: int = 0
    """The number of lines above the first that is read."""
    delimiter: str = ","

    def lines(self) -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(self.content), encoding="utf-8", newline="")

    def records(self, strict: bool = False) -> Iterator[Row]:
        """Every record but blank lines, with the line on which it starts."""
        lines: Iterator[str] = islice(self.lines(), self.skip, None)
        if self.delimiter == " ":
            lines = (line.strip() for line in lines)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=strict)
        line = self.skip + 1
        try:
            for cells in reader:
                if cells:
                    yield Row(line, cells)
                line = self.skip + reader.line_num + 1
        except csv.Error as error:
            raise DataError(
                f"{self.place}, row {line:,}: a quote is not closed ({error})"
            ) from None


def read_delimited(path: Path, reading: Reading, allowance: Allowance, as_written: bool) -> Table:
    options = reading.options
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    content, notes = read_utf8(path, options.encoding, allowance)
    text = _with_delimiter(_Text(str(path), content, options.skip_rows or 0), options)
    heading = header.find_heading(text.records(), text.place, reading)
    text = replace(text, skip=heading.body[0].line - 1)
    names = heading.names or [str(position + 1) for position in range(heading.width)]
    free = [] if as_written else _measurements([clean_name(name) for name in names], reading)
    regular = [r.cells for r in heading.body if len(r.cells) == heading.width][: header.TYPING_ROWS]
    mark = options.decimal or decimal_mark(cells[p] for cells in regular for p in free)
    # Where semicolons part the cells, 1.234 may well be a thousand and more.
    doubt = "?" if text.delimiter == ";" else None
    plain = re.compile(plain_pattern(mark or ".") + "".join(f"|{re.escape(n)}" for n in _NULLS))
    numeric = {p for p in free if p and all(plain.fullmatch(cells[p]) for cells in regular)}
    columns = _read_regular(text, heading, numeric if mark or not doubt else set(), mark or ".")
    if columns is None:
        columns = _read_by_line(text, heading.width)
    if mark is None:
        strings = [columns[p] for p in free if columns[p].type == pa.string()]
        mark = decimal_mark(filter(None, (c for s in strings for c in _spread_sample(s))))
    dialect = replace(text, content=b"")

    def line(row: int) -> int:
        # Only messages need this, so the file is read again rather than kept in memory.
        again = read_utf8(path, options.encoding, Allowance(options.size_limit))[0]
        rows = islice(_data_rows(replace(dialect, content=again), heading.width), row, None)
        return next((found.line for found in rows), row + 1)

    return build_table(
        text.place,
        heading.names,
        columns,
        options,
        line=line,
        decimal=mark or doubt,
        folder=path.parent,
        notes=(*notes, *heading.notes),
    )


def _measurements(names: list[str], reading: Reading) -> list[int]:
    """The columns whose spelling cannot matter. In any other, 007 must stay as it is written."""
    options = reading.options
    keys = filter(None, (options.label, options.id, options.group))
    asked = (*options.categorical, *options.text, *keys)
    spelled = {
        fold(name)
        for spec in reading.views
        for position in spec.categories
        for feature in (spec.features[position] if spec.features else str(position + 1),)
        for name in (feature, f"{spec.name}.{feature}")
    }
    return [
        position
        for position, name in enumerate(names)
        if not (is_id_like(name) or label_candidates([name]) or fold(name) in spelled)
        and not (matches(name, asked) or str(position + 1) in asked)
    ]


def _spread_sample(column: Column) -> list[str | None]:
    return column.take(list(range(0, len(column), len(column) // 500 + 1))).to_pylist()


def _with_delimiter(text: _Text, options: ReadOptions) -> _Text:
    # Excel reads and writes a first line such as "sep=;".
    declared = re.match(rb'"?sep=([\t -~])"?[\r\n]', text.content[:10], re.IGNORECASE)
    if declared:
        return replace(text, skip=max(text.skip, 1), delimiter=declared[1].decode())
    if options.delimiter:
        return replace(text, delimiter=options.delimiter)
    start = list(islice(text.lines(), text.skip, text.skip + 100))
    filled = [line.strip() for line in start if line.strip()]
    if _is_lone_column(filled):
        if options.decimal is None:
            doubtful = next(line for line in filled[1:] if "," in line)
            raise DataError(
                f"{text.place}: below its one name, {shown(doubtful)} may be one number or two: "
                "pass --decimal , or --delimiter ,",
                code="ambiguous",
            )
        return replace(text, delimiter=";" if options.decimal == "," else ",")
    best, most = None, 0
    for delimiter in (d for d in _DELIMITERS if any(d in line for line in start)):
        rows = [Row(0, cells) for cells in csv.reader(start, delimiter=delimiter) if any(cells)]
        width, count = header.common_width(rows) if rows else (0, 0)
        if width > 1 and count > most:
            best, most = delimiter, count
    if best is None:
        words = [word for line in filled[len(filled) // 2 :] for word in line.split()]
        spaced = 2 * len(words) > 3 * (len(filled) - len(filled) // 2)
        best = " " if spaced and 2 * sum(map(looks_numeric, words)) > len(words) else "\t"
    return replace(text, delimiter=best)


def _is_lone_column(lines: list[str]) -> bool:
    """Whether the lines could be one name above numbers with decimal commas."""
    return (
        any("," in line for line in lines[1:])
        and not re.search(f"[{_DELIMITERS}]", lines[0])
        and all(re.fullmatch(r"-?[0-9]+(,[0-9]+)?", line) for line in lines[1:])
    )


def _read_regular(
    text: _Text, heading: Heading, numeric: set[int], mark: str
) -> list[Column] | None:
    """The columns by pyarrow, or None if it would not read the file as `_read_by_line` does."""
    content, quoted = text.content, b'"' in text.content
    if heading.width == 1 or text.delimiter == " ":
        return None
    if quoted and (content.count(b'"') % 2 or f'{text.delimiter} "'.encode() in content):
        return None
    offset = sum(len(line.encode()) for line in islice(text.lines(), text.skip))
    names = [str(position) for position in range(heading.width)]
    for floats in (numeric, set()) if numeric else (numeric,):
        with suppress(pa.ArrowInvalid):
            return pyarrow.csv.read_csv(
                pa.py_buffer(content).slice(offset),
                pyarrow.csv.ReadOptions(
                    column_names=names, block_size=min(max(2**21, 4096 * heading.width), 2**28)
                ),
                pyarrow.csv.ParseOptions(delimiter=text.delimiter, newlines_in_values=quoted),
                pyarrow.csv.ConvertOptions(
                    column_types={
                        name: pa.float64() if position in floats else pa.string()
                        for position, name in enumerate(names)
                    },
                    null_values=_NULLS,
                    decimal_point=mark,
                    check_utf8=False,
                ),
            ).columns
    return None


def _read_by_line(text: _Text, width: int) -> list[Column]:
    rows, pieces = _data_rows(text, width), []
    while block := [row.cells for row in islice(rows, 2**18 // width + 1)]:
        pieces.append([pa.array(cells, pa.string()) for cells in zip(*block, strict=True)])
    return [pa.chunked_array([piece[p] for piece in pieces], pa.string()) for p in range(width)]


def _is_comment(cells: list[str]) -> bool:
    """A row such as "#77,1" is a short row of data, and must be reported."""
    return cells[0].startswith(("# ", "##") if len(cells) > 1 else "#")


def _data_rows(text: _Text, width: int) -> Iterator[Row]:
    for line, cells in text.records(strict=text.content.count(b'"') % 2 == 1):
        if len(cells) == width:
            yield Row(line, cells)
        elif not "".join(cells).strip() or _is_comment(cells):
            continue
        elif len(cells) > width and not "".join(cells[width:]).strip():
            yield Row(line, cells[:width])
        else:
            raise DataError(
                f"{text.place}, row {line:,}: expected {width:,} cells, got {len(cells):,}, "
                f"starting with {shown(cells[0])}: mend or remove the row, or see --delimiter "
                f"(read as {text.delimiter!r}) and --skip-rows"
            )

"""Read CSV and its relatives. pyarrow parses columns where rows are regular, and else cells."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from viewfuse.data.limits import GIB, Allowance
from viewfuse.data.messages import shown
from viewfuse.data.names import is_id_like, label_candidates
from viewfuse.data.options import Reading, ReadOptions, matches
from viewfuse.data.read.cells import build_table
from viewfuse.data.read.encoding import read_utf8
from viewfuse.data.read.header import TYPING_ROWS, Row, common_width, find_heading
from viewfuse.data.table import Cells, Table, clean_name, is_text
from viewfuse.errors import DataError
from viewfuse.schema.numerals import decimal_mark, looks_numeric, plain_pattern
from viewfuse.schema.spelling import fold

FORMULA = "'*(?:[\t- \x85\xa0\u2000-\u200a\u202f\u3000]*[=+@＝＋＠－-]|[\t\r])"
"""How a cell starts that is written after an apostrophe, so that no spreadsheet runs it."""

# A comma comes late, since it may be the decimal mark of a file with another delimiter.
_DELIMITERS = "\t;|,"
_NULLS = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None", "?", "-"]
_ROW_COPIES = 64  # A row is copied so often that it may take only this part of the size limit.


@dataclass(frozen=True)
class _Text:
    path: Path
    content: bytes
    options: ReadOptions
    skip: int
    """The number of lines above the first that is read."""
    delimiter: str = ","

    def open(self) -> IO[str]:
        return io.TextIOWrapper(io.BytesIO(self.content), encoding="utf-8")

    def rows(self) -> Iterator[Row]:
        """Every row but blank lines, whatever its width, with the line on which it starts."""
        file, line, rest = self.open(), self.skip + 1, ""
        longest = int(min(self.options.size_limit * GIB / _ROW_COPIES, GIB / 8))
        next(islice(file, self.skip, self.skip), None)
        while more := file.read(min(max(2**16, 4 * len(rest)), longest + 1 - len(rest))):
            lines, done = (rest + more).split("\n"), 0
            for cells in _split(rest + more, self.delimiter):
                own = lines[done : done + 1 + "".join(cells).count("\n")]
                as_quoted = (cell.rstrip(" ").replace('"', '""') for cell in cells if "\n" in cell)
                if len(own) > 1 and not all(cell in "\n".join(own) for cell in as_quoted):
                    break  # A stray quote ran on to the start of another cell.
                yield from [Row(line + done, cells)] if any(own) else ()
                done += len(own)
            line, rest = line + done, "\n".join(lines[done:])
        if len(rest) > longest:
            raise DataError(
                f"{self.path}, row {line:,} is longer than {longest / 2**20:,.3g} MiB, the limit "
                "for one row: close its quote, or raise --size-limit if you have the memory",
                code="too_large",
            )
        if rest:
            raise DataError(f"{self.path}, row {line:,}: a quote is not closed")


def read_delimited(path: Path, reading: Reading, allowance: Allowance, as_written: bool) -> Table:
    options = reading.options
    text = _open(path, options, allowance)
    heading = find_heading(text.rows(), str(path), reading)
    width, skip = heading.width, heading.body[0].line - 1
    names = heading.names or [str(position + 1) for position in range(width)]
    free = [] if as_written else _measurements([clean_name(name) for name in names], reading)
    regular = [row.cells for row in heading.body if len(row.cells) == width][:TYPING_ROWS]
    mark = options.decimal or decimal_mark(cells[p] for cells in regular for p in free)
    # Where semicolons part the cells, 1.234 may well be a thousand and more.
    doubt = "?" if text.delimiter == ";" else None
    plain = re.compile(plain_pattern(mark or ".") + "".join(f"|{re.escape(n)}" for n in _NULLS))
    numeric = {p for p in free if p and all(plain.fullmatch(cells[p]) for cells in regular)}
    numeric = numeric if mark or not doubt else set()
    columns = _columns(replace(text, skip=skip), width, numeric, mark or ".")
    spread = list(range(0, len(columns[0]), len(columns[0]) // 500 + 1))
    strings = (columns[p].take(spread).to_pylist() for p in free if is_text(columns[p]))
    mark = mark or decimal_mark(cell for cells in strings for cell in cells)

    def line(row: int) -> int:
        # Only messages need this, so the file is read again rather than kept in memory.
        again = replace(_open(path, options, Allowance(options.size_limit)), skip=skip)
        return next((found.line for found in islice(_data_rows(again, width), row, None)), row + 1)

    fields = {"line": line, "decimal": mark or doubt, "folder": path.parent, "notes": heading.notes}
    return build_table(str(path), heading.names, columns, options, **fields)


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


def _open(path: Path, options: ReadOptions, allowance: Allowance) -> _Text:
    """The text with its delimiter, and with spaces and quotes as pyarrow expects them."""
    content = read_utf8(path, options.encoding, allowance)
    content += b"" if content.endswith(b"\n") else b"\n"
    # Excel reads and writes a first line such as "sep=;".
    declared = re.match(rb'"?sep=([\t -~])"?[\r\n]', content, re.IGNORECASE)
    text = _Text(path, content, options, max(options.skip_rows or 0, bool(declared)))
    delimiter = declared[1].decode() if declared else options.delimiter or _find_delimiter(text)
    if delimiter == " ":
        padding = rb'("[^"\r\n]*")|(?<![^\r\n])[ \t]+|[ \t]+(?=[\r\n])| +(?= )'
        content = re.sub(padding, rb"\1", content)
    edge = rf"[{re.escape(delimiter)}\r\n]".encode()
    # The rewriting is slow, so quick searches first show whether a cell could need it.
    opened = b"'" in content and re.search(rb"'(?<![^ %b]')" % edge[1:-1], content)
    if opened or (b'"' in content and b' "' in content):
        double, single = rb'"[^"]*(?:""[^"]*)*"', rb"(?:''|\\'|[^'\r\n])*+"
        quoted = rb"(?:^|(?<=%b)) *(?:(%b)|'(%b)'(?= *%b))" % (edge, double, single, edge)
        content = re.sub(quoted, _in_double_quotes, content)
    return replace(text, content=content, delimiter=delimiter)


def _in_double_quotes(cell: re.Match[bytes]) -> bytes:
    return cell[1] or b'"%b"' % re.sub(rb"['\\]'", b"'", cell[2]).replace(b'"', b'""')


def _find_delimiter(text: _Text) -> str:
    start = "".join(islice(io.StringIO(text.open().read(2**20)), text.skip, text.skip + 100))
    lines = [line.strip() for line in start.split("\n") if line.strip()]
    doubtful = next((line for line in lines[1:] if "," in line), None)
    numbers = all(re.fullmatch(r"-?[0-9]+(,[0-9]+)?", line) for line in lines[1:])
    if doubtful and numbers and not re.search(f"[{_DELIMITERS}]", lines[0]):
        if text.options.decimal is None:
            raise DataError(
                f"{text.path}: below its one name, {shown(doubtful)} may be one number or two: "
                "pass --decimal , or --delimiter ,",
                code="ambiguous",
            )
        return ";" if text.options.decimal == "," else ","
    best, most = None, 0
    for delimiter in (d for d in _DELIMITERS if d in start):
        # The added quote ends a cell that the sample cuts, or starts a row that is not whole.
        width, count = common_width(filter(any, _split(start + '\n"\n', delimiter)))
        if width > 1 and count > most:
            best, most = delimiter, count
    lower = lines[len(lines) // 2 :]
    words = [] if best else " ".join(lower).split()
    spaced = 2 * len(words) > 3 * len(lower) and 2 * sum(map(looks_numeric, words)) > len(words)
    return best or (" " if spaced else "\t")


def _split(text: str, delimiter: str) -> list[list[str]]:
    """The whole rows of a text. pyarrow takes rows of one width, so each cell gets a line."""
    end = f"{delimiter}\0{delimiter}"
    flat = text.replace("\n", end).replace(delimiter, "\n").encode()
    [column] = _parse(flat, [pa.string()], len(flat), delimiter=delimiter, ignore_empty_lines=False)
    column = pc.replace_substring(pc.replace_substring(column, "\n", delimiter), end, "\n")
    cells = _unguarded(column).to_pylist()
    ends = pc.indices_nonzero(pc.equal(column, "\0")).to_pylist()
    return [cells[before + 1 : after] for before, after in pairwise([-1, *ends])]


def _parse(
    content: Any, types: list[pa.DataType], block: int, mark: str = ".", **dialect: Any
) -> list[Cells]:
    named = {str(position): kind for position, kind in enumerate(types)}
    return csv.read_csv(
        pa.py_buffer(content),
        csv.ReadOptions(column_names=list(named), block_size=block),
        csv.ParseOptions(**dialect),
        csv.ConvertOptions(
            column_types=named, null_values=_NULLS, decimal_point=mark, check_utf8=False
        ),
    ).columns


def _unguarded(column: Cells) -> Cells:
    guarded = is_text(column) and pc.any(pc.starts_with(column, "'")).as_py()
    return pc.replace_substring_regex(column, f"^'({FORMULA})", r"\1") if guarded else column


def _columns(text: _Text, width: int, numeric: set[int], mark: str) -> list[Cells]:
    content, quoted = text.content, b'"' in text.content
    above = re.match(rb"(?:[^\r\n]*(?:\r\n?|\n)){%d}" % text.skip, content)
    # pyarrow would let a quote that is not closed swallow the rest of the file.
    if above and not (quoted and content.count(b'"', above.end()) % 2):
        body, block = memoryview(content)[above.end() :], min(max(2**21, 4096 * width), 2**28)
        dialect = {"delimiter": text.delimiter, "newlines_in_values": quoted}
        for floats in (numeric, set()) if numeric else (numeric,):
            types = [pa.float64() if p in floats else pa.string() for p in range(width)]
            with suppress(pa.ArrowInvalid):
                columns = _parse(body, types, block, mark, **dialect)
                return list(map(_unguarded, columns)) if b"'" in content else columns
    rows, pieces = _data_rows(text, width), []
    while some := [row.cells for row in islice(rows, 2**18 // width + 1)]:
        pieces.append([pa.array(cells, pa.string()) for cells in zip(*some, strict=True)])
    return [pa.chunked_array([piece[p] for piece in pieces], pa.string()) for p in range(width)]


def _data_rows(text: _Text, width: int) -> Iterator[Row]:
    for line, cells in text.rows():
        # A row such as "#77,1" is a short row of data, and must be reported.
        comment = cells[0].startswith(("# ", "##") if len(cells) > 1 else "#")
        if len(cells) != width and (comment or not "".join(cells).strip()):
            continue
        if len(cells) < width or "".join(cells[width:]).strip():
            raise DataError(
                f"{text.path}, row {line:,}: expected {width:,} cells, got {len(cells):,}, "
                f"starting with {shown(cells[0])}: mend or remove the row, or see --delimiter "
                f"(read as {text.delimiter!r}) and --skip-rows"
            )
        yield Row(line, cells[:width])

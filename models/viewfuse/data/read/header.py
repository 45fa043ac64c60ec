"""Tell a table's title and header from its data, by its first rows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from viewfuse.data.messages import shown
from viewfuse.data.options import Reading
from viewfuse.data.reshape.levels import are_levels, join_levels
from viewfuse.errors import DataError
from viewfuse.schema.numerals import NO_NUMBER_WORDS, looks_numeric
from viewfuse.schema.spelling import fold

TYPING_ROWS = 40  # Enough to tell a column of numbers, and cheap in a table of many columns.
_SURE_RUN = 5  # A row of data hardly counts 0, 1, 2, 3, 4 by chance.
_TITLE_ROWS = 30  # Instruments write a preamble of up to about a page.
_SAMPLE_CELLS, _SAMPLE_ROWS = 10_000, 400  # The first rows are parsed in Python, which is slow.


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Heading:
    names: list[str] | None
    """One per cell of a data row, or None if there is no header."""
    width: int
    body: list[Row]
    """The first rows of data, trimmed."""
    notes: tuple[str, ...]


def find_heading(records: Iterable[Row], place: str, reading: Reading) -> Heading:
    options = reading.options
    every = _sample(records)
    rows = [row for row in every if any(row.cells)]
    if not rows:
        raise DataError(f"{place} has no rows", code="no_rows")
    profile = _RowProfile(rows, reading)
    if not options.transpose and options.header is not False and (lower := profile.lower_header()):
        return _two_rows(every, rows, lower, place)
    if options.transpose:  # The first row becomes a column, so it is set apart whatever it holds.
        header: bool | None = True
        named: int | None = 0 if options.skip_rows is not None else profile.dense_rows()[0]
    else:
        header, named = options.header, None if options.header is False else profile.named_row()
    first = 0 if options.skip_rows is not None else profile.first_row() if named is None else named
    if header is None:
        header = first == named or profile.is_header(first, place)
    while not header and first and profile.fits(rows[first - 1]):
        first -= 1  # A sparse row of data can look like a title.
    notes = [f"{place}: skipped the title above row {rows[first].line}"] if first else []
    if header or first:
        body = [row for row in every if row.line >= rows[first].line + header]
    else:
        body = [row for row in every if row.line >= rows[0].line or len(row.cells) == profile.width]
    if not any(any(row.cells) for row in body):
        raise DataError(f"{place} has a header and no rows", code="no_rows")
    if not header:
        if options.header is None:
            notes.append(f"{place} has no header: row {body[0].line} is data (see --header)")
        return Heading(None, profile.width, body, tuple(notes))
    names = _spread(rows[first], body, profile.width)
    if len(_runs(names)) > 1 and not options.transpose:
        notes.append(
            f"{place}: row {rows[first].line} only numbers the columns, which count from 1"
        )
        return Heading(None, len(names), body, tuple(notes))
    return Heading(names, len(names), body, tuple(notes))


def _two_rows(every: list[Row], rows: list[Row], lower: int, place: str) -> Heading:
    above, below, after = rows[lower - 1 : lower + 2]
    names, last = join_levels(above.cells, below.cells), below.line
    # pandas gives the name of the index a row of its own.
    if not any(after.cells[1:]) and not any(looks_numeric(c) for c in after.cells):
        names[0], last = after.cells[0], after.line
    body = [row for row in every if row.line > last]
    if not any(any(row.cells) for row in body):
        raise DataError(f"{place} has a header and no rows", code="no_rows")
    notes = [f"{place}: skipped the title above row {above.line}"] if lower > 1 else []
    notes.append(
        f"{place}: read row {above.line} as views, and row {below.line} as their features: if the "
        f"first is a title, pass --skip-rows {below.line - 1}"
    )
    return Heading(names, len(names), body, tuple(notes))


def _runs(names: Sequence[str]) -> list[int]:
    """The lengths of the runs 0, 1, 2 with which pandas heads frames that it put side by side."""
    runs: list[int] = []
    for name in names:
        if name == "0":
            runs.append(1)
        elif runs and name == str(runs[-1]):
            runs[-1] += 1
        elif name or runs:
            return []
    return runs


def common_width(rows: Sequence[Row]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it. Later rows win a tie."""
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0]


def _sample(records: Iterable[Row]) -> list[Row]:
    rows, cells, filled = [], 0, 0
    for line, found in records:
        rows.append(Row(line, [cell.strip() for cell in found]))
        cells += len(found) if any(found) else 0
        filled += any(found)
        if filled > _SAMPLE_ROWS or (cells > _SAMPLE_CELLS and len(rows) > _TITLE_ROWS + 10):
            break
    return rows


def _spread(header: Row, body: list[Row], width: int) -> list[str]:
    """The header's names over the body's cells. R leaves out the name of the row names."""
    names = list(header.cells)
    while len(names) > width and not names[-1]:
        names.pop()
    used = max(position for row in body for position, cell in enumerate(row.cells, 1) if cell)
    if len(names) == width - 1 and used >= width:
        return ["", *names]
    return names + [""] * (width - len(names) if used <= len(names) else 0)


class _RowProfile:
    """What the lower rows show a row of data to be like."""

    def __init__(self, rows: list[Row], reading: Reading) -> None:
        self.rows, self.reading = rows, reading
        self.empty = NO_NUMBER_WORDS | {word.lower() for word in reading.options.missing}
        self.width = common_width(rows)[0]
        full = [row.cells for row in rows if len(row.cells) == self.width]
        lower = list(zip(*full[min(len(full) // 2, _TITLE_ROWS) :], strict=True))
        self.span = sum(any(column) for column in lower)
        self.numeric = []
        for position, column in enumerate(lower):
            filled = [cell for cell in column[:TYPING_ROWS] if cell.lower() not in self.empty]
            if 2 * sum(map(looks_numeric, filled)) > len(filled):
                self.numeric.append(position)

    def named_row(self) -> int | None:
        """The first row that names a column which is looked for."""
        options = self.reading.options
        known = {"id", "label", "labels"}
        asked = (options.label, options.id, options.group)
        known |= {fold(name) for name in asked if name and name != "none"}
        for spec in self.reading.views:
            known |= {fold(f"{spec.name}.{feature}") for feature in spec.features or ()}
        data_rows = 0
        searched = 1 if options.skip_rows is not None else _TITLE_ROWS
        for index, row in enumerate(self.rows[:searched]):
            if not self._dense(row):
                continue
            cells = [cell for cell in row.cells if fold(cell) in known and not looks_numeric(cell)]
            if cells and not self._recurs(index, row.cells.index(cells[0])):
                return index
            data_rows += self._wordy(row) or not self.numeric or self.fits(row)
            if data_rows > 1 or (self._wordy(row) and not self._apart(index)):
                break
        return None

    def lower_header(self) -> int | None:
        """The second row of a header that has two."""
        for index, (above, row) in enumerate(pairwise(self.rows[:-1][:_TITLE_ROWS]), 1):
            if not self.numeric or (self._dense(above) and self._count(above)[1]):
                return None
            below = self.rows[index + 1]
            if row.line == above.line + 1 and are_levels(above.cells, row.cells):
                if self._wordy(below) and any(below.cells[1:]):
                    continue
                # A model may have been trained with the upper row as a title.
                known = {name for spec in self.reading.views for name in spec.features or ()}
                titled = known & set(row.cells) and not any(map(self.reading.spec, above.cells))
                return None if titled else index
        return None

    def dense_rows(self) -> list[int]:
        return [index for index, row in enumerate(self.rows) if self._dense(row)] or [0]

    def first_row(self) -> int:
        """The first row below the title."""
        dense = self.dense_rows()
        for index, below in pairwise(dense[:_TITLE_ROWS]):
            if not (self._apart(index) and self._wordy(self.rows[below])):
                return index
        return dense[-1]

    def is_header(self, index: int, place: str) -> bool:
        row, below = self.rows[index], self.rows[index + 1 :]
        if not below:
            return not any(map(looks_numeric, row.cells))
        if len(row.cells) == self.width - 1:
            return True
        if not self.numeric:
            return not any(self._recurs(index, position) for position in range(len(row.cells)))
        words, numbers = self._count(row)
        if words > numbers:
            if len(self.numeric) > 1 and self._wordy(below[0]):
                raise DataError(
                    f"{place}: rows {row.line} and {below[0].line} both look like a header: keep "
                    f"one, or pass --skip-rows {below[0].line - 1} to start at the second, or "
                    "--transpose if each column is a sample",
                    code="ambiguous",
                )
            return True
        verdict = self._numbered_header(row, below) if numbers else False
        if verdict is None or (words and not verdict):
            column = next((p for p in self.numeric if self._is_word(row.cells[p])), self.numeric[0])
            raise DataError(
                f"{place}, row {row.line}, column {column + 1} ({shown(row.cells[column])}): "
                "the row may be a header or data: pass --header or --no-header",
                code="ambiguous",
            )
        return verdict

    def fits(self, row: Row) -> bool:
        """Whether a row could be data."""
        spaced = any(" " in cell for cell in row.cells) and not self._dense(row)
        return len(row.cells) == self.width and not self._count(row)[0] and not spaced

    def _numbered_header(self, row: Row, below: list[Row]) -> bool | None:
        """Whether numbers such as 0, 1, 2 or wavelengths name the columns; None if in doubt."""
        positions = [p for p in self.numeric if p < len(row.cells) and looks_numeric(row.cells[p])]
        names = [row.cells[p] for p in positions]
        lower = [
            [r.cells[p] for r in below[:TYPING_ROWS] if len(r.cells) == self.width]
            for p in positions
        ]
        from_one = names == [str(n + 1) for n in range(len(names))]
        runs = [len(names)] if from_one else _runs(names)
        if runs:
            if runs[0] >= _SURE_RUN or (not row.cells[0] and all(r.cells[0] for r in below)):
                return True
            if runs[0] > 1 and all(
                any("." in c or "," in c for c in own) for own in lower[: runs[0]]
            ):
                return True if runs[0] > 2 or len(runs) == 1 else None
            # "1,2" is as likely the first id and its label, but "0,1,2" is worth a question.
            return None if runs[0] > 2 else False
        values = [_loosely(name) for name in names]
        ordered = values in (sorted(set(values)), sorted(set(values), reverse=True))
        if len(names) < 4 or len(below) < 5 or not ordered:
            return False
        others = [[_loosely(c) for c in column if looks_numeric(c)] or [0.0] for column in lower]
        apart = [
            not 2 * min(column) - max(column) <= value <= 2 * max(column) - min(column)
            for value, column in zip(values, others, strict=True)
        ]
        return None if 2 * sum(apart) > len(apart) else False

    def _dense(self, row: Row) -> bool:
        filled = sum(map(bool, row.cells))
        if any(row.cells[self.width + 1 :]) or len(row.cells) < self.width - 1:
            return False
        if row.cells[0].startswith("#") and len(row.cells) != self.width:
            return False
        return 2 * filled > self.span or (self.span == 2 == self.width and not row.cells[0])

    def _apart(self, index: int) -> bool:
        """Whether a row differs from the next as a title would: shorter, or above a gap."""
        if index + 1 == len(self.rows):
            return False
        row, below = self.rows[index : index + 2]
        shorter = sum(map(bool, row.cells)) != sum(map(bool, below.cells)) and bool(row.cells[0])
        return shorter or below.line > row.line + 1 or self.span == 1 or row.cells[0][:1] == "#"

    def _recurs(self, index: int, position: int) -> bool:
        row = self.rows[index].cells
        cell = row[position : position + 1]
        return any(cell) and any(
            other.cells[position : position + 1] == cell and (other.cells != row or len(row) == 1)
            for other in self.rows[index + 1 :]
        )

    def _is_word(self, cell: str) -> bool:
        return cell.lower() not in self.empty and not looks_numeric(cell)

    def _count(self, row: Row) -> tuple[int, int]:
        """The words and the numbers that a row has where the data has numbers."""
        cells = [row.cells[position] for position in self.numeric if position < len(row.cells)]
        return sum(map(self._is_word, cells)), sum(map(looks_numeric, cells))

    def _wordy(self, row: Row) -> bool:
        words, numbers = self._count(row)
        return words > numbers


def _loosely(number: str) -> float:
    try:
        return float(number.replace(",", "."))
    except ValueError:
        return 0.0

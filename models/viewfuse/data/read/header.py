"""Tell a table's title and header from its data, by its first rows."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from viewfuse.data.messages import shown
from viewfuse.data.options import Reading
from viewfuse.data.reshape.levels import are_levels, join_levels
from viewfuse.errors import DataError
from viewfuse.schema.numerals import NO_NUMBER_WORDS, looks_numeric, read_number
from viewfuse.schema.spelling import fold

TYPING_ROWS = 40  # Enough to tell a column of numbers, and cheap in a table of many columns.
_SURE_RUN = 5  # A row of data hardly counts 0, 1, 2, 3, 4 by chance.
_TITLE_ROWS = 30  # Instruments write a preamble of up to about a page.
_SAMPLE_CELLS, _SAMPLE_ROWS = 10_000, 400  # The first rows are judged in Python, which is slow.
_TEMPORAL = re.compile(r"\d+([-/.])\w+\1\d+\b|[+-]?\d+(:\d\d| days?\b)").match


class Row(NamedTuple):
    line: int
    cells: list[str]


class Heading(NamedTuple):
    names: list[str] | None
    """One per cell of a data row, or None if there is no header."""
    width: int
    body: list[Row]
    """The first rows of data, trimmed."""
    notes: tuple[str, ...]


def find_heading(records: Iterable[Row], place: str, reading: Reading) -> Heading:
    options, every = reading.options, _sample(records)
    rows = [row for row in every if any(row.cells)]
    if not rows:
        raise DataError(f"{place} has no rows", code="no_rows")
    profile = _Profile(rows, place, reading)
    lower = None if options.transpose or options.header is False else profile.lower_header()
    top, header = (lower - 1, True) if lower else profile.start()
    names, line, width = rows[top].cells, rows[top].line, profile.width
    notes = [f"{place}: skipped the title above row {line}"] if top else []
    if not header:
        body = [row for row in every if row.line >= line or (not top and len(row.cells) == width)]
        if options.header is None:
            notes.append(f"{place} has no header: row {body[0].line} is data (see --header)")
        return Heading(None, width, body, tuple(notes))
    if lower:
        below, after = rows[lower : lower + 2]
        notes.append(
            f"{place}: read row {line} as views, and row {below.line} as their features: if the "
            f"first is a title, pass --skip-rows {below.line - 1}"
        )
        names, line = join_levels(names, below.cells), below.line
        # pandas gives the name of the index a row of its own.
        if not any(after.cells[1:]) and not looks_numeric(after.cells[0]):
            names[0], line = after.cells[0], after.line
    elif options.header is None and not options.transpose:
        profile.refuse_second_header(top)
    if line == rows[-1].line:
        raise DataError(f"{place} has a header and no rows", code="no_rows")
    body = [row for row in every if row.line > line]
    names = names if lower else _spread(names, body, width)
    if len(_runs(names)) > 1 and not options.transpose:
        notes.append(f"{place}: row {line} only numbers the columns, which count from 1")
        return Heading(None, len(names), body, tuple(notes))
    return Heading(names, len(names), body, tuple(notes))


def common_width(rows: Iterable[Sequence[str]]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it. Later rows win a tie."""
    return (Counter([*map(len, rows)][::-1]).most_common(1) or [(0, 0)])[0]


def _sample(records: Iterable[Row]) -> list[Row]:
    rows, cells, filled = [], 0, 0
    for line, found in records:
        rows.append(Row(line, [cell.strip() for cell in found]))
        cells, filled = cells + len(found) * any(found), filled + any(found)
        if filled > _SAMPLE_ROWS or (cells > _SAMPLE_CELLS and filled > _TITLE_ROWS + 10):
            break
    return rows


def _spread(names: list[str], body: list[Row], width: int) -> list[str]:
    """The header's names over the body's cells. R leaves out the name of the row names."""
    while len(names) > width and not names[-1]:
        names = names[:-1]
    if len(names) < width and any(any(row.cells[len(names) :]) for row in body):
        return ["", *names] if len(names) == width - 1 else names
    return names + [""] * (width - len(names))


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


class _Profile:
    """What the lower rows show a row of data to be like."""

    def __init__(self, rows: list[Row], place: str, reading: Reading) -> None:
        self.rows, self.place, self.reading = rows, place, reading
        self.empty = NO_NUMBER_WORDS | {word.lower() for word in reading.options.missing}
        self.width = common_width(row.cells for row in rows)[0]
        full = [row.cells for row in rows if len(row.cells) == self.width]
        lower = list(zip(*full[min(len(full) // 2, _TITLE_ROWS) :][:TYPING_ROWS], strict=True))
        self.span = sum(any(column) for column in lower)
        filled = [[cell for cell in column if cell.lower() not in self.empty] for column in lower]
        self.numeric = {p for p, c in enumerate(filled) if 2 * sum(map(looks_numeric, c)) > len(c)}
        others = ((p, cells) for p, cells in enumerate(filled) if p not in self.numeric)
        self.temporal = {p for p, cells in others if cells and all(map(_TEMPORAL, cells))}
        self.typed = self.numeric | self.temporal
        named = [(spec.name, spec.features) for spec in reading.views if spec.features]
        self.features = {fold(n) for view, own in named for f in own for n in (f, f"{view}.{f}")}
        self.narrowest = min((len(own) for _, own in named), default=0)

    def start(self) -> tuple[int, bool]:
        """The first row below the title, and whether it is a header."""
        options, rows = self.reading.options, self.rows
        titled = options.skip_rows is None
        dense = [i for i, row in enumerate(rows[: _TITLE_ROWS + 1]) if self._dense(row)] or [0]
        dense = dense if titled else [0]
        if options.transpose:  # The first row becomes a column, whatever it holds.
            return dense[0], True
        data_rows = 0
        for index in dense if options.header is not False else ():
            if self._names_features(index) or self._names_key(index):
                return index, True
            wordy = self._wordy(rows[index])
            data_rows += wordy or not self.typed or self._fits(rows[index])
            if data_rows > 1 or (wordy and not self._apart(index)):
                break
        starts = (i for i, j in pairwise(dense) if not (self._apart(i) and self._wordy(rows[j])))
        first = next(starts, dense[-1])
        header = self._is_header(first) if options.header is None else options.header
        while not header and first and self._fits(rows[first - 1]):
            first -= 1  # A sparse row of data can look like a title.
        return first, header

    def lower_header(self) -> int | None:
        """The second row of a header that has two."""
        for index, (above, row) in enumerate(pairwise(self.rows[:-1][:_TITLE_ROWS]), 1):
            if not self.numeric or (self._dense(above) and self._count(above)[1]):
                return None
            below = self.rows[index + 1]
            adjacent = row.line == above.line + 1
            is_last = not (self._wordy(below) and any(below.cells[1:]))
            if adjacent and is_last and are_levels(above.cells, row.cells):
                # A model may have been trained with the upper row as a title.
                titled = self._known(row.cells) and not any(map(self.reading.spec, above.cells))
                return None if titled else index
        return None

    def refuse_second_header(self, index: int) -> None:
        """Units and a survey's questions are words that the columns below them never hold."""
        header, *body = self.rows[index:]
        full = [row.cells for row in body[1:] if len(row.cells) == self.width]
        if not full or body[0].cells == header.cells or self._count(body[0])[1]:
            return
        foreign, native = self._count(body[0])
        for cell, *below in zip(body[0].cells, *full, strict=False):
            seen = Counter(map(fold, below[1:]))  # Some surveys have a third such row.
            # Good and Turing: the share of values seen once is the chance of a new one.
            if cell.lower() not in self.empty and 20 * [*seen.values()].count(1) < len(below) - 7:
                foreign, native = foreign + (fold(cell) not in seen), native + (fold(cell) in seen)
        if foreign > max(native, 1) and not self._known(cells[0] for cells in full):
            raise DataError(
                f"{self.place}: rows {header.line} and {body[0].line} both look like a header: "
                f"remove row {body[0].line}, or pass --skip-rows {body[0].line - 1} to start at "
                "it, --header if it is data, or --transpose if each column is a sample",
                code="ambiguous",
            )

    def _known(self, cells: Iterable[str]) -> set[str]:
        return self.features.intersection(map(fold, cells)) if self.features else set()

    def _names_features(self, index: int) -> bool:
        """Whether a row has the model's names. Numbers count unless the data has as many."""
        cells = self.rows[index].cells
        known = self._known(cells)
        if len(known) < min(2, self.span) or not all(map(looks_numeric, known)):
            return len(known) >= min(2, self.span or 1)
        below = (row.cells for row in self.rows[index + 1 :] if row.cells != cells)
        by_chance = max(map(len, map(self.features.intersection, below)), default=0)
        return len(known) > max(by_chance, self.narrowest / 2)

    def _names_key(self, index: int) -> bool:
        options = self.reading.options
        keys = {"id", "label", "labels", options.label, options.id, options.group} - {"none"}
        keys = {fold(name) for name in keys if name and not looks_numeric(name)}
        found = (p for p, cell in enumerate(self.rows[index].cells) if fold(cell) in keys)
        return any(not self._recurs(index, position) for position in found)

    def _is_header(self, index: int) -> bool:
        row = self.rows[index]
        if index + 1 == len(self.rows):
            return not any(map(looks_numeric, row.cells))
        if len(row.cells) == self.width - 1:
            return True
        if not self.typed:
            return not any(self._recurs(index, position) for position in range(len(row.cells)))
        words, values = self._count(row)
        strays = [p for p in sorted(self.typed) if p < len(row.cells) and self._is_word(row, p)]
        if words > values or self.temporal.intersection(strays):
            return True
        verdict = self._is_numbered(row, self.rows[index + 1 :])
        if verdict is None or (words and not verdict):
            column = min(strays or self.numeric)
            raise DataError(
                f"{self.place}, row {row.line}, column {column + 1} ({shown(row.cells[column])}): "
                "the row may be a header or data: pass --header or --no-header",
                code="ambiguous",
            )
        return verdict

    def _is_numbered(self, row: Row, below: list[Row]) -> bool | None:
        """Whether numbers such as 0, 1, 2 or wavelengths name the columns; None if in doubt."""
        own = [p for p, cell in enumerate(row.cells) if p in self.numeric and looks_numeric(cell)]
        full = [r.cells for r in below[:TYPING_ROWS] if len(r.cells) == self.width]
        names, lower = [row.cells[p] for p in own], [[cells[p] for cells in full] for p in own]
        from_one = own and names == [str(n + 1) for n in range(len(names))]
        if runs := [len(names)] if from_one else _runs(names):
            if runs[0] >= _SURE_RUN or (not row.cells[0] and all(r.cells[0] for r in below)):
                return True
            if runs[0] > 1 and all(re.search("[.,]", "".join(c)) for c in lower[: runs[0]]):
                return True if runs[0] > 2 or len(runs) == 1 else None
            # "1,2" is as likely the first id and its label, but "0,1,2" is worth a question.
            return None if runs[0] > 2 else False
        values = _loosely(names)
        if len(own) < 4 or len(below) < 5 or sorted(set(values)) not in (values, values[::-1]):
            return False
        ranges = zip(values, map(_loosely, lower), strict=True)
        near = sum(2 * min(c) - max(c) <= value <= 2 * max(c) - min(c) for value, c in ranges)
        return None if 2 * near < len(values) else False

    def _fits(self, row: Row) -> bool:
        """Whether a row could be data."""
        spaced = any(" " in cell for cell in row.cells) and not self._dense(row)
        return len(row.cells) == self.width and not self._count(row)[0] and not spaced

    def _dense(self, row: Row) -> bool:
        if any(row.cells[self.width + 1 :]) or len(row.cells) < self.width - 1:
            return False
        if row.cells[0].startswith("#") and len(row.cells) != self.width:
            return False
        filled = sum(map(bool, row.cells))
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
        below = (r.cells for r in self.rows[index + 1 :] if r.cells != row or len(row) == 1)
        return bool(row[position]) and any(c[position:][:1] == [row[position]] for c in below)

    def _is_word(self, row: Row, position: int) -> bool:
        """Whether a cell is a word, in a column of numbers or of dates and times."""
        cell = row.cells[position]
        dated = position in self.temporal and _TEMPORAL(cell)
        return cell.lower() not in self.empty and not looks_numeric(cell) and not dated

    def _count(self, row: Row) -> tuple[int, int]:
        """The words and the values that a row has where the data has numbers, dates or times."""
        filled = (p for p, cell in enumerate(row.cells) if cell.lower() not in self.empty)
        words = [self._is_word(row, position) for position in filled if position in self.typed]
        return sum(words), len(words) - sum(words)

    def _wordy(self, row: Row) -> bool:
        words, values = self._count(row)
        return words > values


def _loosely(cells: list[str]) -> list[float]:
    return [read_number(c.replace(",", "."), ".") or 0 for c in cells if looks_numeric(c)] or [0]

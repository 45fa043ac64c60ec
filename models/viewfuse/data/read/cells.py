"""From a file's names and columns to a table, without the rows that are no data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from viewfuse.data.messages import counted, listed
from viewfuse.data.names import bare
from viewfuse.data.options import ReadOptions
from viewfuse.data.reshape.transposed import transposed
from viewfuse.data.table import (
    Cells,
    Table,
    clean_name,
    is_number,
    is_text,
    is_unnamed,
    name_columns,
    to_mask,
)
from viewfuse.schema.numerals import EMPTY_WORDS, looks_numeric, read_number

_TOTALS = {"total", "totals", "grandtotal", "sum", "mean", "average", "avg", "summe", "gesamt"}
# These could be ids, as Max is, and count only beside one of the above.
_STATISTICS = {"min", "max", "median", "sd", "std", "stdev", "count", "n"}
_CHECKED_COLUMNS = 15  # Enough to tell a total, and cheap in a wide table.


def build_table(
    place: str,
    names: Sequence[str] | None,
    columns: Sequence[Cells],
    options: ReadOptions,
    **fields: Any,
) -> Table:
    """`fields` are those of `Table`."""
    if options.transpose and names is not None:
        table = transposed(Table(place, None, **fields), names, columns, options)
    else:
        table = Table(place, name_columns(place, names, columns), names is not None, **fields)
    return _without_totals(_without_repeated_header(table))


def _without_repeated_header(table: Table) -> Table:
    """Files that were put end to end, and printed pages, have the header again among the rows."""
    names = [name for name in table.names if not is_unnamed(name)] if table.named else []
    words = [name for name in names if not looks_numeric(name)]
    if not words or not all(is_text(table[name]) for name in words):
        return table
    rows = np.flatnonzero(to_mask(pc.match_substring(table[words[-1]], words[-1].split()[0])))
    for name in names:
        if not len(rows):
            break
        cells = replace(table, cells=table.cells.select([name]).take(rows)).text(name)
        rows = rows[[clean_name(cell or "") == name for cell in cells.to_pylist()]]
    if not len(rows):
        return table
    note = f"skipped {counted(len(rows), 'repeat')} of the header, first {table.at(rows[0])}"
    kept = table.keep(~np.isin(np.arange(len(table)), rows))
    return replace(kept, notes=(*table.notes, note))


def _without_totals(table: Table) -> Table:
    """A spreadsheet may end in rows that have a word such as Total, and sums or means."""
    worded = [name for name in table.names if is_text(table[name])]
    found: dict[int, str] = {}
    for row in reversed(range(1, len(table))) if worded else ():
        cells = {name: (table[name][row].as_py() or "").strip() for name in worded}
        words = {
            n: c for n, c in cells.items() if c.lower() not in EMPTY_WORDS and not looks_numeric(c)
        }
        if not any(cells.values()) and len(table) - row <= len(_STATISTICS):
            continue  # Empty rows may lie between and below them.
        name, word = next(iter(words.items()), ("", ""))
        if len(words) != 1 or bare(word) not in _TOTALS | _STATISTICS:
            break
        if to_mask(pc.equal(table.text(name), word)).sum() > 1:
            break  # A word that other rows have too is a class or a category.
        found[row] = word
    for start in sorted(found):
        totals = [row for row in found if row >= start and bare(found[row]) in _TOTALS]
        if totals and all(_sums_up(table, start, row) for row in totals):
            rows = sorted(row for row in found if row >= start)
            note = f"left out {listed(map(found.get, rows))} as a summary, from {table.at(start)}"
            kept = table.keep(~np.isin(np.arange(len(table)), rows))
            return replace(kept, notes=(*table.notes, note))
    worded_as_totals = (row for row in found if bare(found[row]) in _TOTALS)
    notes = (f"{table.at(row)} is data: its numbers sum up no rows" for row in worded_as_totals)
    return replace(table, notes=(*table.notes, *notes))


def _sums_up(table: Table, end: int, row: int) -> bool:
    """Whether most of a row's numbers are the sum, mean or count of the rows before `end`."""
    mark, verdicts = "," if table.decimal == "," else ".", []
    for name in (n for n in table.names if is_text(table[n]) or is_number(table[n])):
        own = mark if is_text(table[name]) else "."
        cells = table.text(name).fill_null("")
        if (value := read_number(cells[row].as_py(), own)) is None:
            continue
        above = np.array([read_number(cell, own) for cell in cells[:end].to_pylist()], float)
        above = above[np.isfinite(above)]
        if len(above):
            # A sheet rounds what it shows. The spread keeps an ordinary value from passing so.
            unit = 10.0 ** -len(np.format_float_positional(value).partition(".")[2])
            slack = np.minimum([unit * len(above) ** 0.5, unit / 2, 0], above.std() / 10)
            summaries = [above.sum(), above.mean(), len(above)]
            verdicts.append(bool(np.isclose(summaries, value, rtol=1e-6, atol=slack).any()))
        if len(verdicts) == _CHECKED_COLUMNS:
            break
    return 2 * sum(verdicts) > len(verdicts) or not verdicts

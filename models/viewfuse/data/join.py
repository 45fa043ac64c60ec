"""Line up the rows of several tables: by their ids, or else by position."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from viewfuse.batch import Array
from viewfuse.data.apply.paths import has_files
from viewfuse.data.ids import first_duplicate
from viewfuse.data.infer import roles
from viewfuse.data.messages import counted, listed, shown
from viewfuse.data.names import is_id_like
from viewfuse.data.options import ReadOptions
from viewfuse.data.table import Cells, Table, to_mask
from viewfuse.errors import DataError
from viewfuse.schema.spelling import as_in_r, match_spellings

SHARED_IDS = 0.5  # Views may each lack many rows, while unrelated columns share few values.
_SPELLING = r"^x?0*([0-9])|\.0+$|[^\pL\pN]"
_KEY_COLUMNS = 4  # A table this narrow holds little but keys and labels.


@dataclass(frozen=True)
class Joined:
    ids: Cells | None
    rows: dict[str, Array]
    """For each table, its row for every joined row, or -1."""
    notes: list[str]


def find_id_columns(
    tables: Mapping[str, Table], free: Mapping[str, Sequence[str]], options: ReadOptions
) -> dict[str, str]:
    """Each table's id column among its `free` ones, where it has one."""
    asked = options.id if options.id != "none" else None
    found = {
        name: roles.find_column(table, asked) if asked else roles.named_id(free[name])
        for name, table in tables.items()
    }
    ids = {name: column for name, column in found.items() if column}
    if asked and tables and not ids:
        roles.require_column(next(iter(tables.values())), asked, "--id")
    # An id column that went unseen would leave shuffled rows joined by position.
    likely = {n: _likely_ids(tables, n, free[n]) for n in tables if n not in ids}
    seeds = [next(iter(ids.items()))] if ids else [(n, c) for n in likely for c in likely[n]]
    for seed, column in seeds:
        known = tables[seed].text(column)
        others = {
            name: other
            for name in likely
            for other in reversed(likely[name])
            if name != seed and overlap(tables[name].text(other), known) >= SHARED_IDS
        }
        if ids or others:
            ids |= {seed: column} | others
            break
    for name in tables.keys() - ids.keys():
        own = [column for column in likely[name] if column not in roles.index_columns(tables[name])]
        guess = roles.guess_id(tables[name], own)
        ids |= {name: guess} if guess else {}
    return ids if options.id else _with_counters(tables, ids)


def join_rows(
    tables: Mapping[str, Table],
    ids: Mapping[str, str],
    filled: Mapping[str, Array],
    places: Mapping[str, str],
    led: bool,
) -> Joined:
    """Rows take the order of the first entry of `filled`, which marks each table's rows in use.

    `led` says that the first is the table of labels, whose order a table with no ids follows.
    """
    keyed = [name for name in filled if name in ids]
    if not keyed:
        return Joined(None, _by_position(filled, places), [])
    texts = {name: _checked_ids(tables[name], ids[name], filled[name]) for name in keyed}
    known, notes, found = texts[keyed[0]], list[str](), {}
    for name in keyed:
        found[name], known = _locate(texts[name], known, places[name], places[keyed[0]], notes)
    rows = {name: np.full(len(known), -1) for name in filled}
    for name in keyed:
        rows[name][found[name]] = np.flatnonzero(filled[name])
    loose = [name for name in filled if name not in ids]
    if loose:
        ordered = all((np.diff(positions) > 0).all() for positions in found.values())
        if not ordered and not (led and keyed[0] == next(iter(filled))):
            raise DataError(
                f"{places[loose[0]]} has no ids, and the tables that have differ in their order: "
                "give it an id column, or pass --id none to take all rows by position",
                code="ambiguous",
            )
        lined = _by_position({name: filled[name] for name in (keyed[0], *loose)}, places)
        used = filled[keyed[0]][lined[keyed[0]]]
        for name in loose:
            rows[name][: len(texts[keyed[0]])] = lined[name][used]
        lacking = ", ".join(places[name] for name in loose)
        notes.append(f"no ids in {lacking}: took the rows to be in the order of {places[keyed[0]]}")
    return Joined(known, rows, notes)


def _likely_ids(tables: Mapping[str, Table], name: str, free: Sequence[str]) -> list[str]:
    table = tables[name]
    indexes = roles.index_columns(table)
    own = [column for column in free if column not in indexes]
    narrowest = min((other.names for other in tables.values()), key=len)
    shared = narrowest if len(narrowest) <= _KEY_COLUMNS and table.named else []
    columns = [c for c in own if c == own[0] or is_id_like(c) or c in shared]
    columns += [c for c in indexes if not roles.is_counter(table, c)]
    return [c for c in columns if roles.could_be_ids(table, c) and not has_files(table, c)]


def _with_counters(tables: Mapping[str, Table], ids: dict[str, str]) -> dict[str, str]:
    """A saved index that counts 0, 1, 2 is an id only beside indexes that were shuffled."""
    indexes = {n: c for n in tables for c in roles.index_columns(tables[n])[:1] if n not in ids}
    counters = {n: c for n, c in indexes.items() if roles.is_counter(tables[n], c)}
    ids = ids or {
        n: c for n, c in indexes.items() if n not in counters and roles.could_be_ids(tables[n], c)
    }
    orders = [tables[name].text(column).drop_null() for name, column in ids.items()]
    for name, column in counters.items():
        own = tables[name].text(column).drop_null()
        if not orders or overlap(orders[0], own) < 1 or all(own.equals(o) for o in orders):
            continue
        shuffled = not all(order.equals(orders[0]) for order in orders)
        if not shuffled and len(own) == len(orders[0]):
            other = tables[next(iter(ids))].place
            raise DataError(
                f"{tables[name].at(0, column)}: this index has the ids of {other} in another "
                "order: pass --id index to join the rows by it, or --id none to go by position",
                code="ambiguous",
            )
        ids = ids | {name: column}
    return ids


def overlap(some: Cells, others: Cells) -> float:
    """The share of the shorter column's values that both have, however R or Excel spelled them."""
    some, others = (
        pc.replace_substring_regex(pc.utf8_lower(c.drop_null()), _SPELLING, r"\1").unique()
        for c in (some, others)
    )
    return int(to_mask(pc.is_in(some, others)).sum()) / max(min(len(some), len(others)), 1)


def _checked_ids(table: Table, column: str, filled: Array) -> Cells:
    table = table.keep(filled)
    ids = table.text(column)
    if ids.null_count:
        raise DataError(
            f"{table.at(int(to_mask(ids.is_null()).argmax()), column)}: the id is empty"
        )
    row = first_duplicate(ids)
    if row is not None:
        raise DataError(
            f"{table.at(row, column)}: the id {shown(ids[row].as_py())} is a duplicate of row "
            f"{table.line(ids.index(ids[row]).as_py()):,}: keep one of them, choose another column "
            "with --id, or pass --id none to take rows by position (for a long table, see --long)",
            code="duplicate_id",
        )
    return ids


def _locate(
    ids: Cells, known: Cells, place: str, first: str, notes: list[str]
) -> tuple[Array, Cells]:
    """Each id's position in `known`, which grows by those that it lacks."""
    found = np.array(pc.fill_null(pc.index_in(ids, known), -1), dtype=np.int64)
    # A spreadsheet turns 007 into 7, and R 1-A into X1.A. Only ids with no exact partner, and one
    # like it, pair up.
    for form in (str, as_in_r):
        lost = np.flatnonzero(found < 0)
        if not len(lost):
            break
        spare = np.setdiff1d(np.arange(len(known)), found)
        own, theirs = ids.take(lost).to_pylist(), known.take(spare).to_pylist()
        pairs = _pairs([*map(form, own)], [*map(form, theirs)])
        for a, b in pairs:
            found[lost[a]] = spare[b]
        if pairs:
            notes.append(
                f"{place}: matched {counted(len(pairs), 'id')} with another spelling, such as "
                f"{shown(own[pairs[0][0]])} to {shown(theirs[pairs[0][1]])}"
            )
    new = np.flatnonzero(found < 0)
    if len(new) == len(ids) > 0:
        raise DataError(
            f"{place} shares no id with {first}: it has {listed(ids[:3].to_pylist())} against "
            f"{listed(known[:3].to_pylist())}; name the column with --id, or pass --id none to "
            "take rows by position"
        )
    found[new] = len(known) + np.arange(len(new))
    return found, pa.concat_arrays([known, ids.take(new)])


def _pairs(own: list[str], theirs: list[str]) -> list[tuple[int, int]]:
    """The positions of texts that are each other's only match."""
    back, uses = match_spellings(theirs, own), (Counter(own), Counter(theirs))
    found = [(a, b) for a, b in enumerate(match_spellings(own, theirs)) if b >= 0 and back[b] == a]
    return [(a, b) for a, b in found if uses[0][own[a]] == uses[1][theirs[b]] == 1]


def _by_position(filled: Mapping[str, Array], places: Mapping[str, str]) -> dict[str, Array]:
    """An empty row is a missing view where the count of rows needs it, and padding elsewhere."""
    count = max(int(mask.sum()) for mask in filled.values())
    if len({len(mask) for mask in filled.values()}) == 1:
        used = np.flatnonzero(np.any(list(filled.values()), axis=0))
        return dict.fromkeys(filled, used)
    rows = {}
    for name, mask in filled.items():
        if mask.sum() == count:
            rows[name] = np.flatnonzero(mask)
        elif len(mask) >= count and not mask[count:].any():
            rows[name] = np.arange(count)
        else:
            counts = ", ".join(f"{int(mask.sum()):,} in {places[n]}" for n, mask in filled.items())
            raise DataError(
                f"the numbers of rows differ, and there are no ids to join them by: {counts}; "
                "see --id, --header, --transpose and --ignore",
                code="unequal_rows",
            )
    return rows

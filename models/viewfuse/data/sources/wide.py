"""One table that holds every view."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from viewfuse.batch import Array
from viewfuse.data.apply.header import match_table
from viewfuse.data.apply.layout import ViewColumns
from viewfuse.data.dataset import Dataset
from viewfuse.data.infer import groups, roles
from viewfuse.data.infer.leaks import check_features
from viewfuse.data.infer.views import (
    claims_by_pattern,
    claims_by_prefix,
    dots_mean_views,
    infer_views,
)
from viewfuse.data.matching import match_views, refuse_unknown_views
from viewfuse.data.messages import Problems, counted, listed, shown, unlabelled
from viewfuse.data.names import CHANCE_KEPT, RANDOM_DRAW, is_called_label
from viewfuse.data.options import Reading, ReadOptions, matches
from viewfuse.data.splits import choose_splits
from viewfuse.data.table import Table
from viewfuse.errors import DataError
from viewfuse.schema.numerals import TRUTH_WORDS
from viewfuse.schema.record import Label
from viewfuse.schema.roles import ColumnRoles
from viewfuse.schema.spelling import fold

_DRAWN = {"1": True, "1.0": True, "0": False, "0.0": False}


@dataclass(frozen=True)
class Layout:
    """What each column of a wide table is. It is decided once, and then reads every chunk."""

    views: dict[str, ViewColumns]
    label: str | None
    id: str | None
    split: str | None
    options: ReadOptions
    notes: tuple[str, ...]
    splits: tuple[str, ...] = ()
    """The values of the split column whose rows are read."""
    classes: Mapping[str, Label] | None = None
    group: str | None = None
    unused: tuple[str, ...] = ()
    """The table's columns that are in no view, and are not the label, the id or the group."""
    draw: str | None = None
    """The column that marks the rows that are a random draw."""
    time: ViewColumns | None = None

    @property
    def columns(self) -> list[str]:
        features = [
            name for view in filter(None, (*self.views.values(), self.time)) for name in view.used
        ]
        keys = filter(None, (self.label, self.id, self.split, self.group, self.draw))
        return list(dict.fromkeys([*keys, *features]))

    def in_split(self, table: Table) -> Table:
        if self.split is None:
            return table
        return table.keep(np.isin(roles.read_splits(table, self.split), self.splits))

    def read(self, table: Table, problems: Problems) -> Dataset:
        table, labels, notes = self.in_split(table), None, list[str]()
        if self.label is not None:
            labels, has, notes = roles.read_labels(table, self.label, self.options, self.classes)
            if not has.all():
                first = roles.unlabelled_place(table, int(has.argmin()), self.label)
                dropped = unlabelled(int((~has).sum()), first, self.options.drop_unlabelled)
                # A stream has counted its unlabelled rows beforehand, in one note.
                notes += dropped if self.classes is None else []
                table, labels = table.keep(has), labels[has]
        views = {
            name: view.read(table, self.options, problems) for name, view in self.views.items()
        }
        own, empty = (
            groups.read_groups(table, self.group, self.options) if self.group else (None, [])
        )
        named = ColumnRoles(
            label=self.label,
            id=self.id,
            group=self.group,
            time=self.time and self.time.used[0],
            unused=self.unused,
        )
        times = roles.read_times(table, self.time, self.options, problems) if self.time else None
        sampled = _read_draw(table, self.draw) if self.draw else None
        notes = [*self.notes, *notes, *empty]
        return Dataset(views, labels, self._ids(table), tuple(notes), own, named, sampled, times)

    def check(self, dataset: Dataset, table: Table, reading: Reading) -> list[str]:
        plans = {} if reading.views else self.views
        return [
            n for v in plans for n in check_features(plans[v], dataset.views[v], table, reading)
        ]

    def _ids(self, table: Table) -> Array | None:
        if self.id is None:
            return None
        column = table[self.id]
        if self.classes is None:
            return roles.ids_of(table.text(self.id))
        # The chunks of a stream must agree, so there the column's type decides.
        if pa.types.is_integer(column.type) and column.type != pa.uint64():
            if not column.null_count:
                return np.asarray(column, dtype=np.int64)
            return np.array(column.to_pylist(), dtype=object)
        return np.asarray(table.text(self.id).to_numpy(zero_copy_only=False))


def read_wide(table: Table, reading: Reading) -> Dataset:
    filled = table.filled_rows()
    notes = list(table.notes)
    if not filled.all():
        first = table.at(int(filled.argmin()))
        notes.append(f"skipped {counted(int((~filled).sum()), 'empty row')}, first {first}")
    table = table.keep(filled)
    if not len(table):
        raise DataError(f"{table.place} has no rows", code="no_rows")
    layout = plan_layout(table, reading)
    present = set() if layout.split is None else set(roles.read_splits(table, layout.split))
    splits, chosen = choose_splits(present, reading, table.place)
    dataset = replace(layout, splits=tuple(splits)).read(table, reading.problems)
    notes += layout.check(dataset, table, reading)
    if layout.id is not None and layout.id != layout.group:
        notes += _duplicates(table, layout.id)
    return replace(dataset, notes=(*notes, *chosen, *dataset.notes))


def plan_layout(table: Table, reading: Reading) -> Layout:
    options = reading.options
    group, notes = groups.find_group(table, reading)
    names = [name for name in table.names if not matches(name, options.ignore) and name != group]
    draw = RANDOM_DRAW if RANDOM_DRAW in names else None
    names = [name for name in names if name not in (RANDOM_DRAW, CHANCE_KEPT)]
    forced = options.numeric + options.text + options.date
    free = [name for name in names if not (_is_known(name, reading) or matches(name, forced))]
    label = _find_label(table, free, reading)
    free = [name for name in free if name != label]
    id_ = reading.remembered("id", free) or roles.named_id(free)
    if options.id not in (None, "none"):
        id_ = roles.require_column(table, options.id or "", "--id")
    split, time = roles.find_split(table, free), None
    taken = {label, id_, split, roles.named_id(free)}
    if options.time and not reading.views:
        time = roles.plan_times(table, roles.require_column(table, options.time, "--time"), options)
        taken |= set() if time.columns[0].kind == "date" else set(time.used)
    indexes = [name for name in roles.index_columns(table) if name in free and name != id_]
    copies = [n for n in free if is_called_label(n.rpartition(".")[2])]
    taken |= {*indexes, *(name for name in copies if not matches(name, options.categorical))}
    names = [name for name in names if name not in taken]

    claims = claims_by_pattern(table, names, reading)
    prefixed = claims or claims_by_prefix(names)
    claimed = {name for columns in prefixed.values() for name in columns}
    if id_ is None and options.id is None:
        loose = [
            n
            for n in names
            if n in free and n not in claimed and not matches(n, options.categorical)
        ]
        id_ = roles.guess_id(table, loose)
        id_ = id_ or next((name for name in indexes if not roles.is_counter(table, name)), None)
        notes += [f"took the ids from the column {shown(id_)} (see --id)"] if id_ else []
    names = [name for name in names if name != id_]
    rest = [name for name in names if name not in claimed]
    if reading.views:
        known = match_views(list(claims), reading.views)
        refuse_unknown_views(list(claims), known, reading.views, "--view")
        claims = {known[view]: columns for view, columns in claims.items()}
        views, matched = match_table(table, names, claims, reading)
        notes += matched
    elif claims or not prefixed or dots_mean_views(table, prefixed, rest, reading):
        views = infer_views(table, prefixed, rest, reading)
    else:
        notes.append(
            f"took the dots in {listed(sorted(claimed), 3)} as parts of names, since no two "
            "columns share a view: choose other views with --view NAME=PATTERN"
        )
        views = infer_views(table, {}, names, reading)
    if not views:
        raise DataError(f"{table.place} has no feature columns", code="no_views")

    used = {label, id_, group, *(name for view in views.values() for name in view.used)}
    others = [name for name in table.names if name not in used]
    quiet = {split, draw, CHANCE_KEPT, *(time.used if time else ())}
    unused = [name for name in others if name not in quiet and not matches(name, options.ignore)]
    if label is None and reading.needs_labels:
        unused.remove(label := _leftover_label(table, [n for n in unused if n not in indexes]))
    if label and reading.needs_labels and not options.label and not is_called_label(label):
        notes.append(f"took the labels from the column {shown(label)} (see --label)")
    for name in [n for n in (*unused, id_) if n and groups.looks_like_groups(table, n, reading)][
        :1
    ]:
        notes += groups.unnamed_note(table.place, name, reading)
    if unused and not reading.problems:
        notes.append(f"left out {counted(len(unused), 'column')} of no view: {listed(unused)}")
    if not reading.needs_labels:
        label = group = None
    named, id_ = id_, None if options.id == "none" else id_
    others = [name for name in (*others, *filter(None, [named])) if name not in (label, id_)]
    return Layout(
        views,
        label,
        id_,
        split,
        options,
        tuple(notes),
        group=group,
        unused=tuple(others),
        draw=draw,
        time=time,
    )


def _is_known(name: str, reading: Reading) -> bool:
    return bool(reading.views) and reading.index.holds(name)


def _find_label(table: Table, free: list[str], reading: Reading) -> str | None:
    asked = reading.options.label or reading.remembered("label", free)
    if reading.needs_labels:
        label = (
            roles.require_column(table, asked, "--label")
            if asked
            else roles.find_label(table, free)
        )
        if label is None and not reading.views:
            raise _no_labels(table)
        return label
    if asked:
        return roles.find_column(table, asked)
    return next((name for name in free if is_called_label(name)), None)


def _read_draw(table: Table, name: str) -> Array:
    """An empty cell is true, as in the rows of an ordinary table that was joined to this one."""
    cells = [fold(cell or "1") for cell in table.text(name).to_pylist()]
    truths = [_DRAWN.get(TRUTH_WORDS.get(cell, cell)) for cell in cells]
    if None in truths:
        row = truths.index(None)
        raise DataError(f"{table.at(row, name)}: expected true or false, got {shown(cells[row])}")
    return np.array(truths, dtype=bool)


def _leftover_label(table: Table, unused: list[str]) -> str:
    """With a model at hand, the one column that is not its own holds the labels."""
    named = [name for name in unused if "." not in name]
    if len(named) != 1 or not roles.is_discrete(table, named[0]):
        raise _no_labels(table)
    return named[0]


def _no_labels(table: Table) -> DataError:
    advice = (
        f"name the column with --label; it has {listed(table.names[:3] + table.names[3:][-3:])}"
        if table.named
        else f"it has no header, so give --label the column's number, 1 to {len(table.names)}"
    )
    return DataError(f"{table.place} has no column called 'label': {advice}", code="no_labels")


def _duplicates(table: Table, name: str) -> list[str]:
    ids = table.text(name)
    row = roles.first_duplicate(ids)
    if row is None:
        return []
    return [
        f"{table.at(row, name)}: the id {shown(ids[row].as_py())} is a duplicate; every row is "
        f"kept (if the rows of an id belong together, pass --group {shown(name)})"
    ]

"""One table that holds every view."""

from dataclasses import dataclass, replace

from viewfuse.batch import Array
from viewfuse.data.apply.header import match_table
from viewfuse.data.apply.keys import Keys, read_splits
from viewfuse.data.apply.layout import ViewColumns
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.data.ids import first_duplicate
from viewfuse.data.infer.keys import find_keys, guess_id, settle_keys
from viewfuse.data.infer.leaks import check_features
from viewfuse.data.infer.views import (
    claims_by_pattern,
    claims_by_prefix,
    dots_mean_views,
    infer_views,
)
from viewfuse.data.matching import match_views, refuse_unknown_views
from viewfuse.data.messages import Problems, counted, listed, shown
from viewfuse.data.options import Reading, ReadOptions
from viewfuse.data.splits import choose_splits
from viewfuse.data.table import Table
from viewfuse.errors import DataError


@dataclass(frozen=True)
class Layout:
    """What each column of a wide table is. It is decided once, and then reads every chunk."""

    views: dict[str, ViewColumns]
    keys: Keys
    options: ReadOptions
    notes: tuple[str, ...]

    @property
    def columns(self) -> list[str]:
        features = [name for view in self.views.values() for name in view.used]
        return list(dict.fromkeys([*self.keys.columns, *features]))

    def read(self, table: Table, problems: Problems) -> Dataset:
        def read_views(kept: Table, _: Array) -> dict[str, ViewData]:
            return {n: view.read(kept, self.options, problems) for n, view in self.views.items()}

        dataset = self.keys.read(self.keys.in_split(table), self.options, problems, read_views)
        return replace(dataset, notes=(*self.notes, *dataset.notes))

    def check(self, dataset: Dataset, table: Table, reading: Reading) -> list[str]:
        plans = {} if reading.views else self.views
        return [
            n for v in plans for n in check_features(plans[v], dataset.views[v], table, reading)
        ]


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
    keys = layout.keys
    present = set(read_splits(table, keys.split)) if keys.split else set()
    splits, chosen = choose_splits(present, reading, table.place)
    layout = replace(layout, keys=replace(keys, splits=tuple(splits)))
    dataset = layout.read(table, reading.problems)
    notes += layout.check(dataset, table, reading)
    if keys.id is not None and keys.id != keys.group:
        notes += _duplicates(table, keys.id)
    return replace(dataset, notes=(*notes, *chosen, *dataset.notes))


def plan_layout(table: Table, reading: Reading) -> Layout:
    keys, names, notes = find_keys(table, reading)
    claims = claims_by_pattern(table, names, reading)
    prefixed = claims or claims_by_prefix(names)
    claimed = {name for columns in prefixed.values() for name in columns}
    loose = [name for name in names if name not in claimed]
    if not (keys.id or reading.options.id) and (found := guess_id(table, loose, reading)):
        keys, names = replace(keys, id=found), [name for name in names if name != found]
        notes.append(f"took the ids from the column {shown(found)} (see --id)")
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
    features = [name for view in views.values() for name in view.used]
    keys, left = settle_keys(table, keys, features, reading)
    return Layout(views, keys, reading.options, (*notes, *left))


def _duplicates(table: Table, name: str) -> list[str]:
    ids = table.text(name)
    row = first_duplicate(ids)
    if row is None:
        return []
    return [
        f"{table.at(row, name)}: the id {shown(ids[row].as_py())} is a duplicate; every row is "
        f"kept (if the rows of an id belong together, pass --group {shown(name)})"
    ]

"""A folder with one table per view, and a table of labels."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from viewfuse.data.columns import keys
from viewfuse.data.columns.kinds import feature_name, plan_for_model, plan_views
from viewfuse.data.columns.roles import ID_NAMES, LABEL_NAMES, bare, is_called_label
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.data.labels import class_positions
from viewfuse.data.layouts import members
from viewfuse.data.layouts.join import Joined, find_id_columns, join_rows
from viewfuse.data.layouts.matrices import views_of_array
from viewfuse.data.layouts.stacking import are_parts, stacked_note
from viewfuse.data.layouts.wide import read_wide
from viewfuse.data.limits import Allowance
from viewfuse.data.matching import match_names, match_views, refuse_unknown_views, select_views
from viewfuse.data.messages import counted, listed, shown, unlabelled
from viewfuse.data.options import Reading, matches
from viewfuse.data.splits import choose_splits
from viewfuse.data.table import Table
from viewfuse.errors import DataError
from viewfuse.inputs.batch import Array
from viewfuse.inputs.spelling import fold

T = TypeVar("T")


def read_folder(
    folder: Path, files: Mapping[str, Path], reading: Reading, allowance: Allowance
) -> Dataset:
    lead = members.label_file(files, reading)
    tables, arrays = members.load_members(files, lead, reading, allowance)
    listing = list(tables.values())
    if (
        lead is None
        and not arrays
        and len(listing) > 1
        and are_parts(
            list(tables), lambda p: listing[p].names, lambda p, n: listing[p].text(n), reading
        )
    ):
        dataset = Dataset.join([read_wide(table, reading) for table in listing])
        return replace(dataset, notes=(stacked_note(folder, len(listing)), *dataset.notes))
    return _Folder(folder, files, lead, tables, arrays, reading).read()


def join_sheets(book: Path, tables: dict[str, Table], reading: Reading) -> Dataset:
    """A workbook's sheets, as if each were a file in a folder."""
    files = {name: book / name for name in tables}
    dataset = _Folder(book, files, members.label_file(files, reading), tables, {}, reading).read()
    note = f"{book}: joined the sheets {listed(files)} (--sheet reads one alone)"
    return replace(dataset, notes=(note, *dataset.notes))


class _Folder:
    def __init__(
        self,
        folder: Path,
        files: Mapping[str, Path],
        lead: str | None,
        tables: dict[str, Table],
        arrays: dict[str, Array],
        reading: Reading,
    ) -> None:
        self.folder, self.reading, self.options = folder, reading, reading.options
        self.places = {n: tables[n].place if n in tables else str(p) for n, p in files.items()}
        self.lead, self.tables, self.arrays = lead, tables, arrays
        self.notes: list[str] = []
        for name, table in list(self.tables.items()):
            if {"ood_score", "prediction_set"} <= set(table.names):
                self.notes.append(f"left out {table.place}, which holds predictions")
                del self.tables[name], self.places[name]
        self.lead_is_view, self.label = self.lead is None, None
        if self.lead is None:
            self.lead, self.label = members.label_in_tables(self.tables, reading) or (None, None)
        elif reading.needs_labels:
            self.label = members.named_label_column(self.tables[self.lead], self.lead, reading)
        if self.lead is None and reading.needs_labels:
            raise DataError(
                f"{folder} has no labels: expected a table called labels, or a column called "
                "label; name another table or column with --label",
                code="no_labels",
            )
        self.free = {name: self._free_columns(name) for name in self.tables}
        self.ids = find_id_columns(self._lead_first(self.tables), self.free, self.options)
        self.split: tuple[str, str] | None = None
        for name, table in self._lead_first(self.tables).items():
            split = keys.find_split(table, self.free[name])
            self.split = self.split or ((name, split) if split else None)
            roles = {split, self.ids.get(name), keys.named_id(table.names)}
            self.free[name] = [column for column in self.free[name] if column not in roles]

    def read(self) -> Dataset:
        if self.lead is not None and self.label is None and self.reading.needs_labels:
            lead = self.tables[self.lead]
            others = [c for c in self.free[self.lead] if c not in keys.index_columns(lead)]
            self.tables[self.lead], self.label = members.with_label_column(lead, others)
        filled = {name: table.filled_rows() for name, table in self.tables.items()}
        filled |= {name: np.ones(len(values), bool) for name, values in self.arrays.items()}
        views = self._views()
        used = {name for name, _ in views.values()} | {self.lead}
        used |= {name for name in self.tables if not self.free[name]}
        filled = self._lead_first({n: filled[n] for n in self.places if n in used})
        ids = {} if self.options.id == "none" else self.ids
        joined = join_rows(self.tables, ids, filled, self.places, self.lead is not None)
        self.notes += [note for table in self.tables.values() for note in table.notes]
        self.notes += joined.notes
        keep = self._rows_with_views(joined, {name for name, _ in views.values()})
        keep = self._rows_in_split(joined, keep)
        labels, keep = self._labels(joined, keep)
        found = {}
        for view in list(views):
            name, values = views.pop(view)  # Each view's unordered copy is freed before the next.
            rows = joined.rows[name][keep]
            found[view] = _gather(values, rows)
            if absent := int((rows < 0).sum()):
                self.notes.append(f"view {shown(view)} is missing for {counted(absent, 'row')}")
        kept_ids = None if joined.ids is None else keys.ids_of(joined.ids)[keep]
        return Dataset(found, labels, kept_ids, tuple(self.notes))

    def _lead_first(self, by_name: dict[str, T]) -> dict[str, T]:
        return dict(sorted(by_name.items(), key=lambda entry: entry[0] != self.lead))

    def _free_columns(self, name: str) -> list[str]:
        """A table's columns, but for those that are ignored or hold labels."""
        spec = self.reading.spec(name)
        features = {fold(feature) for feature in (spec and spec.features) or ()}
        leaks = set() if name == self.lead and self.label is None else set(LABEL_NAMES[0])
        # A y beside the labels' y may be a coordinate; if it repeats them, that is found later.
        leaks |= {bare(self.label)} - {"y"} if self.label and not self.label.isdecimal() else set()
        ignore = self.options.ignore
        return [
            column
            for column in self.tables[name].names
            if not matches(column, ignore)
            and not matches(f"{name}.{column}", ignore)
            and (name, column) != (self.lead, self.label)
            and (bare(feature_name(name, column)) not in leaks or fold(column) in features)
        ]

    def _views(self) -> dict[str, tuple[str, ViewData]]:
        """Each view's table and rows."""
        columns = {}
        for name, table in self.tables.items():
            if (name != self.lead or self.lead_is_view) and bare(name) not in ID_NAMES:
                indexes = keys.index_columns(table, self.options.numeric)
                columns[name] = [column for column in self.free[name] if column not in indexes]
        names = [name for name in self.places if name in self.arrays or columns.get(name)]
        views: dict[str, tuple[str, ViewData]] = {}
        for view, name in select_views(names, self.options, self.folder).items():
            if name in self.arrays:
                place = self.places[name]
                found = views_of_array(view, self.arrays[name], place, self.reading, self.folder)
            else:
                found = self._table_views(view, self.tables[name], columns[name])
            views |= {own: (name, values) for own, values in found.items()}
        specs = self.reading.views
        if specs:
            known = match_views(list(views), specs)
            extra = [name for name in names if not any(views[v][0] == name for v in known)]
            if len(known) < len(specs) and not self.options.view:
                refuse_unknown_views(
                    [n for n in extra if n != self.lead], {}, specs, str(self.folder)
                )
            self.notes += [f"left out {listed(extra)}: the model has no such view"] if extra else []
            views = {own: views[view] for view, own in known.items()}
        if not views:
            raise DataError(f"{self.folder} has no table of features", code="no_views")
        return views

    def _table_views(self, view: str, table: Table, columns: list[str]) -> dict[str, ViewData]:
        if not self.reading.views:
            plans = plan_views(view, columns, table, self.reading)
        else:
            plans = {}
            # Text and images beside other columns were trained as views of their own.
            specs = [s for s in self.reading.views if feature_name(view, s.name) != s.name]
            found = match_names([feature_name(view, spec.name) for spec in specs], columns)
            for spec, position in zip(specs, found, strict=True):
                if position is not None:
                    plans[spec.name] = plan_for_model(spec, [columns[position]], table)
            rest = [column for position, column in enumerate(columns) if position not in found]
            whole = self.reading.spec(view)
            if whole is not None and rest:
                plans[whole.name] = plan_for_model(whole, rest, table)
                if unused := sorted(set(rest) - set(plans[whole.name].columns)):
                    self.notes.append(f"{table.place}: left out the columns {listed(unused)}")
        views = {name: plan.read(table, self.options) for name, plan in plans.items()}
        for name in () if self.reading.views else plans:
            self.notes += plans[name].check(views[name], table, self.options)
        return views

    def _rows_with_views(self, joined: Joined, names: set[str]) -> Array:
        seen = np.any([joined.rows[name] >= 0 for name in names], axis=0)
        if joined.ids is not None and not seen.all():
            self.notes.append(
                f"left out {counted(int((~seen).sum()), 'id')} that no view has: "
                f"{listed(joined.ids.filter(~seen).to_pylist(), 3)}"
            )
        return seen

    def _rows_in_split(self, joined: Joined, keep: Array) -> Array:
        if self.split is None:
            choose_splits((), self.reading, self.folder)
            return keep
        name, column = self.split
        filled = self.tables[name].filled_rows()
        marks = np.full(len(filled) + 1, "", dtype=object)
        marks[:-1][filled] = keys.read_splits(self.tables[name].keep(filled), column)
        marks = marks[joined.rows[name]]
        splits, notes = choose_splits(set(marks), self.reading, self.folder)
        self.notes += notes
        # A row that the table lacks is in no part: it stays, to be reported as unlabelled.
        return keep & np.isin(marks, [*splits, ""])

    def _labels(self, joined: Joined, keep: Array) -> tuple[Array | None, Array]:
        if self.lead is None or self.label is None or not self.reading.needs_labels:
            return None, keep
        table, rows = self.tables[self.lead], joined.rows[self.lead]
        labels, has, notes = keys.read_labels(table, self.label, self.options)
        labels, has = labels[rows], has[rows] & (rows >= 0)
        self.notes += notes
        # A table called labels leaves no doubt, unless it has other columns.
        others = set(self.free[self.lead]) - {self.label, *keys.index_columns(table)}
        plain = is_called_label(self.label) or (is_called_label(self.lead) and not others)
        if not plain and not self.options.label:
            place = f"{table.place}, column {shown(self.label)}"
            self.notes.append(f"took the labels from {place} (see --label)")
        if (keep & ~has).any():
            row = int((keep & ~has).argmax())
            name = next(name for name, own in joined.rows.items() if own[row] >= 0)
            first = self.tables[name].at(joined.rows[name][row]) if name in self.tables else name
            if name == self.lead:
                first = keys.unlabelled_place(table, rows[row], self.label)
            first += "" if joined.ids is None else f" (id {shown(joined.ids[row].as_py())})"
            self.notes += unlabelled(int((keep & ~has).sum()), first, self.options.drop_unlabelled)
        self._check_copies(joined, labels, keep & has)
        return labels[keep & has], keep & has

    def _check_copies(self, joined: Joined, labels: Array, keep: Array) -> None:
        """A view's own column of labels is no feature, and shows whether rows are lined up."""
        for name, table in self.tables.items():
            columns = [c for c in table.names if bare(c) == bare(self.label or "") and table.named]
            if (
                name == self.lead
                or name not in joined.rows
                or not columns
                or columns[0] in self.free[name]
            ):
                continue
            own, has, _ = keys.read_labels(table, columns[0], self.options)
            rows, classes = joined.rows[name], np.unique(labels[keep]).tolist()
            theirs = class_positions(own[rows], classes)
            wrong = keep & (rows >= 0) & has[rows] & (theirs != class_positions(labels, classes))
            if wrong.any() and (theirs >= 0).any():
                row = int(wrong.argmax())
                raise DataError(
                    f"{table.at(rows[row], columns[0])}: the label is {shown(own[rows[row]])}, and "
                    f"{self.places[self.lead or '']} has {shown(labels[row])}: if the tables are "
                    "in different orders, join them with --id"
                )
            self.notes.append(f"{table.place}: left out the column {shown(columns[0])} of labels")


def _gather(view: ViewData, rows: Array) -> ViewData:
    """The rows in the joined order, with -1 as a missing view."""
    if np.array_equal(rows, np.arange(len(view.values))):
        return view
    values = view.values[rows]
    if (rows < 0).any():
        if view.kind == "vector":
            values = values.astype(np.result_type(values.dtype, np.float32), copy=False)
        elif values.ndim > 1:
            values = np.fromiter(values, dtype=object, count=len(values))
        values[rows < 0] = np.nan if view.kind == "vector" else None
    return replace(view, values=values)

"""Find the views, labels, ids and split among the named arrays of an .npz or .mat file."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from viewfuse.data.columns.roles import (
    ID_NAMES,
    bare,
    is_called_label,
    is_id_like,
    label_candidates,
)
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.data.labels import cell_text, normalise_labels
from viewfuse.data.layouts.matrices import dense, label_column, views_of_array
from viewfuse.data.layouts.orientation import NUMBERED, find_views, plain_value, rows_first
from viewfuse.data.limits import Allowance
from viewfuse.data.matching import match_names, match_views, refuse_unknown_views, select_views
from viewfuse.data.messages import listed, shown, unlabelled
from viewfuse.data.options import Reading, matches
from viewfuse.data.splits import SPLIT_NAMES, SPLIT_WORDS, choose_splits, group_by_split
from viewfuse.errors import DataError
from viewfuse.inputs.batch import Array

_POSITIONS = re.compile("(?i)|idx|ind|index|indices|indexes|mask|rows")


def dataset_from_variables(
    variables: Mapping[str, Any], path: Path, reading: Reading, allowance: Allowance, matlab: bool
) -> Dataset:
    return _Variables(path, reading, allowance, matlab).read(variables)


class _Variables:
    def __init__(self, path: Path, reading: Reading, allowance: Allowance, matlab: bool) -> None:
        self.path, self.reading, self.options = path, reading, reading.options
        self.allowance, self.matlab = allowance, matlab
        self.notes: list[str] = []

    def read(self, variables: Mapping[str, Any]) -> Dataset:
        ignore = self.options.ignore
        variables = {n: plain_value(v) for n, v in variables.items() if not matches(n, ignore)}
        groups = group_by_split([name for name in variables if not self.reading.spec(name)])
        marked = {name for group in groups.values() for name in group.values()}
        rest = {name: value for name, value in variables.items() if name not in marked}
        if all(_POSITIONS.fullmatch(stem) for group in groups.values() for stem in group):
            rows = {split: variables[name] for split in groups for name in groups[split].values()}
            rows = rows or self._split_column(rest)
            splits, self.notes = choose_splits(rows, self.reading, self.path)
            everything = self.reading.split == "all" or not rows
            dataset = self._dataset(rest, None if everything else rows[splits[0]])
        else:
            splits, self.notes = choose_splits(groups, self.reading, self.path)
            shared = {n: v for n, v in rest.items() if "name" in n.lower()}
            self._left_out([name for name in rest if name not in shared])
            pieces = [
                self._dataset(
                    {s: variables[n] for s, n in groups[split].items() if not matches(s, ignore)}
                    | shared
                )
                for split in splits
            ]
            dataset = Dataset.join(pieces)
        return replace(dataset, notes=tuple(dict.fromkeys(self.notes)))

    def _split_column(self, variables: dict[str, Any]) -> dict[str, Array]:
        for name, value in variables.items():
            if bare(name) in SPLIT_NAMES and getattr(value, "dtype", np.dtype(int)).kind == "U":
                marks = np.array([SPLIT_WORDS.get(w.strip().lower(), "") for w in value.ravel()])
                if len(marks) > 1 and (marks != "").all():
                    del variables[name]
                    return {split: marks == split for split in np.unique(marks).tolist()}
        return {}

    def _dataset(self, variables: dict[str, Any], chosen: Any = None) -> Dataset:
        id_name = self._find(
            variables, self.options.id if self.options.id != "none" else None, "id"
        )
        id_name = id_name or next((n for n in variables if bare(n) in ID_NAMES), None)
        id_name = id_name or next((n for n, v in variables.items() if self._is_ids(n, v)), None)
        ids = _ids(self._dense(variables.pop(id_name), id_name)) if id_name else None
        labels = self._labels(variables)
        views = self._views(variables, None if labels is None else len(labels))
        try:
            dataset = Dataset(
                views,
                labels if self.reading.needs_labels else None,
                None if self.options.id == "none" else ids,
            )
        except DataError as error:
            raise DataError(f"{self.path}: {error}", code=error.code) from None
        rows = np.arange(len(dataset)) if chosen is None else self._positions(chosen, len(dataset))
        if labels is None or not self.reading.needs_labels:
            return dataset if chosen is None else dataset.take(rows)
        has = np.isfinite(labels) if labels.dtype.kind in "fiub" else _present(labels)
        if not has[rows].all():
            first = f"{self.path}, row {rows[has[rows].argmin()] + 1:,}"
            self.notes += unlabelled(int((~has[rows]).sum()), first, self.options.drop_unlabelled)
        if chosen is not None or not has.all():
            dataset = dataset.take(rows[has[rows]])
        return replace(dataset, labels=normalise_labels(dataset.labels))

    def _positions(self, chosen: Any, count: int) -> Array:
        """The rows that a mask or a list of positions picks. MATLAB counts from 1."""
        values = self._dense(chosen, "the split").ravel()
        if values.dtype.kind in "fiub" and len(values) == count and np.isin(values, (0, 1)).all():
            return np.flatnonzero(values)
        first = int(self.matlab)
        if values.dtype.kind not in "fiu" or not np.isin(values, np.arange(count) + first).all():
            raise DataError(
                f"{self.path}: expected the split as a mask, or as positions from {first} to "
                f"{count - 1 + first:,}: mend it, or pass --split all"
            )
        return values.astype(np.int64) - first

    def _labels(self, variables: dict[str, Any]) -> Array | None:
        """Take the labels out of the variables."""
        free = [name for name in variables if not self.reading.spec(name)]
        asked = self._find(variables, self.options.label, "label")
        found = [asked] if asked else label_candidates(free)
        if not found and self.matlab:
            found = [name for name in free if _could_be_labels(name, variables[name])]
        if self.reading.needs_labels and not asked:
            guessed = [name for name in found[:1] if not is_called_label(name)]
            self.notes += [f"took the labels from {shown(name)} (see --label)" for name in guessed]
        columns = {name: self._label_column(name, variables.pop(name)) for name in found}
        first = next(iter(columns.values()), None)
        if not self.reading.needs_labels:
            return first
        if first is None:
            raise DataError(
                f"{self.path} has no labels: expected an array called 'label', or name one of "
                f"{listed(variables, 12)} with --label",
                code="no_labels",
            )
        if not all(column is first or np.array_equal(column, first) for column in columns.values()):
            raise DataError(
                f"{self.path}: {listed(found)} could each hold the labels: choose one with --label",
                code="ambiguous",
            )
        return first

    def _label_column(self, name: str, value: Any) -> Array:
        place = f"{self.path}, {shown(name)}"
        # Some sets repeat the labels once per view.
        copies = [
            self._dense(copy, name) for copy in (value if isinstance(value, list) else [value])
        ]
        if not copies or not all(
            np.array_equal(copy, copies[0]) or copy is copies[0] for copy in copies
        ):
            raise DataError(f"{place}: expected the same labels for every view; see --label")
        labels, notes = label_column(copies[0], place, int(self.matlab))
        self.notes += notes if self.reading.needs_labels else []
        return labels

    def _views(self, variables: dict[str, Any], rows: int | None) -> dict[str, ViewData]:
        if self.matlab:
            arrays, others = find_views(variables, rows, self.reading, str(self.path))
        else:
            arrays = {n: v for n, v in variables.items() if not self._is_remark(n, v, rows)}
            others = [name for name in variables if name not in arrays]
        self._left_out(others)
        names = [name for name in arrays if not matches(name, self.options.ignore)]
        arrays = {v: arrays[n] for v, n in select_views(names, self.options, self.path).items()}
        if not arrays:
            raise DataError(
                f"{self.path} has no views: expected matrices of features", code="no_views"
            )
        if self.matlab or self.options.transpose:
            arrays = rows_first(arrays, rows, self.reading, str(self.path))
        views: dict[str, ViewData] = {}
        for name, values in self._named_as_in_model(arrays).items():
            place = f"{self.path}, view {shown(name)}"
            views |= views_of_array(
                name, self._dense(values, name), place, self.reading, self.path.parent
            )
        return views

    def _named_as_in_model(self, arrays: dict[str, Any]) -> dict[str, Any]:
        specs = self.reading.views
        known = match_views(list(arrays), specs)
        if not specs or len(known) == len(arrays):
            return arrays
        numbered = not known and len(arrays) == len(specs) and all(map(NUMBERED.fullmatch, arrays))
        if numbered and [v.shape[1:] for v in arrays.values()] == [spec.shape for spec in specs]:
            self.notes.append(
                f"took the unnamed views as the model's {listed(s.name for s in specs)}"
            )
            return {spec.name: v for spec, v in zip(specs, arrays.values(), strict=True)}
        refuse_unknown_views(list(arrays), known, specs, str(self.path))
        return arrays

    def _find(self, variables: Mapping[str, Any], asked: str | None, option: str) -> str | None:
        if asked is None:
            return None
        stems = [stem for group in group_by_split([asked]).values() for stem in group]
        found = [
            p
            for name in (asked, *stems)
            for p in match_names([name], list(variables))
            if p is not None
        ]
        if not found and (option == "id" or self.reading.needs_labels):
            raise DataError(
                f"{self.path} has no {shown(asked)} for --{option}: it has {listed(variables, 12)}"
            )
        return list(variables)[found[0]] if found else None

    def _is_ids(self, name: str, value: Any) -> bool:
        if not (is_id_like(name) or name == "index") or self.reading.spec(name):
            return False
        flat = isinstance(value, np.ndarray) and value.size == max(value.shape, default=0)
        return flat and value.dtype.kind in "iuUS" and len(np.unique(value)) == value.size

    def _is_remark(self, name: str, value: Array, rows: int | None) -> bool:
        """Single values and lists of names, which people save beside the data."""
        listing = value.ndim == 1 and len(value) != rows and re.search("(?i)names|^classes$", name)
        return not self.reading.spec(name) and (value.ndim == 0 or bool(listing))

    def _left_out(self, names: list[str]) -> None:
        self.notes += [f"{self.path}: left out {listed(names)} (see --view)"] if names else []

    def _dense(self, value: Any, name: str) -> Array:
        if isinstance(value, list | dict) or value is None:
            raise DataError(
                f"{self.path}, {shown(name)}: expected an array, got a cell or a struct"
            )
        return dense(value, self.allowance, f"{self.path}, {shown(name)}")


def _could_be_labels(name: str, value: Any) -> bool:
    if NUMBERED.fullmatch(name) or not isinstance(value, np.ndarray) or value.size < 4:
        return False
    whole = value.dtype.kind in "iubU" or (value.dtype.kind == "f" and not (value % 1).any())
    return value.size == max(value.shape) and whole and len(np.unique(value)) <= value.size / 2


def _present(labels: Array) -> Array:
    return np.array([cell_text(label) is not None for label in labels.tolist()], dtype=bool)


def _ids(values: Array) -> Array:
    values = values.ravel()
    whole = values.dtype.kind == "f" and not (values % 1).any()
    if whole or np.can_cast(values.dtype, np.int64):
        return values.astype(np.int64)
    return np.array([cell_text(value) for value in values.tolist()], dtype=object)

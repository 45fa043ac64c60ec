"""Find the views, labels, ids and split among the named arrays of an .npz or .mat file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from viewfuse.batch import Array
from viewfuse.data.apply.keys import read_groups, read_times
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.data.infer import groups, roles
from viewfuse.data.labels import normalise_labels
from viewfuse.data.limits import Allowance
from viewfuse.data.matching import match_names, match_views, refuse_unknown_views, select_views
from viewfuse.data.messages import listed, shown, unlabelled
from viewfuse.data.names import (
    ID_NAMES,
    bare,
    is_called_label,
    is_group_like,
    is_id_like,
    label_candidates,
)
from viewfuse.data.options import Reading, matches
from viewfuse.data.reshape.orientation import NUMBERED, find_views, plain_value, rows_first
from viewfuse.data.sources.arrays import dense, label_column, table_of_array, views_of_array
from viewfuse.data.splits import SPLIT_NAMES, SPLIT_WORDS, choose_splits, group_by_split
from viewfuse.errors import DataError
from viewfuse.schema.cells import cell_text
from viewfuse.schema.roles import ColumnRoles

_POSITIONS = re.compile("(?i)|idx|ind|index|indices|indexes|mask|rows")


@dataclass(frozen=True)
class ArrayFile:
    """What every step knows of the file. Each adds what it decided to `notes`."""

    path: Path
    reading: Reading
    allowance: Allowance
    matlab: bool
    notes: list[str] = field(default_factory=list)

    def dense(self, value: Any, name: str) -> Array:
        place = f"{self.path}, {shown(name)}"
        if isinstance(value, list | dict) or value is None:
            raise DataError(f"{place}: expected an array, got a cell or a struct")
        return dense(value, self.allowance, place)

    def left_out(self, names: list[str]) -> None:
        self.notes.extend([f"{self.path}: left out {listed(names)} (see --view)"] if names else [])


def dataset_from_variables(variables: Mapping[str, Any], file: ArrayFile) -> Dataset:
    """The split that is asked for: some rows of the variables, or variables of its own."""
    reading, ignore = file.reading, file.reading.options.ignore
    variables = {n: plain_value(v) for n, v in variables.items() if not matches(n, ignore)}
    by_split = group_by_split(list(variables), reading)
    marked = {name for own in by_split.values() for name in own.values()}
    rest = {name: value for name, value in variables.items() if name not in marked}
    if all(_POSITIONS.fullmatch(stem) for own in by_split.values() for stem in own):
        rows = {split: variables[name] for split in by_split for name in by_split[split].values()}
        rows = rows or _take_split(rest)
        splits, notes = choose_splits(rows, reading, file.path)
        dataset = _read(rest, file, None if reading.split == "all" or not rows else rows[splits[0]])
    else:
        splits, notes = choose_splits(by_split, reading, file.path)
        shared = {name: value for name, value in rest.items() if "name" in name.lower()}
        file.left_out([name for name in rest if name not in shared])
        sets = [
            {stem: variables[n] for stem, n in by_split[split].items() if not matches(stem, ignore)}
            for split in splits
        ]
        dataset = Dataset.join([_read(own | shared, file) for own in sets])
    return replace(dataset, notes=tuple(dict.fromkeys(notes + file.notes)))


def _read(variables: dict[str, Any], file: ArrayFile, chosen: Any = None) -> Dataset:
    """Each `_take` step removes its variables, and what is left makes the views."""
    own = _take_groups(variables, file)
    ids, times = _take_ids(variables, file), _take_times(variables, file)
    labels = _take_labels(variables, file)
    views = _read_views(variables, None if labels is None else len(labels), file)
    labels = labels if file.reading.needs_labels else None
    group = None if own is None else file.reading.options.group
    time = None if times is None else file.reading.options.time
    unused = (time,) if time and time not in views else ()
    columns = ColumnRoles(group=group, time=time, unused=unused)
    try:
        dataset = Dataset(views, labels, ids, groups=own, columns=columns, times=times)
    except DataError as error:
        raise DataError(f"{file.path}: {error}", code=error.code) from None
    rows = np.arange(len(dataset)) if chosen is None else _positions(chosen, len(dataset), file)
    if labels is None:
        return dataset if chosen is None else dataset.take(rows)
    has = np.isfinite(labels) if labels.dtype.kind in "fiub" else _present(labels)
    if not has[rows].all():
        first = f"{file.path}, row {rows[has[rows].argmin()] + 1:,}"
        drop = file.reading.options.drop_unlabelled
        file.notes.extend(unlabelled(int((~has[rows]).sum()), first, drop))
    if chosen is not None or not has.all():
        dataset = dataset.take(rows[has[rows]])
    return replace(dataset, labels=normalise_labels(dataset.labels))


def _take_split(variables: dict[str, Any]) -> dict[str, Array]:
    for name, value in variables.items():
        if bare(name) in SPLIT_NAMES and getattr(value, "dtype", np.dtype(int)).kind == "U":
            marks = np.array([SPLIT_WORDS.get(word.strip().lower(), "") for word in value.ravel()])
            if len(marks) > 1 and (marks != "").all():
                del variables[name]
                return {split: marks == split for split in np.unique(marks).tolist()}
    return {}


def _take_groups(variables: dict[str, Any], file: ArrayFile) -> Array | None:
    """The groups that --group names. Those and any that only look so are no views."""
    reading, asked, found = file.reading, file.reading.options.group, None
    named = _find(variables, asked, "--group", file, required=reading.needs_groups)
    file.notes.extend(groups.absent_note(file.path, reading) if asked and not named else [])
    for name, value in list(variables.items()):
        meant = name in (reading.options.label, reading.options.id)
        if name != named and (meant or not (is_group_like(name) and _is_vector(value))):
            continue
        table = table_of_array(file.dense(value, name).ravel(), str(file.path), file.path.parent)
        if name == named:
            table = replace(table, cells=table.cells.rename_columns([name]))
            found, empty = read_groups(table, name, reading.options)
            file.notes.extend(empty)
        elif groups.looks_like_groups(table, "1", reading, name):
            file.left_out([name])
            file.notes.extend(groups.unnamed_note(file.path, name, reading))
        else:
            continue
        if not meant:
            del variables[name]
    return found if reading.needs_labels else None


def _take_times(variables: dict[str, Any], file: ArrayFile) -> Array | None:
    """The variable that --time names, which stays a view if it holds dates."""
    reading, options = file.reading, file.reading.options
    if reading.views or not (name := _find(variables, options.time, "--time", file, required=True)):
        return None
    table = table_of_array(file.dense(variables[name], name).ravel(), str(file.path), Path())
    plan = roles.plan_times(table, "1", options)
    if plan.columns[0].kind != "date":
        del variables[name]
    return read_times(table, plan, options, reading.problems)


def _take_ids(variables: dict[str, Any], file: ArrayFile) -> Array | None:
    asked = file.reading.options.id
    name = _find(variables, None if asked == "none" else asked, "--id", file, required=True)
    name = name or next((n for n in variables if bare(n) in ID_NAMES), None)
    free = (n for n in variables if not file.reading.spec(n))
    name = name or next((n for n in free if _could_be_ids(n, variables[n])), None)
    ids = _ids(file.dense(variables.pop(name), name)) if name else None
    return None if asked == "none" else ids


def _take_labels(variables: dict[str, Any], file: ArrayFile) -> Array | None:
    reading = file.reading
    free = [name for name in variables if not reading.spec(name)]
    asked = _find(variables, reading.options.label, "--label", file, required=reading.needs_labels)
    found = [asked] if asked else label_candidates(free)
    if not found and file.matlab:
        found = [name for name in free if _could_be_labels(name, variables[name])]
    if reading.needs_labels and found and not asked and not is_called_label(found[0]):
        file.notes.append(f"took the labels from {shown(found[0])} (see --label)")
    columns = [_label_column(name, variables.pop(name), file) for name in found]
    if reading.needs_labels and not columns:
        raise DataError(
            f"{file.path} has no labels: expected an array called 'label', or name one of "
            f"{listed(variables, 12)} with --label",
            code="no_labels",
        )
    if reading.needs_labels and not all(np.array_equal(c, columns[0]) for c in columns[1:]):
        raise DataError(
            f"{file.path}: {listed(found)} could each hold the labels: choose one with --label",
            code="ambiguous",
        )
    return next(iter(columns), None)


def _label_column(name: str, value: Any, file: ArrayFile) -> Array:
    place = f"{file.path}, {shown(name)}"
    # Some sets repeat the labels once per view.
    copies = [file.dense(copy, name) for copy in (value if isinstance(value, list) else [value])]
    if not copies or not all(np.array_equal(copy, copies[0]) for copy in copies[1:]):
        raise DataError(f"{place}: expected the same labels for every view; see --label")
    labels, notes = label_column(copies[0], place, int(file.matlab))
    file.notes.extend(notes if file.reading.needs_labels else [])
    return labels


def _read_views(
    variables: dict[str, Any], rows: int | None, file: ArrayFile
) -> dict[str, ViewData]:
    path, reading, options = file.path, file.reading, file.reading.options
    if file.matlab:
        arrays, others = find_views(variables, rows, reading, str(path))
    else:
        arrays = {
            n: v for n, v in variables.items() if reading.spec(n) or not _is_remark(n, v, rows)
        }
        others = [name for name in variables if name not in arrays]
    file.left_out(others)
    names = [name for name in arrays if not matches(name, options.ignore)]
    chosen = select_views(names, options, path)
    arrays = {view: arrays[name] for view, name in chosen.items()}
    file.left_out([name for name in names if name not in chosen.values()])
    if not arrays:
        raise DataError(f"{path} has no views: expected matrices of features", code="no_views")
    if file.matlab or options.transpose:
        arrays = rows_first(arrays, rows, reading, str(path))
    views: dict[str, ViewData] = {}
    for name, values in _named_as_in_model(arrays, file).items():
        place = f"{path}, view {shown(name)}"
        views |= views_of_array(name, file.dense(values, name), place, reading, path.parent)
    return views


def _named_as_in_model(arrays: dict[str, Any], file: ArrayFile) -> dict[str, Any]:
    specs, unused = file.reading.views, file.reading.learnt.unused
    arrays = {name: values for name, values in arrays.items() if name not in unused}
    known = match_views(list(arrays), specs)
    if not specs or len(known) == len(arrays):
        return arrays
    numbered = not known and len(arrays) == len(specs) and all(map(NUMBERED.fullmatch, arrays))
    if numbered and [v.shape[1:] for v in arrays.values()] == [spec.shape for spec in specs]:
        file.notes.append(f"took the unnamed views as the model's {listed(s.name for s in specs)}")
        return {spec.name: v for spec, v in zip(specs, arrays.values(), strict=True)}
    refuse_unknown_views(list(arrays), known, specs, str(file.path))
    return arrays


def _positions(chosen: Any, count: int, file: ArrayFile) -> Array:
    """The rows that a mask or a list of positions picks. MATLAB counts from 1."""
    values, first = file.dense(chosen, "the split").ravel(), int(file.matlab)
    if values.dtype.kind in "fiub" and len(values) == count and np.isin(values, (0, 1)).all():
        return np.flatnonzero(values)
    if values.dtype.kind not in "fiu" or not np.isin(values, np.arange(count) + first).all():
        raise DataError(
            f"{file.path}: expected the split as a mask, or as positions from {first} to "
            f"{count - 1 + first:,}: mend it, or pass --split all"
        )
    return values.astype(np.int64) - first


def _find(
    variables: Mapping[str, Any], asked: str | None, option: str, file: ArrayFile, *, required: bool
) -> str | None:
    """The variable that an option names, with or without the mark of its split."""
    if asked is None:
        return None
    names = list(variables)
    stems = [stem for own in group_by_split([asked]).values() for stem in own]
    found = [p for name in (asked, *stems) for p in match_names([name], names) if p is not None]
    if required and not found:
        raise DataError(
            f"{file.path} has no {shown(asked)} for {option}: it has {listed(names, 12)}"
        )
    return names[found[0]] if found else None


def _is_vector(value: Any) -> bool:
    return isinstance(value, np.ndarray) and 0 < value.size == max(value.shape, default=0)


def _could_be_ids(name: str, value: Any) -> bool:
    named = (is_id_like(name) or name == "index") and _is_vector(value)
    return named and value.dtype.kind in "iuUS" and len(np.unique(value)) == value.size


def _is_remark(name: str, value: Array, rows: int | None) -> bool:
    """Single values and lists of names, which people save beside the data."""
    listing = value.ndim == 1 and len(value) != rows and re.search("(?i)names|^classes$", name)
    return value.ndim == 0 or bool(listing)


def _could_be_labels(name: str, value: Any) -> bool:
    if NUMBERED.fullmatch(name) or not isinstance(value, np.ndarray) or value.size < 4:
        return False
    whole = value.dtype.kind in "iubU" or _are_whole_floats(value)
    return value.size == max(value.shape) and whole and len(np.unique(value)) <= value.size / 2


def _are_whole_floats(values: Array) -> bool:
    return values.dtype.kind == "f" and bool(np.isfinite(values).all()) and not (values % 1).any()


def _present(labels: Array) -> Array:
    return np.array([cell_text(label) is not None for label in labels.tolist()], dtype=bool)


def _ids(values: Array) -> Array:
    values = values.ravel()
    if _are_whole_floats(values) or np.can_cast(values.dtype, np.int64):
        return values.astype(np.int64)
    return np.array([cell_text(value) for value in values.tolist()], dtype=object)

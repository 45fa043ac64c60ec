"""Python objects as a dataset. Data frames are known by their methods, so pandas is not needed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from viewfuse.batch import Array
from viewfuse.data.apply.frames import check_row_order
from viewfuse.data.apply.keys import read_groups
from viewfuse.data.apply.paths import has_files, kind_of_file
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.data.infer.kinds import is_timed
from viewfuse.data.infer.signals import is_signal
from viewfuse.data.labels import normalise_labels
from viewfuse.data.limits import Allowance
from viewfuse.data.matching import match_views, refuse_unknown_views
from viewfuse.data.messages import shown
from viewfuse.data.options import Reading, ReadOptions
from viewfuse.data.sources.arrays import dense, table_of_array, views_of_array, views_of_table
from viewfuse.data.sources.wide import plan_layout
from viewfuse.data.table import Table, clean_name, column_of, name_columns
from viewfuse.errors import DataError, InputError
from viewfuse.schema.cells import is_missing, plain_array
from viewfuse.schema.roles import ColumnRoles
from viewfuse.schema.views.base import ViewSpec

_FRAME_ADVICE = (
    "mend, drop or rename the column, give it a numeric, category or datetime dtype, name it as "
    "groups=, or pass a dict of views. Name a signal in signal=, with its channels first, and give "
    "images an axis of channels"
)


def dataset_from_python(
    X: Any,
    y: Any = None,
    *,
    views: Sequence[ViewSpec] | None = None,
    columns: ColumnRoles | None = None,
    groups: Any = None,
    signal: Any = (),
) -> Dataset:
    """`X` is a dict or list of views, a wide data frame, or one view alone. Rows go by position.

    A view is an array, a sparse matrix, a data frame, or a list of strings, files, arrays or rows,
    with None for a missing one. `views` are a model's, by which columns are found and typed.
    `groups` has one entry per row, or names a column of the wide frame.
    `signal` is the option --signal.
    """
    if isinstance(groups, str):
        if not _is_frame(X) or groups not in _column_names(X):
            raise DataError(f"groups: X is no data frame with a column {shown(groups)}")
        groups, column = X[groups], groups
    else:
        column = None if groups is None else str(getattr(groups, "name", None) or "groups")
    reading = Reading(
        ReadOptions(group=column, signal=signal),
        "predict",
        tuple(views or ()),
        learnt=columns or ColumnRoles(),
    )
    with reading.problems.reported(_FRAME_ADVICE):
        dataset = _read(X, y, groups, reading)
    return dataset


def _read(X: Any, y: Any, groups: Any, reading: Reading) -> Dataset:
    labels = None if y is None else normalise_labels(y)
    own, empty = (None, []) if groups is None else _read_groups(groups)
    if _is_frame(X):
        _check_order({"X": X, "the groups": groups}, y)
        found, notes, unused = _read_frame(X, None, reading)
        label = None if getattr(y, "name", None) is None else str(y.name)
        roles = ColumnRoles(label=label, group=reading.options.group, unused=unused)
        return Dataset(found, labels, notes=(*notes, *empty), groups=own, columns=roles)
    if not isinstance(X, Mapping):
        several = _is_list_of_views(X, labels, reading)
        X = _name_views(list(X) if several else [X], reading)
    given = {str(name): values for name, values in X.items() if values is not None}
    _check_order({**given, "the groups": groups}, y)
    if reading.views:
        refuse_unknown_views(
            list(given), match_views(list(given), reading.views), reading.views, "X"
        )
    found = {}
    for name, values in given.items():
        found |= _read_view(name, values, reading)
    return Dataset(found, labels, notes=tuple(empty), groups=own)


def _read_groups(groups: Any) -> tuple[Array, list[str]]:
    values = np.asarray(groups, dtype=object if isinstance(groups, list | tuple) else None)
    if values.ndim == 0 or values.size != len(values):
        raise DataError(f"expected one group per row, got an array of shape {values.shape}")
    table = Table("groups", name_columns("groups", ["group"], [column_of(values.ravel())]))
    return read_groups(table, "group", ReadOptions())


def _column_names(frame: Any) -> list[Any]:
    return list(getattr(frame, "column_names", frame.columns))


def _is_frame(values: Any) -> bool:
    return hasattr(values, "columns") and hasattr(values, "__getitem__")


def _check_order(views: Mapping[str, Any], y: Any) -> None:
    try:
        check_row_order({**views, "the labels": y})
    except InputError as error:
        raise DataError(str(error), code="ambiguous") from None


def _is_list_of_views(X: Any, labels: Array | None, reading: Reading) -> bool:
    """Tell a list of views from a list of rows, texts or images."""
    if not isinstance(X, list | tuple):
        return False
    given = [entry for entry in X if entry is not None]
    if not given or not all(_length(entry) is not None for entry in given):
        return False
    if labels is not None and (len(X) == len(labels)) != (_length(given[0]) == len(labels)):
        return len(X) != len(labels)
    nested = any(_is_frame(e) or len(getattr(e, "shape", ())) > 1 or _holds_rows(e) for e in given)
    if len(reading.views) == 1:
        spec = reading.views[0]
        if spec.kind in ("image", "signal"):
            return len(X) == 1 and _depth(X[0]) > len(spec.shape)
        return len(X) == 1 and (nested or not spec.has_columns)
    return nested or (bool(reading.views) and len(X) == len(reading.views))


def _length(entry: Any) -> int | None:
    if getattr(entry, "shape", None):
        return int(entry.shape[0])
    return len(entry) if isinstance(entry, list | tuple) else None


def _depth(entry: Any) -> int:
    """The axes of an array, or of lists whose lengths may differ."""
    if isinstance(entry, list | tuple):
        return 1 + _depth(next((own for own in entry if own is not None), None))
    return int(np.ndim(entry))


def _holds_rows(entry: Any) -> bool:
    return isinstance(entry, list | tuple) and any(_length(row) is not None for row in entry)


def _name_views(given: list[Any], reading: Reading) -> dict[str, Any]:
    names = [spec.name for spec in reading.views] or [f"view{n + 1}" for n in range(len(given))]
    if len(names) != len(given):
        raise DataError(
            f"expected {len(names)} views ({', '.join(names)}), got {len(given)}: give a dict, or "
            "None in a missing view's place",
            code="wrong_type",
        )
    return dict(zip(names, given, strict=True))


def _read_view(name: str, values: Any, reading: Reading) -> dict[str, ViewData]:
    place, spec = f"view {shown(name)}", reading.spec(name)
    if hasattr(values, "cat"):  # A pandas Series of categories.
        values = values.to_frame(name)
    if _is_frame(values):
        return _read_frame(values, name, reading)[0]
    if _length(values) is None:
        raise DataError(
            f"{place}: expected an array or a list with one entry per row, "
            f"got {type(values).__name__}",
            code="wrong_type",
        )
    if not isinstance(values, list | tuple):
        values = dense(values, Allowance(reading.options.size_limit), place)
        if values.dtype.kind not in "OU" or values.ndim > 1:
            return views_of_array(name, values, place, reading, Path())
    cells = np.fromiter((None if is_missing(c) else c for c in values), object, len(values))
    first = next((cell for cell in cells if cell is not None), None)
    if first is None and spec is not None:
        return {}
    if _holds_signals(name, cells, place, reading):
        return {name: ViewData(cells, "signal")}
    if _is_file_or_array(first):
        kind = kind_of_file(first) if isinstance(first, Path | bytes) else "image"
        return {name: ViewData(cells, spec.kind if spec and spec.cell_type == "binary" else kind)}
    if isinstance(first, str) and spec is None:
        table = table_of_array(cells, place, Path())
        if not (has_files(table, "1") or is_timed(table, "1")):
            return {name: ViewData(cells, "text")}
    return views_of_array(name, _stack_rows(cells, first, place), place, reading, Path())


def _holds_signals(name: str, cells: Array, place: str, reading: Reading) -> bool:
    given = [cell for cell in cells if cell is not None]
    if not given or not all(isinstance(cell, list | tuple | np.ndarray) for cell in given):
        return False
    if reading.spec(name) or _depth(given[0]) != 2:
        return is_signal(name, [np.zeros(0)], place, reading)
    try:
        arrays = [np.asarray(cell) for cell in given]
        arrays = [(own if own.dtype.kind in "iub" else own.astype(float))[None] for own in arrays]
    except (ValueError, TypeError):  # The signal's decoder says what is wrong, and in which row.
        return True
    return {own.ndim for own in arrays} == {3} and is_signal(name, arrays, place, reading)


def _stack_rows(cells: Array, first: Any, place: str) -> Array:
    width = _length(first)
    rows = [[None] * width if cell is None and width else cell for cell in cells]
    for index, row in enumerate(rows):
        if _length(row) != width:
            raise DataError(
                f"{place}, row {index + 1:,}: expected {width or 1} features, "
                f"got {_length(row) or 1}",
                code="wrong_width",
            )
    plain = np.asarray(rows)
    return plain if plain.dtype.kind in "fiub" else np.array(rows, dtype=object)


def _read_frame(
    frame: Any, view: str | None, reading: Reading
) -> tuple[dict[str, ViewData], tuple[str, ...], tuple[str, ...]]:
    """The views, notes and unused columns of a wide frame, or of one that holds `view` alone."""
    place = "the data frame" if view is None else f"view {shown(view)}"
    found: dict[str, ViewData] = {}
    names, columns, categorical = [], [], []
    labels = [label for label in _column_names(frame) if label != reading.options.group]
    if len(set(labels)) < len(labels):
        raise DataError(f"{place} has two columns of one name")
    for label in labels:
        name = clean_name(".".join(map(str, label)) if isinstance(label, tuple) else label)
        values = plain_array(frame[label])
        objects = values if values.dtype == object else ()
        first = next((cell for cell in objects if not is_missing(cell)), None)
        if _is_file_or_array(first) or _length(first) is not None:
            own = name if view is None else view if len(labels) == 1 else f"{view}.{name}"
            found |= _read_view(own, values, reading)
            continue
        names.append(name)
        columns.append(column_of(values))
        categorical += [name] if str(getattr(frame[label], "dtype", "")) == "category" else []
    if not columns:
        return found, (), ()
    table = Table(place, name_columns(place, names, columns))
    # In a frame, every column is there on purpose: none is guessed to be an id.
    options = replace(reading.options, id="none", categorical=tuple(categorical))
    reading = replace(
        reading, options=options, views=tuple(s for s in reading.views if s.name not in found)
    )
    if view is None and not reading.views and 0 < 2 * sum("." in n for n in names) < len(names):
        view = "view1"  # A few names such as temp.max make no views.
    if view is not None:
        return views_of_table(view, table, reading) | found, (), ()
    layout = plan_layout(table, reading)
    plain = {
        name: plan.read(table, options, reading.problems) for name, plan in layout.views.items()
    }
    return plain | found, layout.notes, layout.keys.unused


def _is_file_or_array(cell: Any) -> bool:
    return isinstance(cell, Path | bytes) or hasattr(cell, "getpixel") or _depth(cell) > 1

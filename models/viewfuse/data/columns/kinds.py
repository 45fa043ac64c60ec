"""Decide what each feature column holds, and read columns as a view."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from viewfuse.artifact.manifest import ViewKind, ViewSpec
from viewfuse.batch import Array
from viewfuse.data.columns import categories
from viewfuse.data.columns.images import is_image_column, read_images
from viewfuse.data.columns.leaks import check_id_features
from viewfuse.data.columns.lists import is_list_column, list_width, read_lists
from viewfuse.data.columns.numbers import (
    check_range,
    parse_numbers,
    remarks_on_units,
    without_words,
)
from viewfuse.data.dataset import ViewData
from viewfuse.data.labels import whole_number
from viewfuse.data.matching import column_order
from viewfuse.data.messages import shown
from viewfuse.data.names import bare
from viewfuse.data.options import Reading, ReadOptions, matches
from viewfuse.data.table import Column, Table, is_number, is_text
from viewfuse.errors import DataError
from viewfuse.schema.numerals import EMPTY_WORDS, NO_NUMBER_WORDS, looks_numeric

ColumnKind = Literal["number", "category", "text", "image", "list"]

MOST_CATEGORIES = 1000  # Each becomes an input of its own, and more are likely ids or prose.
_SAMPLE_CELLS = 2000  # Spread over the column, since a file may be sorted by it.
_SENTENCE_WORDS = 4  # A category's name is seldom as long.
_MOST_GRADES = 10  # Scales of ratings and counts such as 5+ have no more steps.
_TEXT_NAMES = ("text", "caption", "description", "sentence", "review", "abstract")
_GRADE = re.compile(r"[<>≤≥]=? ?[0-9]+|[0-9]+(\+|-[0-9]+|[ -]?(or )?more)")


@dataclass(frozen=True)
class ViewColumns:
    """The columns of one view. It reads any table that has them, so chunks agree."""

    kind: ViewKind
    columns: tuple[str, ...]
    features: tuple[str, ...] | None = None
    categorical: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    """The columns of categories by position, with the values that a model knows."""
    list_width: int | None = None
    """Set where one column holds a list of numbers in each cell."""
    regions: tuple[str, ...] = ()
    """The columns in which NA is North America, and no empty cell."""
    decimal: str | None = None
    """The decimal mark that a model learnt."""

    def read(self, table: Table, options: ReadOptions) -> ViewData:
        mark = options.decimal or (None if table.decimal == "?" else table.decimal)
        return replace(self._read(table, options), missing=options.missing, decimal=mark)

    def _read(self, table: Table, options: ReadOptions) -> ViewData:
        name = self.columns[0]
        if self.kind == "image":
            return ViewData(read_images(table, name, options), "image", self.features)
        if self.kind == "text":
            texts = without_words(table.text(name), EMPTY_WORDS, options)
            return ViewData(np.array(texts.to_pylist(), dtype=object), "text", self.features)
        if self.list_width is not None:
            matrix = read_lists(table, name, self.list_width, options)
            return ViewData(check_range(matrix, options, lambda row, _: table.at(row, name)))
        arrays, found = [], {}
        for position, name in enumerate(self.columns):
            if position in self.categorical:
                known, regional = self.categorical[position], name in self.regions
                found[position], codes = _read_categories(table, name, options, known, regional)
                arrays.append(pa.array(codes))
            else:
                arrays.append(_read_numbers(table, name, options, self.decimal))
        matrix = check_range(
            _stack(arrays), options, lambda row, p: table.at(row, self.columns[p]), list(found)
        )
        return ViewData(matrix, "vector", self.features, found)

    def check(self, view: ViewData, table: Table, options: ReadOptions) -> list[str]:
        """Before training: refuse a feature that is an id, and give notes on what is in doubt."""
        worded = [self.columns[position] for position in self.categorical]
        notes = check_id_features(view, self.columns, table.place, options)
        if self.kind == "vector" and self.list_width is None:
            notes += remarks_on_units(table, (name for name in self.columns if name not in worded))
        return notes + categories.remarks_on_words(table, worded, self.regions, options)


def plan_views(
    view: str, columns: Sequence[str], table: Table, reading: Reading
) -> dict[str, ViewColumns]:
    """One view of the numbers and categories, and one for each column of text, images or lists."""
    options = reading.options
    kinds = {name: column_kind(table, name, options) for name in columns}
    plain = [name for name in columns if kinds[name] in ("number", "category")]
    views = {}
    if plain:
        features = tuple(feature_name(view, name) for name in plain) if table.named else None
        categorical = {p: () for p, name in enumerate(plain) if kinds[name] == "category"}
        worded = [plain[position] for position in categorical]
        regions = tuple(n for n in worded if categories.has_north_america(table, n, options))
        views[view] = ViewColumns("vector", tuple(plain), features, categorical, regions=regions)
    for name in (name for name in columns if kinds[name] not in ("number", "category")):
        own = view if len(columns) == 1 else f"{view}.{feature_name(view, name)}"
        views[own] = plan_lone_column(table, name, kinds[name])
    return views


def plan_lone_column(table: Table, name: str, kind: ColumnKind) -> ViewColumns:
    if kind in ("text", "image"):
        return ViewColumns("text" if kind == "text" else "image", (name,), (name,))
    return ViewColumns("vector", (name,), list_width=list_width(table, name))


def plan_for_model(spec: ViewSpec, columns: Sequence[str], table: Table) -> ViewColumns:
    """The view's columns in the model's order, typed as they were in training."""
    if spec.kind != "vector":
        if len(columns) != 1:
            raise DataError(
                f"{table.place}: the {spec.kind} view {shown(spec.name)} is one column, and "
                f"{len(columns)} could be it: choose with --view or --ignore"
            )
        return plan_lone_column(table, columns[0], spec.kind)
    # A model of a list column has no feature names, and a part may have no list to show it by.
    if len(columns) == 1 and (
        is_list_column(table, columns[0])
        or (spec.width > 1 and not spec.features and not len(table.text(columns[0]).drop_null()))
    ):
        return ViewColumns("vector", tuple(columns), list_width=spec.width)
    features = [feature_name(spec.name, name) for name in columns] if table.named else None
    try:
        order = column_order(spec, features, len(columns))
    except DataError as error:
        raise DataError(f"{table.place}: {error}", code=error.code) from None
    ordered = tuple(columns[p] for p in order)
    return ViewColumns("vector", ordered, spec.features, spec.categories, decimal=spec.decimal)


def feature_name(view: str, column: str) -> str:
    """A column's name without its view's: the same in a wide table as in a table of one view."""
    prefix, rest = column[: len(view) + 1], column[len(view) + 1 :].strip()
    return rest if rest and prefix.casefold() == f"{view.casefold()}." else column


def column_kind(table: Table, name: str, options: ReadOptions) -> ColumnKind:
    column = table[name]
    for kind, patterns in (("text", options.text), ("category", options.categorical)):
        if patterns and matches(name, patterns):
            return "text" if kind == "text" else "category"
    if is_list_column(table, name):
        return "list"
    if is_number(column) or matches(name, options.numeric):
        return "number"
    if is_image_column(table, name):
        return "image"
    if pa.types.is_temporal(column.type):
        raise DataError(
            f"{table.at(0, name)}: the column holds dates or times: turn them into numbers, or "
            f"leave it out with --ignore {shown(name)}"
        )
    text = without_words(table.text(name), NO_NUMBER_WORDS, options).drop_null()
    sample = text[:: len(text) // _SAMPLE_CELLS + 1].to_pylist()
    numbers = [cell for cell in sample if looks_numeric(cell)]
    distinct = set(sample)
    if (pa.types.is_dictionary(column.type) and not is_text(column)) or _is_graded(sample):
        return "category"
    # A stray word must not turn measurements into categories: reading them will name it.
    measured = {cell for cell in numbers if whole_number(cell) is None}
    words = len(distinct - set(numbers))
    if 2 * len(numbers) >= len(sample) or len(measured) > words or len(distinct) > 10 * words:
        return "number"
    length = sum(len(cell.split()) for cell in sample) / len(sample)
    varied = len(distinct) > max(20, len(sample) / 2)
    if varied and len(measured) > words / 4:
        return "number"
    named = is_named_as_text(name)
    if length >= _SENTENCE_WORDS or (length > 2 and varied) or (named and (varied or length > 1)):
        return "text"
    if varied or len(text.unique()) > MOST_CATEGORIES:
        raise DataError(
            f"{table.place}, column {shown(name)}: it has {len(text.unique()):,} different values "
            f"in {len(text):,} rows, such as {shown(sample[0])}, too many for categories: name it "
            "with --id, --ignore, --text or --categorical",
            code="ambiguous",
        )
    return "category"


def is_named_as_text(name: str) -> bool:
    return bare(name.rpartition(".")[2]) in _TEXT_NAMES


def _is_graded(sample: list[str]) -> bool:
    """Whether the cells are a few grades such as 1, 2 and 3+, none of them rare as a slip is."""
    counts = Counter(sample)
    words = [cell for cell in counts if whole_number(cell) is None]
    common = all(_GRADE.fullmatch(w) and counts[w] >= max(3, len(sample) / 20) for w in words)
    return bool(words) and len(counts) <= _MOST_GRADES and common


def _read_numbers(table: Table, name: str, options: ReadOptions, learnt: str | None) -> Column:
    column = table[name]
    if column.type in (pa.float32(), pa.float64()):
        return column
    if is_number(column) or column.type in (pa.bool_(), pa.null()):
        return column.cast(pa.float64(), safe=False)
    return pa.array(parse_numbers(table, name, options, learnt))


def _read_categories(
    table: Table, name: str, options: ReadOptions, known: tuple[str, ...], regional: bool
) -> tuple[tuple[str, ...], Array]:
    words, codes = categories.encode_words(table, name, options, ("NA",) if regional else known)
    if not known and not matches(name, options.categorical):
        usual = categories.usual_spellings(categories.count_words(words, codes))
        words = [usual[word] for word in words]
    position = {word: code for code, word in enumerate(sorted(set(words)))}
    return tuple(position), np.array([*(position[word] for word in words), np.nan])[codes]


def _stack(columns: list[Column]) -> Array:
    """Columns of floats as rows × features, with NaN for null."""
    table = pa.table(columns, names=[""] * len(columns))
    narrow = all(kind == pa.float32() for kind in table.schema.types)
    matrix = np.empty((len(table), len(columns)), np.float32 if narrow else np.float64)
    start = 0
    # Turning columns into rows is several times faster in blocks that fit the processor's cache.
    for batch in table.to_batches(max(256, 2**17 // len(columns))):
        if len(batch):
            tensor = batch.to_tensor(null_to_nan=True, row_major=False)
            matrix[start : start + len(batch)] = tensor.to_numpy()
            start += len(batch)
    return matrix

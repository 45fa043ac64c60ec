"""Read the columns that describe a table's rows: labels, ids, groups, times and the split."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from viewfuse.batch import Array
from viewfuse.data.apply.layout import ViewColumns
from viewfuse.data.apply.words import count_words, encode_words, usual_spellings
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.data.ids import ids_of
from viewfuse.data.labels import normalise_labels
from viewfuse.data.messages import Problems, shown, unlabelled
from viewfuse.data.options import ReadOptions, matches
from viewfuse.data.splits import SPLIT_WORDS
from viewfuse.data.table import Table, to_mask
from viewfuse.errors import DataError
from viewfuse.schema.numerals import TRUTH_WORDS, read_number
from viewfuse.schema.record import Label
from viewfuse.schema.roles import ColumnRoles
from viewfuse.schema.spelling import fold

_DRAWN = {"1": True, "1.0": True, "0": False, "0.0": False}


@dataclass(frozen=True)
class Keys:
    """The columns of one table, or of several that were joined, that are no features."""

    label: str | None = None
    id: str | None = None
    group: str | None = None
    time: ViewColumns | None = None
    split: str | None = None
    draw: str | None = None
    """The column that marks the rows that are a random draw."""
    weight: str | None = None
    unused: tuple[str, ...] = ()
    """Those that are in no view, and are not the label, the id or the group."""
    splits: tuple[str, ...] = ()
    """The values of the split column whose rows are read."""
    classes: Mapping[str, Label] | None = None
    """The label of each word, which a stream settles beforehand so that its chunks agree."""

    @property
    def columns(self) -> list[str]:
        time = self.time.used[0] if self.time else None
        own = self.label, self.id, self.split, self.group, self.draw, self.weight, time
        return [*filter(None, own)]

    def in_split(self, table: Table) -> Table:
        if self.split is None:
            return table
        return table.keep(np.isin(read_splits(table, self.split), self.splits))

    def read(
        self,
        table: Table,
        options: ReadOptions,
        problems: Problems,
        read_views: Callable[[Table, Array], dict[str, ViewData]],
    ) -> Dataset:
        """`read_views` gets the rows that have a label, as a table and as a mask."""
        labels, has, notes = None, np.ones(len(table), dtype=bool), list[str]()
        if self.label is not None:
            labels, has, notes = read_labels(table, self.label, options, self.classes)
            if not has.all():
                first = unlabelled_place(table, int(has.argmin()), self.label)
                dropped = unlabelled(int((~has).sum()), first, options.drop_unlabelled)
                # A stream has counted its unlabelled rows beforehand, in one note.
                notes += dropped if self.classes is None else []
                table, labels = table.keep(has), labels[has]
        views = read_views(table, has)
        groups, empty = read_groups(table, self.group, options) if self.group else (None, [])
        time = self.time and self.time.used[0]
        return Dataset(
            views,
            labels,
            self._ids(table, self.id) if self.id else None,
            (*notes, *empty),
            groups,
            ColumnRoles(
                label=self.label, id=self.id, group=self.group, time=time, unused=self.unused
            ),
            _read_draw(table, self.draw) if self.draw else None,
            read_times(table, self.time, options, problems) if self.time else None,
            _read_weights(table, self.weight) if self.weight else None,
        )

    def _ids(self, table: Table, name: str) -> Array:
        column = table[name]
        if self.classes is None:
            return ids_of(table.text(name))
        # The chunks of a stream must agree, so there the column's type decides.
        if pa.types.is_integer(column.type) and column.type != pa.uint64():
            if not column.null_count:
                return np.asarray(column, dtype=np.int64)
            return np.array(column.to_pylist(), dtype=object)
        return np.asarray(table.text(name).to_numpy(zero_copy_only=False))


def read_splits(table: Table, name: str) -> Array:
    words = pc.utf8_lower(table.text(name))
    positions = pc.index_in(words, pa.array(list(SPLIT_WORDS), words.type))
    if positions.null_count:
        row = int(to_mask(positions.is_null()).argmax())
        raise DataError(
            f"{table.at(row, name)}: expected train, validation or test, got "
            f"{shown(words[row].as_py() or '')}: mend it, or leave the column out with --ignore"
        )
    return np.array(list(SPLIT_WORDS.values()))[np.asarray(positions)]


def read_labels(
    table: Table, name: str, options: ReadOptions, classes: Mapping[str, Label] | None = None
) -> tuple[Array, Array, list[str]]:
    """The labels, which rows have one, and notes. `classes` fixes the label of each word."""
    words, codes = encode_words(table, name, options)
    notes: list[str] = []
    if classes is None:
        classes, notes = name_classes(count_words(words, codes), name, options)
    labels = np.array([classes.get(word, word) for word in words] or [0])
    return labels[codes], codes >= 0, notes


def name_classes(
    counts: Mapping[str, int], column: str, options: ReadOptions
) -> tuple[dict[str, Label], list[str]]:
    """The label for each word of a column, and a note where spellings were brought together."""
    usual = usual_spellings(counts)
    if matches(column, options.categorical):
        usual = {word: word for word in counts}
    notes = [
        f"read the label {shown(word)} as {shown(to)} (--categorical {shown(column)} keeps both)"
        for word, to in usual.items()
        if word != to
    ]
    spelled = list(usual.values())
    if all(re.fullmatch(r"-?[0-9]+(,0{1,2})?", word) for word in spelled):
        spelled = [word.replace(",", ".") for word in spelled]
    return dict(zip(usual, normalise_labels(spelled).tolist(), strict=True)), notes[:10]


def unlabelled_place(table: Table, row: int, name: str) -> str:
    """The place of an empty label, and if a word such as NA stands there, how to keep that."""
    word = table.text(name)[int(row)].as_py()
    advice = f" ({shown(word)} is a class only with --categorical {shown(name)})" if word else ""
    return table.at(row, name) + advice


def read_times(
    table: Table, plan: ViewColumns, options: ReadOptions, problems: Problems, flag: str = "--time"
) -> Array:
    times, known = plan.read(table, options, problems).values[:, 0].astype(float), len(problems)
    if np.isnan(times).any() and not known:
        place = table.at(int(np.isnan(times).argmax()), plan.used[0])
        raise DataError(f"{place}: {flag} needs a time in every row, and this cell is empty")
    return times


def read_groups(table: Table, name: str, options: ReadOptions) -> tuple[Array, list[str]]:
    """Each row's group as text, so that files and chunks agree on 7 and "7".

    Rows with an empty cell make one group. They may all be one subject's, and only so can none of
    them be scored by a model that has learnt another.
    """
    words, codes = encode_words(table, name, options)
    usual = usual_spellings(count_words(words, codes))
    groups = np.array([*(usual[word] for word in words), ""])[codes]
    note = f"the rows with an empty {shown(name)} are taken as one group"
    return groups, [note] * ("" in groups)


def _read_weights(table: Table, name: str) -> Array:
    """An empty cell is 1, as in the rows of an ordinary table that was joined to this one."""
    weights = np.ones(len(table))
    for row, cell in enumerate(table.text(name).to_pylist()):
        weight = read_number(cell, "," if "," in cell else ".") if cell else 1
        if weight is None or not 0 <= weight < np.inf:
            raise DataError(f"{table.at(row, name)}: expected a number from 0, got {shown(cell)}")
        weights[row] = weight
    return weights


def _read_draw(table: Table, name: str) -> Array:
    """An empty cell is true, as in the rows of an ordinary table that was joined to this one."""
    cells = [fold(cell or "1") for cell in table.text(name).to_pylist()]
    truths = [_DRAWN.get(TRUTH_WORDS.get(cell, cell)) for cell in cells]
    if None in truths:
        row = truths.index(None)
        raise DataError(f"{table.at(row, name)}: expected true or false, got {shown(cells[row])}")
    return np.array(truths, dtype=bool)

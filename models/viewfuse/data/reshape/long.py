"""Recognise a long table, which has a row for each sample and feature."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from viewfuse.batch import Array
from viewfuse.data.infer import roles
from viewfuse.data.messages import shown
from viewfuse.data.names import bare, is_group_like, is_id_like, is_key_name, label_candidates
from viewfuse.data.options import Reading, matches
from viewfuse.data.table import Table, is_number, is_text
from viewfuse.errors import DataError
from viewfuse.schema.numerals import looks_numeric
from viewfuse.schema.spelling import fold

_FEATURE = re.compile(
    "(feature|variable|gene|protein|metabolite|analyte|marker|measure|parameter)(s|id|name)?"
)
_VALUE = re.compile("values?|val|measurement|expression|abundance|intensity")
_VIEW = re.compile("view|modality|omics?|assay")
_MOST_COLUMNS = 7  # An index, the sample, feature, value, view, label and group.


class LongColumns(NamedTuple):
    sample: str
    feature: str
    value: str
    view: str | None = None


def find_long(table: Table, reading: Reading) -> LongColumns | None:
    """The columns that --long names, or that their names or the model's features show.

    A table that only has the shape of a long one is refused. Read row by row, it would put every
    sample on both sides of each split, and report an accuracy that means nothing.
    """
    options = reading.options
    if options.long == "none" or options.transpose:
        return None
    if options.long:
        asked = [roles.find_column(table, name) for name in options.long_columns]
        return None if None in asked else LongColumns(*filter(None, asked))
    if not table.named:
        return None
    found = _by_names(table, reading) or _by_shape(table, reading)
    pairs = [(spec.name, name) for spec in reading.views for name in spec.features or ()]
    known = {fold(form) for view, name in pairs for form in (name, f"{view}.{name}")}
    if found is None or fold(found.value.rpartition(".")[2]) in known:
        return None
    if known & set(map(fold, table.head(found.feature).to_pylist())):
        return found
    if reading.views or roles.could_be_ids(table, found.sample):
        return None
    if found != _by_names(table, reading):
        raise DataError(
            f"{table.place} looks like a long table, with a row for each {shown(found.sample)} and "
            f"{shown(found.feature)}: pass --long {shown(','.join(filter(None, found)), 200)} to "
            f"make one row of each {shown(found.sample)}, or --long none to keep the rows",
            code="ambiguous",
        )
    return found


def is_named_long(table: Table, reading: Reading) -> bool:
    return reading.options.long != "none" and _by_names(table, reading) is not None


def _by_names(table: Table, reading: Reading) -> LongColumns | None:
    names = [name for name in table.names if not matches(name, reading.options.ignore)]
    feature, value, view = (
        next((name for name in names if form.fullmatch(bare(name))), None)
        for form in (_FEATURE, _VALUE, _VIEW)
    )
    sample = _sample_of(table, [name for name in names if name != feature], reading)
    if not (sample and feature and value) or not roles.is_discrete(table, feature):
        return None
    return LongColumns(sample, feature, value, view)


def _by_shape(table: Table, reading: Reading) -> LongColumns | None:
    """Within a sample, only one column of numbers varies, and words that tell its rows apart."""
    options = reading.options
    if len(table.names) > _MOST_COLUMNS or (options.group and not reading.views):
        return None
    skipped = (*options.ignore, *options.text, *roles.index_columns(table))
    names = [name for name in table.names if not matches(name, skipped)]
    if any(_holds_objects(table[name].type) for name in names):
        return None
    worded = [name for name in names if _is_worded(table, name) and not is_key_name(name)]
    label = label_of(table, reading)
    # A first column under any name holds the samples only if labels or a model can confirm it.
    first = next(iter(names), None) if label or reading.views else None
    sample = _sample_of(table, names, reading) or first
    if sample is None or sample == label or set(worded) <= {sample}:
        return None
    if not roles.is_discrete(table, sample):
        return None
    samples = value_codes(table, sample)
    varying = [n for n in names if n != sample and constant_rows(table, n, samples) is None]
    words = sorted(set(varying) & set(worded), key=lambda n: -value_codes(table, n).max())
    values = [name for name in varying if name not in words]
    if label in varying or len(values) != 1 or len(words) not in (1, 2):
        return None
    cells = np.column_stack([samples, *(value_codes(table, name) for name in words)])[samples >= 0]
    # Free text, or a path, also tells a sample's rows apart, but does not recur as a feature does.
    recurring = bool(reading.views) or 2 * cells[:, 1].max() < len(cells)
    if not recurring or first_repeat(cells) is not None:
        return None
    return LongColumns(sample, words[0], values[0], *words[1:])


def _sample_of(table: Table, names: list[str], reading: Reading) -> str | None:
    if reading.options.id is not None:
        return roles.find_column(table, reading.options.id)
    alike = (name for test in (is_id_like, is_group_like) for name in names if test(name))
    return (
        roles.named_id(names)
        or next((n for n in names if "sample" in bare(n)), None)
        or next(alike, None)
    )


def label_of(table: Table, reading: Reading) -> str | None:
    asked = reading.options.label
    return (
        roles.find_column(table, asked)
        if asked
        else next(iter(label_candidates(table.names)), None)
    )


def _holds_objects(kind: pa.DataType) -> bool:
    """A row with a whole vector or image in one cell is a sample."""
    return bool(pa.types.is_nested(kind) or kind in (pa.binary(), pa.large_binary()))


def _is_worded(table: Table, name: str) -> bool:
    cells = table.head(name).to_pylist() if is_text(table[name]) else []
    return 2 * sum(map(looks_numeric, cells)) < len(cells)


def value_codes(table: Table, name: str, any_case: bool = True) -> Array:
    """Numbers from 0 for a column's values, in the order in which they first come; -1 if empty."""
    column = table[name].combine_chunks() if is_number(table[name]) else table.text(name)
    encoded = column.dictionary_encode()
    codes = np.asarray(pc.fill_null(encoded.indices, -1))
    if not any_case or is_number(column):
        return codes
    merged: dict[str, int] = {}
    own = [merged.setdefault(fold(word), len(merged)) for word in encoded.dictionary.to_pylist()]
    return np.array([*own, -1])[codes]


def first_repeat(cells: Array) -> int | None:
    order = np.lexsort(cells.T)
    repeats = order[1:][(np.diff(cells[order], axis=0) == 0).all(axis=1)]
    return int(repeats.min()) if len(repeats) else None


def first_rows(codes: Array, used: Array) -> Array:
    """For each code, the first of the used rows that has it, or -1."""
    first, rows = np.full(int(codes.max()) + 1, -1), np.flatnonzero(used)
    found, positions = np.unique(codes[rows], return_index=True)
    first[found] = rows[positions]
    return first


def constant_rows(table: Table, name: str, samples: Array) -> Array | None:
    """A row with each sample's one value in this column, or None if some sample has two."""
    codes = value_codes(table, name)
    filled = (codes >= 0) & (samples >= 0)
    rows = first_rows(samples, filled)
    return rows if (codes[filled] == codes[rows[samples[filled]]]).all() else None

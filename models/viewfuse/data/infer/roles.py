"""The columns that are no features: labels, ids, a saved index and the split."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from viewfuse.batch import Array
from viewfuse.data.apply.layout import ViewColumns
from viewfuse.data.apply.paths import has_files
from viewfuse.data.apply.words import count_words, encode_words, usual_spellings
from viewfuse.data.infer.kinds import infer_kind, is_timed
from viewfuse.data.labels import normalise_labels
from viewfuse.data.matching import match_names
from viewfuse.data.messages import Problems, listed, shown
from viewfuse.data.names import ID_NAMES, bare, is_id_like, is_key_name, label_candidates
from viewfuse.data.options import ReadOptions, matches
from viewfuse.data.reshape.levels import flat_names
from viewfuse.data.splits import SPLIT_NAMES, SPLIT_WORDS
from viewfuse.data.table import Column, Table, clean_name, is_number, is_text, to_mask
from viewfuse.errors import DataError
from viewfuse.schema.columns.base import Column as ColumnKind
from viewfuse.schema.columns.category import Category
from viewfuse.schema.record import Label

FEWEST_ROWS = 20  # In fewer, a feature may look like ids or labels by chance.
_SURE_INDEX = re.compile(r"Unnamed: ?[0-9]+(\.[0-9]+)?|__index_level_[0-9]+__|\.\.\.1|row\.?names")
_LIKELY_INDEX = ("index", "level0", "x", "#", "no", "nr")
_FRACTION = r"^[+-]?[0-9]*[.,][0-9]*[1-9]|^[0-9.]+e-"
_DISTINCT_SHARE = 0.9  # Below 1, so that a few duplicates are reported and do not hide the ids.
_LONGEST_HASHED_ID = 64  # Ids are padded to the longest, so longer ones would cost memory.


def find_column(table: Table, asked: str) -> str | None:
    """The column of that name in any letter case, or of that number from 1."""
    position = match_names([clean_name(asked)], table.names)[0]
    if position is None:  # Under a header of two rows, a column goes by either form of its name.
        flat = clean_name(flat_names([asked])[0])
        view, _, lower = flat.rpartition(".")
        position = match_names([flat], table.names)[0]
        if position is None and view and is_key_name(lower):
            position = match_names([lower], table.names)[0]
    if position is None and asked.isdecimal() and 0 < int(asked) <= len(table.names):
        position = int(asked) - 1
    if position is None and asked == "index":
        return next(iter(index_columns(table)), None)
    return None if position is None else table.names[position]


def require_column(table: Table, asked: str, option: str) -> str:
    name = find_column(table, asked)
    if name is None:
        raise DataError(
            f"{table.place} has no column {shown(asked)} for {option}: it has {listed(table.names)}"
        )
    return name


def find_label(table: Table, names: Sequence[str]) -> str | None:
    """The column among `names` that is called as labels are."""
    found = label_candidates(names)
    # Beside an x, or with fractions in it, y is a coordinate.
    if [bare(name) for name in found] == ["y"] and (
        "x" in [bare(name) for name in names] or not is_discrete(table, found[0])
    ):
        return None
    if len(found) > 1:
        raise DataError(
            f"{table.place}: the columns {listed(found)} could each hold the labels: choose one "
            "with --label",
            code="ambiguous",
        )
    return next(iter(found), None)


def find_split(table: Table, names: Sequence[str]) -> str | None:
    for name in names:
        if bare(name) in SPLIT_NAMES and is_text(table[name]):
            words = pc.utf8_lower(table.text(name)).drop_null().unique().to_pylist()
            if {"train", "test"} & {SPLIT_WORDS.get(word) for word in words}:
                return name
    return None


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


def plan_times(table: Table, name: str, options: ReadOptions) -> ViewColumns:
    """The column that --time names."""
    kind = infer_kind(table, name, options)
    if not isinstance(kind, ColumnKind) or isinstance(kind, Category):
        raise DataError(f"{table.at(0, name)}: expected dates, times or numbers for --time")
    return ViewColumns("vector", (name,), columns={0: kind})


def read_times(table: Table, plan: ViewColumns, options: ReadOptions, problems: Problems) -> Array:
    times, known = plan.read(table, options, problems).values[:, 0].astype(float), len(problems)
    if np.isnan(times).any() and not known:
        place = table.at(int(np.isnan(times).argmax()), plan.used[0])
        raise DataError(f"{place}: --time needs a time in every row, and this cell is empty")
    return times


def index_columns(table: Table, features: Sequence[str] = ()) -> list[str]:
    """The row numbers or row names that pandas or R saved with the data."""
    found = [name for name in table.names if _SURE_INDEX.fullmatch(name)]
    for name in table.names[: len(found) + 2]:
        form = bare(name) or name
        if form in _LIKELY_INDEX and name not in found and len(table) > 2:
            named_so = form in ("index", "level0") and could_be_ids(table, name)
            found += [name] if named_so or is_counter(table, name) else []
    return [name for name in found if not matches(name, features)]


def named_id(names: Sequence[str]) -> str | None:
    return next((name for name in names if bare(name) in ID_NAMES), None)


def guess_id(table: Table, names: Sequence[str]) -> str | None:
    """A column among `names` whose name or place, and whose values, are those of ids."""
    indexes = index_columns(table)
    first = next((name for name in table.names if name not in indexes), None)
    for name in names:
        if (name == first or is_id_like(name)) and could_be_ids(table, name):
            if has_files(table, name) or (not is_id_like(name) and is_timed(table, name)):
                continue
            cells = table.head(name).to_pylist()
            worded = all(re.search(r"[^\W\d]|^0[0-9]", c) and " " not in c for c in cells)
            numbered = len(table) >= FEWEST_ROWS and _is_range(table, name)
            if is_id_like(name) or numbered or (worded and len(cells) > 5):
                return name
    return None


def could_be_ids(table: Table, name: str) -> bool:
    if not is_discrete(table, name):
        return False
    cells = table.text(name).drop_null()
    return len(cells) > 0 and len(cells.unique()) >= _DISTINCT_SHARE * len(cells) - (len(cells) > 5)


def is_counter(table: Table, name: str) -> bool:
    """Whether a column counts the rows from 0 or 1, and so says no more than their order."""
    numbers = _whole_numbers(table.text(name).drop_null()) if is_discrete(table, name) else None
    if numbers is None or not len(numbers) or numbers[0] not in (0, 1):
        return False
    return bool((np.diff(numbers) == 1).all())


def ids_of(text: Column) -> Array:
    """Ids as int64 if that loses nothing of their spelling, else as objects: str or None."""
    numbers = _whole_numbers(text)
    return np.asarray(text.to_numpy(zero_copy_only=False)) if numbers is None else numbers


def first_duplicate(ids: Column) -> int | None:
    """The first row whose id an earlier row has."""
    if _surely_distinct(ids):
        return None
    encoded = ids.dictionary_encode()
    if len(encoded.dictionary) == len(ids) - ids.null_count:
        return None
    codes = np.asarray(pc.fill_null(encoded.indices, -1))
    repeated = codes >= 0
    repeated[np.unique(codes, return_index=True)[1]] = False
    return int(repeated.argmax())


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


def unlabelled_place(table: Table, row: int, name: str) -> str:
    """The place of an empty label, and if a word such as NA stands there, how to keep that."""
    word = table.text(name)[int(row)].as_py()
    advice = f" ({shown(word)} is a class only with --categorical {shown(name)})" if word else ""
    return table.at(row, name) + advice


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


def is_discrete(table: Table, name: str) -> bool:
    """Whether a column starts with words or whole numbers, and no fractions."""
    column = table[name]
    if is_text(column):
        return not to_mask(pc.match_substring_regex(table.head(name), _FRACTION)).any()
    first = np.asarray(column[:200])
    return is_number(column) and not (first > np.floor(first)).any()


def _surely_distinct(ids: Column) -> bool:
    """Sorting hashes is several times faster than a hash table that outgrows the cache."""
    longest = pc.max(pc.binary_length(ids)).as_py()
    if ids.null_count or not longest or longest > _LONGEST_HASHED_ID:
        return False
    words = -(-longest // 8)
    padded = pc.ascii_rpad(ids, 8 * words).cast(pa.binary(8 * words))
    matrix = np.frombuffer(padded.buffers()[1], np.uint64, words * len(ids)).reshape(-1, words)
    hashes = np.zeros(len(ids), np.uint64)
    for word in matrix.T:
        hashes = (hashes ^ (hashes >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15) + word
    hashes.sort()
    return bool((hashes[1:] != hashes[:-1]).all())


def _is_range(table: Table, name: str) -> bool:
    numbers = _whole_numbers(table.text(name).drop_null())
    return numbers is not None and int(numbers.max()) - int(numbers.min()) == len(numbers) - 1


def _whole_numbers(text: Column) -> Array | None:
    if text.null_count or not to_mask(pc.match_substring_regex(text[:1], r"^-?[0-9]+$")).all():
        return None
    try:
        numbers = text.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    return np.asarray(numbers) if numbers.cast(text.type).equals(text) else None

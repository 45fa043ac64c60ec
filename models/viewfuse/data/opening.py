"""Choose the reader for a path. Each reader's libraries are imported only when it is chosen."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from viewfuse.artifact.manifest import ViewSpec
from viewfuse.data.columns.leaks import remarks_on_features
from viewfuse.data.dataset import Dataset
from viewfuse.data.formats.detect import FORMS, TABLES, entries_of, form_of, read_table, stem_of
from viewfuse.data.limits import Allowance
from viewfuse.data.messages import listed, shown
from viewfuse.data.names import REMARKS
from viewfuse.data.options import Purpose, Reading, ReadOptions, matches
from viewfuse.data.source import MemoryPart, Source
from viewfuse.data.splits import choose_splits, group_by_split
from viewfuse.errors import DataError

_DEFAULTS = ReadOptions()
_NAME_LISTS = ("classes", "class?names", "label?names", "feature?names", "label?map")


def open_source(
    path: str | os.PathLike[str],
    options: ReadOptions = _DEFAULTS,
    *,
    purpose: Purpose = "train",
    views: Sequence[ViewSpec] | None = None,
) -> Source:
    """The data at `path`. Parquet in the wide layout is read later, a chunk at a time.

    `purpose` picks the default split, and whether labels are required. `views` are a model's, so
    that columns are found and typed as they were in training.
    """
    reading = Reading(options, purpose, tuple(views or ()))
    try:
        source = _open(Path(path), reading, Allowance(options.size_limit))
    except OSError as error:
        raise DataError(f"cannot read {error.filename or path}: {error.strerror}") from error
    if not source.rows:
        raise DataError(f"{path} has no rows to read", code="no_rows")
    return source


def read_dataset(
    path: str | os.PathLike[str],
    options: ReadOptions = _DEFAULTS,
    *,
    purpose: Purpose = "train",
    views: Sequence[ViewSpec] | None = None,
) -> Dataset:
    """Every row at `path` at once. The arguments are those of `open_source`."""
    return open_source(path, options, purpose=purpose, views=views).read()


def _open(path: Path, reading: Reading, allowance: Allowance) -> Source:
    if not path.exists():
        raise DataError(f"{path} is not there", code="no_data")
    if path.is_dir():
        return _open_folder(path, reading, allowance)
    form = form_of(path)
    if form == "parquet":
        from viewfuse.data.layouts.parts import open_parquet

        return open_parquet(path, [path], reading, allowance)
    if form in TABLES:
        return _in_memory(_read_file(path, reading, allowance), path, reading)
    if form is None:
        raise DataError(
            f"{path}: cannot read a {shown(path.suffix)} file: expected a folder, or one of "
            + " ".join(FORMS),
            code="unknown_format",
        )
    from viewfuse.data.formats.npz import load_npy, load_npz
    from viewfuse.data.layouts.variables import ArrayFile, dataset_from_variables

    if form == "mat":
        from viewfuse.data.formats.matlab import load_mat

        variables = load_mat(path, allowance)
    elif form == "npz":
        variables = load_npz(path, allowance)
    else:
        lone = reading.views[0].name if len(reading.views) == 1 else path.stem
        variables = {lone: load_npy(path)}
    dataset = dataset_from_variables(variables, ArrayFile(path, reading, allowance, form == "mat"))
    return _in_memory(dataset, path, reading)


def _read_file(path: Path, reading: Reading, allowance: Allowance) -> Dataset:
    from viewfuse.data.layouts.wide import read_wide

    if form_of(path) != "workbook":
        return read_wide(read_table(path, reading, allowance), reading)
    from viewfuse.data.formats.excel import read_sheets
    from viewfuse.data.layouts.folder import join_sheets

    tables = read_sheets(path, reading, allowance)
    if isinstance(tables, dict):
        return join_sheets(path, tables, reading)
    return read_wide(tables, reading)


def _open_folder(folder: Path, reading: Reading, allowance: Allowance) -> Source:
    from viewfuse.data.layouts.parts import find_parts, open_parquet
    from viewfuse.data.layouts.stacking import is_named_as_part

    skipped = (*reading.options.ignore, *REMARKS)
    entries = [
        entry
        for entry in entries_of(folder)
        if not matches(entry.name, skipped) and not matches(stem_of(entry), reading.options.ignore)
    ]
    files = [entry for entry in entries if form_of(entry) and not entry.is_dir()]
    by_stem = {stem_of(entry): entry for entry in files or entries}
    by_split = group_by_split(list(by_stem))
    inner = reading.given(split="all")
    if by_split and all(list(own) == [""] for own in by_split.values()):
        splits, notes = choose_splits(by_split, reading, folder)
        sources = [_open(by_stem[by_split[split][""]], inner, allowance) for split in splits]
        return _together(sources, notes)
    shards = [stem for own in by_split.values() for stem in own if is_named_as_part(stem)]
    if len(shards) == len(files) and {form_of(file) for file in files} == {"parquet"}:
        splits, notes = choose_splits(by_split, reading, folder)
        parts = [by_stem[name] for split in splits for name in by_split[split].values()]
        return open_parquet(folder, parts, inner, allowance, notes)
    if not by_split and (parts := find_parts(entries, reading)):
        return open_parquet(folder, parts, reading, allowance)
    if len(files) == 1 and not reading.spec(stem_of(files[0])):
        return _open(files[0], reading, allowance)
    tables = [file for file in files if form_of(file) in (*TABLES, "npy")]
    asked = (reading.options.label or "", *chain(*reading.options.view_patterns.values()))
    lists = [
        table
        for table in tables
        if matches(stem_of(table), _NAME_LISTS)
        and not (matches(stem_of(table), asked) or matches(table.name, asked))
    ]
    tables = [table for table in tables if table not in lists]
    _check_tables(folder, tables)
    notes = [
        f"left out {entry}, which is no table that can be read"
        for entry in entries
        if entry not in tables and entry.suffix.lower() in (".mat", ".npz", ".xls", ".ods", ".json")
    ]
    notes += [f"left out {table}, as a list of names (see --label and --view)" for table in lists]
    return _open_tables(folder, tables, notes, reading, allowance)


def _open_tables(
    folder: Path, tables: list[Path], notes: list[str], reading: Reading, allowance: Allowance
) -> Source:
    from viewfuse.data.layouts.folder import read_folder

    files = {stem_of(table): table for table in tables}
    by_split = group_by_split(list(files))
    sets = [files]
    if by_split:
        splits, chosen = choose_splits(by_split, reading, folder)
        marked = {name for own in by_split.values() for name in own.values()}
        common = {name: path for name, path in files.items() if name not in marked}
        sets = [
            common | {s: files[name] for s, name in by_split[split].items()} for split in splits
        ]
        reading = reading.given(split="all")
        notes = notes + chosen
    datasets = [read_folder(folder, each, reading, allowance) for each in sets]
    return _together([_in_memory(dataset, folder, reading) for dataset in datasets], notes)


def _check_tables(folder: Path, tables: list[Path]) -> None:
    if not tables:
        raise DataError(
            f"{folder} has no tables: expected CSV, TSV, Parquet, xlsx or .npy files",
            code="no_data",
        )
    stems = [stem_of(table).casefold() for table in tables]
    twins = [table.name for table, stem in zip(tables, stems, strict=True) if stems.count(stem) > 1]
    if twins:
        raise DataError(
            f"{folder}: {listed(twins)} have one name: leave out all but one with --ignore",
            code="ambiguous",
        )


def _in_memory(dataset: Dataset, path: Path, reading: Reading) -> Source:
    notes = [] if reading.views else remarks_on_features(dataset, path, reading.options)
    return Source.of(replace(dataset, notes=(*dataset.notes, *notes)), str(path))


def _together(sources: list[Source], notes: list[str]) -> Source:
    """Several splits as one source. Streams keep the notes that they have."""
    parts = tuple(part for source in sources for part in source.parts)
    if not all(isinstance(part, MemoryPart) for part in parts):
        Dataset.join([next(source.chunks()).take(slice(0)) for source in sources])
        return Source(parts)
    dataset = Source(parts).read()
    return Source.of(replace(dataset, notes=(*notes, *dataset.notes)), parts[0].name)

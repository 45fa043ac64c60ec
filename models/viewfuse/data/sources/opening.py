"""Choose the reader for a path. Each reader's libraries are imported only when it is chosen."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from viewfuse.data.dataset import Dataset
from viewfuse.data.limits import Allowance
from viewfuse.data.messages import listed, shown
from viewfuse.data.names import is_named_as_part
from viewfuse.data.options import Purpose, Reading, ReadOptions
from viewfuse.data.read.detect import FORMS, TABLES, form_of, stem_of
from viewfuse.data.source import MemoryPart, Source
from viewfuse.data.sources.folder.listing import FolderListing, NameLists, list_folder
from viewfuse.data.splits import choose_splits, group_by_split
from viewfuse.errors import DataError
from viewfuse.schema.roles import ColumnRoles
from viewfuse.schema.views.base import ViewSpec

_DEFAULTS = ReadOptions()


def open_source(
    path: str | os.PathLike[str],
    options: ReadOptions = _DEFAULTS,
    *,
    purpose: Purpose = "train",
    views: Sequence[ViewSpec] | None = None,
    columns: ColumnRoles | None = None,
) -> Source:
    """The data at `path`. Parquet in the wide layout is read later, a chunk at a time.

    `purpose` picks the default split, and whether labels are required. `views` are a model's, so
    that columns are found and typed as they were in training. With its `columns`, so are the
    labels, ids and groups, where the data has them.
    """
    reading = Reading(options, purpose, tuple(views or ()), learnt=columns or ColumnRoles())
    if options.group is None and reading.learnt.group is not None and reading.needs_labels:
        reading = replace(reading.given(group=reading.learnt.group), group_remembered=True)
    with reading.problems.reported():
        try:
            source = _open(Path(path), reading, Allowance(options.size_limit), {})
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
    columns: ColumnRoles | None = None,
) -> Dataset:
    """Every row at `path` at once. The arguments are those of `open_source`."""
    return open_source(path, options, purpose=purpose, views=views, columns=columns).read()


def _open(path: Path, reading: Reading, allowance: Allowance, lists: NameLists) -> Source:
    """`lists` are the lists of names in the folders above."""
    if not path.exists():
        raise DataError(f"{path} is not there", code="no_data")
    if path.is_dir():
        listing = list_folder(path, reading, allowance)
        source, used = _open_folder(listing, reading, allowance, lists | listing.lists)
        return source.with_notes(listing.notes(used, source))
    form = form_of(path)
    if form is None and reading.views and not reading.needs_labels:
        from viewfuse.data.sources.classes import read_class_folders

        if lone := read_class_folders(path.parent, [path], reading):
            return Source.of(lone, str(path))
    if form is None:
        expected = "a folder, or one of " + " ".join(FORMS)
        raise DataError(
            f"{path}: cannot read a {shown(path.suffix)} file: expected "
            + ("one text table in it; unpack it" if path.suffix.lower() == ".zip" else expected),
            code="unknown_format",
        )
    if form not in (*TABLES, "annotated"):
        return _in_memory(_read_arrays(path, reading, allowance), path, reading)
    from viewfuse.data.sources.parts import open_parquet
    from viewfuse.data.sources.tables import read_file, read_files

    if form == "parquet" and (stream := open_parquet(path, [path], reading, allowance)):
        return stream
    if form == "annotated":
        name = path.stem if reading.spec(path.stem) else "X"
        return _in_memory(read_files(path, {name: path}, {}, reading, allowance), path, reading)
    return _in_memory(read_file(path, reading, allowance), path, reading)


def _read_arrays(path: Path, reading: Reading, allowance: Allowance) -> Dataset:
    from viewfuse.data.read.npz import load_npy, load_npz
    from viewfuse.data.sources.variables import ArrayFile, dataset_from_variables

    form = form_of(path)
    if form == "mat":
        from viewfuse.data.read.matlab import load_mat

        variables = load_mat(path, allowance)
    elif form == "npz":
        variables = load_npz(path, allowance)
    else:
        lone = reading.views[0].name if len(reading.views) == 1 else path.stem
        variables = {lone: load_npy(path)}
    return dataset_from_variables(variables, ArrayFile(path, reading, allowance, form == "mat"))


def _open_folder(
    listing: FolderListing, reading: Reading, allowance: Allowance, lists: NameLists
) -> tuple[Source, list[Path]]:
    """The first layout that the folder fits, and the entries that belong to it."""
    from viewfuse.data.sources.classes import read_class_folders
    from viewfuse.data.sources.parts import find_parts, open_parquet

    folder, files, inner = listing.folder, listing.files, reading.given(split="all")
    entries = listing.split_folders() or files
    by_stem = {stem_of(entry): entry for entry in entries}
    by_split = group_by_split(list(by_stem), reading)
    marked = [by_stem[name] for own in by_split.values() for name in own.values()]
    if by_split and all(list(own) == [""] for own in by_split.values()):
        splits, notes = choose_splits(by_split, reading, folder)
        sources = [_open(by_stem[by_split[split][""]], inner, allowance, lists) for split in splits]
        return _together(sources).with_notes(notes), marked
    shards = [stem for own in by_split.values() for stem in own if is_named_as_part(stem)]
    if len(shards) == len(files) and {form_of(file) for file in files} == {"parquet"}:
        splits, notes = choose_splits(by_split, reading, folder)
        parts = [by_stem[name] for split in splits for name in by_split[split].values()]
        if source := open_parquet(folder, parts, inner, allowance):
            return source.with_notes(notes), files
    parts = [] if by_split else find_parts([*files, *listing.folders], reading)
    if parts and (source := open_parquet(folder, parts, reading, allowance)):
        return source, [folder / part.relative_to(folder).parts[0] for part in parts]
    if len(files) == 1 and not reading.spec(stem_of(files[0])):
        return _open(files[0], reading, allowance, lists), files
    if not files and (clips := read_class_folders(folder, listing.entries, reading)):
        return Source.of(clips, str(folder)), listing.entries
    tables = [file for file in files if form_of(file) in (*TABLES, "npy", "annotated")]
    _check_tables(listing, tables)
    return _open_tables(folder, tables, lists, reading, allowance), tables


def _open_tables(
    folder: Path, tables: list[Path], lists: NameLists, reading: Reading, allowance: Allowance
) -> Source:
    from viewfuse.data.sources.tables import read_files

    files = {stem_of(table): table for table in tables}
    by_split = group_by_split(list(files), reading)
    sets, notes = [files], list[str]()
    if by_split:
        splits, notes = choose_splits(by_split, reading, folder)
        marked = {name for own in by_split.values() for name in own.values()}
        common = {name: path for name, path in files.items() if name not in marked}
        sets = [common | {s: files[n] for s, n in by_split[split].items()} for split in splits]
        reading = reading.given(split="all")
    datasets = [read_files(folder, each, lists, reading, allowance) for each in sets]
    return _together([_in_memory(each, folder, reading) for each in datasets]).with_notes(notes)


def _check_tables(listing: FolderListing, tables: list[Path]) -> None:
    if not tables:
        held = f"; it holds {listed(e.name for e in listing.entries)}" if listing.entries else ""
        raise DataError(
            f"{listing.folder} has no tables: expected files such as CSV, Parquet, xlsx or .npy, "
            f"or a folder of images or sounds for each class{held}",
            code="no_data",
        )
    stems = [stem_of(table).casefold() for table in tables]
    twins = [table.name for table, stem in zip(tables, stems, strict=True) if stems.count(stem) > 1]
    if twins:
        raise DataError(
            f"{listing.folder}: {listed(twins)} have one name: leave out all but one with --ignore",
            code="ambiguous",
        )


def _in_memory(dataset: Dataset, path: Path, reading: Reading) -> Source:
    from viewfuse.data.infer.kinds import gathers_steps
    from viewfuse.data.infer.leaks import remarks_on_features

    notes = remarks_on_features(dataset, path, reading)
    steps = reading.options.steps if gathers_steps(reading.options) else None
    columns = dataset.columns.model_copy(update={"steps": steps})
    return Source.of(replace(dataset, notes=(*dataset.notes, *notes), columns=columns), str(path))


def _together(sources: list[Source]) -> Source:
    """Several splits as one source."""
    whole = Source(tuple(part for source in sources for part in source.parts))
    if all(isinstance(part, MemoryPart) for part in whole.parts):
        return Source.of(whole.read(), whole.parts[0].name)
    Dataset.join([next(source.chunks()).take(slice(0)) for source in sources])
    return whole

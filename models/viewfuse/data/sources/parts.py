"""A Parquet file, or a folder of Parquet parts, in the wide layout, as parts that stream."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from viewfuse.data.apply.keys import Keys, name_classes, read_splits, unlabelled_place
from viewfuse.data.apply.words import count_words, encode_words
from viewfuse.data.dataset import Dataset
from viewfuse.data.infer.kinds import gathers_steps
from viewfuse.data.infer.leaks import remarks_on_features
from viewfuse.data.limits import Allowance
from viewfuse.data.messages import Problems, listed, unlabelled
from viewfuse.data.options import Reading
from viewfuse.data.read.detect import entries_of, form_of
from viewfuse.data.read.parquet import Footer, Span, read_footer
from viewfuse.data.reshape.long import find_long, is_named_long
from viewfuse.data.reshape.orientation import upright
from viewfuse.data.reshape.steps import steps_column
from viewfuse.data.source import Source
from viewfuse.data.sources.stacking import are_parts, refuse_long_parts, stacked_note
from viewfuse.data.sources.wide import Layout, plan_layout
from viewfuse.data.splits import choose_splits
from viewfuse.data.table import Cells, Table, is_number
from viewfuse.errors import DataError

PART_ROWS = 131_072
"""A file's row groups are gathered into parts of about this many rows."""

_BOMB_RATIO = 1000  # Real data compresses far less.
_PLANNING_ROWS = 2000  # As many as the kind of a column is judged by.


@dataclass(frozen=True)
class ParquetPart:
    span: Span
    layout: Layout
    name: str
    rows: int

    def chunks(self) -> Iterator[Dataset]:
        for table in self.span.tables(self.layout.columns):
            with (problems := Problems()).reported():
                chunk = self.layout.read(table, problems)
            if len(chunk):
                yield chunk


def find_parts(entries: Sequence[Path], reading: Reading) -> list[Path]:
    """A folder's files if they are parts of one table, and none if they are a view each."""
    files = [entry for entry in entries if form_of(entry) and not entry.is_dir()]
    nested = [entry for entry in entries if entry.is_dir() and "=" in entry.name]
    if nested and not files:
        return [part for entry in nested for part in _files_under(entry)]
    if {form_of(file) for file in files} != {"parquet"}:
        return []
    stems = [file.stem for file in files]
    numbered = len({re.sub("[0-9a-f-]*[0-9][0-9a-f-]*", "", stem) for stem in stems}) == 1

    def text_of(position: int, name: str) -> Cells:
        spans = _spans(files[position], read_footer(files[position]), ())
        start = [table.text(name) for span in spans[:1] for table in span.tables([name])]
        return pa.chunked_array(start, pa.large_string()).combine_chunks()

    def names_of(position: int) -> list[str]:
        return read_footer(files[position]).names

    stacked = are_parts(stems, names_of, text_of, reading, numbered_are_parts=numbered)
    return files if stacked else []


def open_parquet(
    root: Path, files: Sequence[Path], reading: Reading, allowance: Allowance
) -> Source | None:
    """None for a file that cannot stream, since its rows may not be its samples."""
    if reading.options.transpose or gathers_steps(reading.options):
        return None
    spans, first = [], None
    for path in files:
        footer = read_footer(path)
        first = first or footer
        _check_columns(path, footer, files[0], first)
        # Streaming bounds memory, but a tiny file could still stand for days of reading.
        if footer.expanded > _BOMB_RATIO * path.stat().st_size:
            allowance.spend(footer.expanded, path)
        spans += _spans(path.absolute(), footer, _partition(path, root))
    if not spans:
        raise DataError(f"{root} has no rows", code="no_rows")
    sample = _sample(spans)
    long = (
        reading.options.long_columns or is_named_long(sample, reading) or find_long(sample, reading)
    )
    if not long and steps_column(sample, reading):
        return None
    if len(files) == 1 and (long or upright(sample, [], reading) is not sample):
        return None
    if reading.options.long_columns or find_long(sample, reading):
        refuse_long_parts(root)
    layout = plan_layout(sample, reading)
    keys, rows, notes = _count(layout.keys, spans, reading, root)
    stacked = [stacked_note(root, len(files))] if len(files) > 1 else []
    layout, notes = replace(layout, keys=keys), [*stacked, *layout.notes, *notes]
    if not reading.views:
        start = layout.read(sample, reading.problems)
        notes += layout.check(start, sample, reading) + remarks_on_features(start, root, reading)
    layout = replace(layout, notes=tuple(notes))
    several = Counter(span.path for span in spans)
    parts = [
        ParquetPart(span, layout, _name(span, several[span.path] > 1), count)
        for span, count in zip(spans, rows, strict=True)
        if count
    ]
    return Source(tuple(parts))


def _files_under(folder: Path) -> Iterator[Path]:
    for entry in entries_of(folder):
        if entry.is_dir() and "=" in entry.name:
            yield from _files_under(entry)
        elif form_of(entry) == "parquet":
            yield entry


def _partition(path: Path, root: Path) -> tuple[tuple[str, str | None], ...]:
    pairs = [unquote(name).partition("=") for name in path.relative_to(root).parts[:-1]]
    return tuple((k, None if v == "__HIVE_DEFAULT_PARTITION__" else v) for k, _, v in pairs)


def _check_columns(path: Path, footer: Footer, first_path: Path, first: Footer) -> None:
    # pandas saves an index with some parts and not with others.
    own, usual = (
        {n for n in f.names if not n.startswith("__index_level")} for f in (footer, first)
    )
    if own != usual:
        sides = (("it lacks", usual - own), ("it adds", own - usual))
        raise DataError(
            f"{path} has other columns than {first_path}: "
            + "; ".join(f"{side} {listed(sorted(names))}" for side, names in sides if names),
            code="unequal_parts",
        )


def _spans(path: Path, footer: Footer, partition: tuple[tuple[str, str | None], ...]) -> list[Span]:
    row_bytes = footer.expanded // max(sum(footer.group_rows), 1) + 1
    spans: list[Span] = []
    start = 0
    for group, rows in enumerate(footer.group_rows):
        if spans and spans[-1].rows + rows <= PART_ROWS:
            last = spans[-1]
            spans[-1] = replace(last, groups=(*last.groups, group), rows=last.rows + rows)
        elif rows:
            spans.append(Span(path, (group,), start, rows, row_bytes, partition))
        start += rows
    return spans


def _sample(spans: list[Span]) -> Table:
    """The rows that the layout is decided by. Only a saved index is left out of several files."""
    table = next(spans[0].tables())
    cells = table.cells.slice(0, _PLANNING_ROWS)
    if spans[0].path != spans[-1].path:
        cells = cells.drop_columns([n for n in table.names if n.startswith("__index_level")])
    for position, (name, column) in enumerate(zip(cells.column_names, cells.columns, strict=True)):
        if column.null_count == len(column) and not is_number(column):
            # Only its values tell what a column holds, and they may start in a later part.
            later = (t[name].drop_null() for span in spans for t in span.tables([name]))
            values = next(filter(len, later), column)
            cells = cells.set_column(
                position, name, values.take(np.arange(len(cells)) % len(values))
            )
    return replace(table, cells=cells)


def _count(
    keys: Keys, spans: list[Span], reading: Reading, root: Path
) -> tuple[Keys, list[int], list[str]]:
    """Settle the split and the classes by a pass over their columns alone; count the rows left."""
    options, present = reading.options, set[str]()
    if split := keys.split:
        for table in (table for span in spans for table in span.tables([split])):
            present.update(read_splits(table, split))
    splits, notes = choose_splits(present, reading, root)
    keys = replace(keys, splits=tuple(splits))
    columns = [name for name in (keys.label, keys.split) if name]
    rows, counts, missing, first = [], Counter[str](), 0, ""
    for span in spans:
        rows.append(0 if columns else span.rows)
        for table in map(keys.in_split, span.tables(columns)) if columns else ():
            rows[-1] += len(table)
            if keys.label is not None:
                words, codes = encode_words(table, keys.label, options)
                counts.update(count_words(words, codes))
                absent = int((codes < 0).sum())
                if absent and not first:
                    first = unlabelled_place(table, int(codes.argmin()), keys.label)
                rows[-1] -= absent
                missing += absent
    notes += unlabelled(missing, first, options.drop_unlabelled) if missing else []
    classes, merged = name_classes(counts, keys.label or "", options)
    return replace(keys, classes=classes), rows, notes + merged


def _name(span: Span, partial: bool) -> str:
    rows = f", rows {span.first_row + 1:,} to {span.first_row + span.rows:,}"
    return f"{span.path}{rows if partial else ''}"

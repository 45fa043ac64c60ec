"""A folder of images or of sounds, with a folder inside for each class."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.data.infer.groups import absent_note
from viewfuse.data.labels import normalise_labels
from viewfuse.data.messages import counted, listed, unlabelled
from viewfuse.data.options import Reading, matches
from viewfuse.data.read.detect import entries_of
from viewfuse.data.splits import choose_splits
from viewfuse.errors import DataError
from viewfuse.schema.views import KINDS

_DEEPEST = 8  # A link to a folder above it must not be followed for ever.
_TABLE_ADVICE = "write a table with a column of the files' paths"


def read_class_folders(folder: Path, entries: Sequence[Path], reading: Reading) -> Dataset | None:
    """One view, of the kind that most files have, with their paths as ids; None if none has one."""
    files = [file.relative_to(folder) for file in _files(entries, reading, _DEEPEST)]
    by_kind = {
        k: [f for f in files if f.suffix.lower() in own.suffixes] for k, own in KINDS.items()
    }
    kind, paths = max(by_kind.items(), key=lambda pair: len(pair[1]))
    if not paths:
        return None
    others = [file.as_posix() for file in files if file.suffix.lower() not in KINDS[kind].suffixes]
    notes = [f"{folder}: left out {listed(others)}, which are no {kind}s"] if others else []
    choose_splits((), reading, folder)
    if (
        reading.options.transpose
        or reading.options.time
        or (reading.options.group and reading.needs_groups)
    ):
        raise DataError(
            f"{folder} holds only {kind}s: for --group, --time or --transpose, {_TABLE_ADVICE}"
        )
    notes += absent_note(folder, reading) if reading.options.group else []
    labels = None
    if reading.needs_labels:
        paths = _in_classes(folder, paths, reading, notes)
        labels = normalise_labels([path.parts[0] for path in paths])
        notes.append(f"{folder}: read {counted(len(paths), kind)}, labelled by their folders")
    values = np.array([(folder / path).absolute() for path in paths], dtype=object)
    ids = np.array([path.as_posix() for path in paths], dtype=object)
    return Dataset(
        {_view_name(folder, kind, reading): ViewData(values, kind)}, labels, ids, (*notes,)
    )


def _files(entries: Sequence[Path], reading: Reading, depth: int) -> Iterator[Path]:
    for entry in entries:
        if matches(entry.name, reading.options.ignore):
            continue
        if entry.is_dir() and depth:
            yield from _files(entries_of(entry), reading, depth - 1)
        else:
            yield entry


def _in_classes(folder: Path, paths: list[Path], reading: Reading, notes: list[str]) -> list[Path]:
    deep = next((path for path in paths if len(path.parts) > 2), None)
    if deep is not None:
        raise DataError(
            f"{folder / deep} lies in more than one folder, and any could be its class: give the "
            f"folder that holds a folder for each class, or {_TABLE_ADVICE} and one of labels",
            code="ambiguous",
        )
    loose = [path for path in paths if len(path.parts) == 1]
    if len(loose) == len(paths):
        raise DataError(
            f"{folder} has no labels: put the files in a folder for each class, or "
            f"{_TABLE_ADVICE} and one of labels",
            code="no_labels",
        )
    if loose:
        notes += unlabelled(len(loose), str(folder / loose[0]), reading.options.drop_unlabelled)
    return [path for path in paths if len(path.parts) == 2]


def _view_name(folder: Path, kind: str, reading: Reading) -> str:
    known = [spec.name for spec in reading.views if spec.kind == kind]
    names = list(reading.options.view_patterns) or (known if reading.views else [kind])
    if not names:
        raise DataError(
            f"{folder} holds {kind}s, and the model has no {kind} view", code="no_views"
        )
    if len(names) > 1:
        raise DataError(
            f"{folder} holds one view of {kind}s, which could be any of {listed(names)}: name it "
            "with --view NAME='*'",
            code="ambiguous",
        )
    return names[0]

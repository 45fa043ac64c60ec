"""Sort a folder's entries into data, lists of names and the rest, and name what goes unread."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from viewfuse.data.limits import Allowance
from viewfuse.data.messages import listed
from viewfuse.data.names import (
    ANSWER_FIELDS,
    REMARKS,
    distinct_names,
    is_named_as_part,
    label_candidates,
)
from viewfuse.data.options import Reading, matches
from viewfuse.data.read.detect import entries_of, form_of, stem_of
from viewfuse.data.read.encoding import read_utf8
from viewfuse.data.source import Source
from viewfuse.data.splits import SPLIT_WORDS
from viewfuse.schema.numerals import looks_numeric
from viewfuse.schema.views import KINDS

NameLists = dict[Path, tuple[str, ...]]

FEATURE_LIST = re.compile(
    r"(?i)(?P<view>.*?)[\W_]*((feat|feature|gene|var|variable|col|column)s?[\W_]*(names?|list)"
    r"|features|genes|variables|columns)"
)
_FILE_SUFFIXES = tuple(suffix for kind in KINDS.values() for suffix in kind.suffixes)
_EXPORTS = ("jsonl", "feather", "annotated")
_SURE_LISTS = ("classes", "class?names", "label?names", "feature?names", "label?map")
_CLASS_LIST = re.compile(r"(?i).+[\W_](labels|classes)")
_ENTRY = re.compile(r"\s*(?:(?P<number>[0-9]+)[\s,;:]+)?(?P<name>.*?)[\s,;]*")
_LARGEST_LIST = 2**22  # Bytes enough for the names of every transcript of a genome.
_DISTINCT_NAMES = 0.8  # Published lists repeat some names, while labels repeat nearly all.
_NAME_WORDS = 4  # Longer lines are a view of texts.


@dataclass(frozen=True)
class FolderListing:
    folder: Path
    entries: list[Path]
    """All but those that are hidden or that --ignore names."""
    files: list[Path]
    """Those that a reader can take."""
    lists: NameLists

    @property
    def folders(self) -> list[Path]:
        return [entry for entry in self.entries if entry.is_dir()]

    def split_folders(self) -> list[Path]:
        """Folders such as train/ and test/, unless the data is in the files beside them."""
        found = [entry for entry in self.folders if entry.name.lower() in SPLIT_WORDS]
        if not self.files:
            return self.folders
        stems = [stem_of(file) for file in self.files]
        remarks = all(f.suffix == ".txt" for f in self.files) and not label_candidates(stems)
        return found if remarks and all(any(map(form_of, entries_of(f))) for f in found) else []

    def notes(self, used: Collection[Path], source: Source) -> list[str]:
        """The entries that are no part of the source."""
        advice = "as a list of names and no view (see --label and --view)"
        notes = [f"set aside {path}, {advice}" for path in self.lists]
        known = {*used, *self.lists}
        unread = [entry for entry in self.entries if entry not in known]
        if unread and (holders := _image_folders(source)):
            unread = [entry for entry in unread if entry.suffix.lower() not in _FILE_SUFFIXES]
            unread = [entry for entry in unread if entry.absolute() not in holders]
        names = listed((entry.name + "/" * entry.is_dir() for entry in unread), 20)
        return notes + [f"{self.folder}: left out {names}, as no table of this data"] * bool(unread)


def _image_folders(source: Source) -> set[Path]:
    """The folders that hold the first rows' images, at any depth."""
    views = [view for chunk in islice(source.chunks(), 1) for view in chunk.views.values()]
    cells = (c for v in views if v.values.ndim == 1 for c in v.values)
    folders = {cell.parent for cell in cells if isinstance(cell, Path)}
    return {above for folder in folders for above in (folder, *folder.parents)}


def list_folder(folder: Path, reading: Reading, allowance: Allowance) -> FolderListing:
    options = reading.options
    entries = [
        entry
        for entry in entries_of(folder)
        if not matches(entry.name, options.ignore) and not matches(stem_of(entry), options.ignore)
    ]
    files = [e for e in entries if form_of(e) and not e.is_dir() and not matches(e.name, REMARKS)]
    asked = (options.label or "", options.group or "", *chain(*options.view_patterns.values()))
    lists: NameLists = {}
    for file in files:
        if not (
            matches(stem_of(file), asked)
            or matches(file.name, asked)
            or reading.spec(stem_of(file))
        ):
            names = _names_in(file, reading, allowance)
            lists |= {} if names is None else {file: names}
    files = [file for file in files if file not in lists and not _holds_answers(file)]
    return FolderListing(folder, entries, _without_exports(files), lists)


def _holds_answers(file: Path) -> bool:
    """`predict` and `explain` may write their JSON Lines into the folder that they read."""
    if file.suffix.lower() != ".jsonl":
        return False
    with file.open("rb") as lines:
        first = lines.readline()
    explains = b'"views":{' in first and b'},"features":[' in first
    return explains or all(f'"{field}":'.encode() in first for field in ANSWER_FIELDS)


def _without_exports(files: list[Path]) -> list[Path]:
    """An archive or export gives way to a table of its name, and to the parts of a table."""
    exports = {f for f in files if f.suffix.lower() == ".zip" or form_of(f) in _EXPORTS}
    stems = {stem_of(file).casefold() for file in files if file not in exports}
    parts = bool(stems) and all(map(is_named_as_part, stems))
    return [f for f in files if f not in exports or not (parts or stem_of(f).casefold() in stems)]


def _names_in(file: Path, reading: Reading, allowance: Allowance) -> tuple[str, ...] | None:
    """The names, if the file is called as a list of them is, and has one on each line."""
    stem = stem_of(file)
    otherwise = () if matches(stem, _SURE_LISTS) else None
    of_features = FEATURE_LIST.fullmatch(stem)
    if not (of_features or _CLASS_LIST.fullmatch(stem)):
        return otherwise
    if form_of(file) != "text" or file.stat().st_size > _LARGEST_LIST:
        return otherwise
    lines = read_utf8(file, reading.options.encoding, allowance).decode().splitlines()
    found = [entry for line in lines if line.strip() and (entry := _ENTRY.fullmatch(line))]
    names = [entry["name"].strip('"') for entry in found]
    plain = list(filter(_is_name, names))
    numbered = all(entry["number"] for entry in found)
    if 2 * len(plain) <= len(names) or len(set(names)) < _DISTINCT_NAMES * len(names):
        return otherwise
    if not of_features:
        return () if numbered else otherwise
    return distinct_names(names)


def _is_name(line: str) -> bool:
    """Not a row of a table, a sentence or the path of an image."""
    words = line.split()
    if not words or re.search("[,;\t|]", line) or line.lower().endswith(_FILE_SUFFIXES):
        return False
    return len(words) <= _NAME_WORDS and not looks_numeric(words[-1])

"""A data set's own split into training and test rows."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from viewfuse.data.options import Reading
from viewfuse.errors import DataError

SPLIT_NAMES = ("split", "set", "subset", "partition")
SPLIT_WORDS = {
    **dict.fromkeys(("training", "train", "tr"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("testing", "test", "te", "ts"), "test"),
}

_WORDS = "|".join(SPLIT_WORDS)
_MARKED = (
    re.compile(rf"(?P<stem>.*?)(?P<gap>[_. -]?)(?P<word>{_WORDS})", re.IGNORECASE),
    re.compile(rf"(?P<word>{_WORDS})(?P<gap>[_. -]?)(?P<stem>.*)", re.IGNORECASE),
)


def group_by_split(
    names: Sequence[str], reading: Reading | None = None
) -> dict[str, dict[str, str]]:
    """Names such as X_train and testX, by their split and then by what is left of them.

    "interval" is no validation set: a mark counts where a name has both a train and a test form,
    or is set off by a separator in a file that has such a pair or in which every name is marked.
    The name of one of a model's views has no mark, whatever it ends in.
    """
    names = [name for name in names if not (reading and reading.spec(name))]
    marks = {name: [m for form in _MARKED if (m := form.fullmatch(name))] for name in names}
    seen = defaultdict(set)
    for mark in (mark for found in marks.values() for mark in found):
        seen[mark["stem"]].add(SPLIT_WORDS[mark["word"].lower()])
    paired = {stem for stem, splits in seen.items() if {"train", "test"} <= splits}
    apart = {name: [m for m in found if m["gap"] and m["stem"]] for name, found in marks.items()}
    trusted = bool(paired) or all(apart.values())
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for name, found in marks.items():
        for mark in ([m for m in found if m["stem"] in paired] + apart[name] * trusted)[:1]:
            groups[SPLIT_WORDS[mark["word"].lower()]][mark["stem"]] = name
    return dict(groups)


def choose_splits(
    present: Collection[str], reading: Reading, place: object
) -> tuple[list[str], list[str]]:
    """Which of the splits that are present to read, and a note that says so."""
    ordered = [split for split in ("train", "validation", "test") if split in present]
    if reading.split == "all" or (reading.options.split is None and len(ordered) < 2):
        return ordered, []
    if reading.split not in ordered:
        held = f"it has {' and '.join(ordered)}" if ordered else "it holds no split of its own"
        raise DataError(f"{place} has no {reading.split} part: {held}; pass --split all")
    return [reading.split], [
        f"{place} holds its own split: read the {reading.split} part (see --split)"
    ]

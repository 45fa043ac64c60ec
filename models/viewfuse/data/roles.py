"""The names by which files mark labels, ids and their own split."""

import re

LABEL_NAMES = (
    ("label", "labels"),
    ("class", "target", "targets", "classlabel", "classlabels", "truelabel", "truelabels"),
    ("gt", "gnd", "truth", "groundtruth", "y"),
)
"""In order of trust. A file with two names of one rank is ambiguous."""

ID_NAMES = ("id", "ids")

SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "dev": "validation",
}


def bare(name: str) -> str:
    """A name in lower case, without the marks between its words."""
    return re.sub(r"[\W_]+", "", name.casefold())


def label_candidates(names: list[str]) -> list[str]:
    """The names of the most trusted rank that any of them has."""
    ranked = ([name for name in names if bare(name) in rank] for rank in LABEL_NAMES)
    return next(filter(None, ranked), [])


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key under which part-2 comes before part-10."""
    pieces = re.split(r"([0-9]+)", name.casefold())
    return [(int(piece), "") if index % 2 else (-1, piece) for index, piece in enumerate(pieces)]

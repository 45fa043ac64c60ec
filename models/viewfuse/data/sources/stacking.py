"""Tell a folder's parts of one table, which are stacked, from its views, which are joined."""

import re
from collections.abc import Callable, Sequence
from typing import NoReturn

from viewfuse.data.infer.roles import named_id
from viewfuse.data.join import SHARED_IDS, overlap
from viewfuse.data.messages import counted
from viewfuse.data.names import is_named_as_part, label_candidates
from viewfuse.data.options import Reading
from viewfuse.data.table import Cells
from viewfuse.errors import DataError
from viewfuse.schema.numerals import looks_numeric
from viewfuse.schema.spelling import fold

_VIEW_OR_LABELS = re.compile(r"(?i)view[\W_]*[0-9]+|.*labels?")


def are_parts(
    stems: Sequence[str],
    names_of: Callable[[int], Sequence[str]],
    text_of: Callable[[int, str], Cells],
    reading: Reading,
    *,
    numbered_are_parts: bool = False,
) -> bool:
    """`names_of` gives a file's column names by its position, and `text_of` one of its columns.

    The files' names decide, then the ids, then the columns' names. `numbered_are_parts` settles
    what is left of files such as day1 and day2.
    """
    if label_candidates(stems) or any(
        reading.spec(stem) or _VIEW_OR_LABELS.fullmatch(stem) for stem in stems
    ):
        return False
    if len(stems) == 1 or all(map(is_named_as_part, stems)):
        return True
    first, second = names_of(0), names_of(1)
    prefixes = {fold(n.partition(".")[0]) for n in first if "." in n and not looks_numeric(n)}
    same = set(first) == set(second)
    wide = same and bool(prefixes - set(map(fold, stems)))
    ids = named_id(first), named_id(second)
    if not (ids[0] and ids[1]) or reading.options.id == "none" or (wide and reading.views):
        return wide or numbered_are_parts
    labelled = bool(label_candidates(first)) or not reading.needs_labels
    shared = overlap(text_of(0, ids[0]), text_of(1, ids[1]))
    return shared < SHARED_IDS and (wide or numbered_are_parts or (same and labelled))


def stacked_note(folder: object, files: int) -> str:
    return f"{folder}: read {counted(files, 'file')} as the parts of one table"


def refuse_long_parts(folder: object) -> NoReturn:
    raise DataError(
        f"{folder} holds the parts of a long table, and a sample may lie in several: save them as "
        "one file, or pass --long none if each row is a sample",
        code="ambiguous",
    )

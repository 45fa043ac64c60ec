"""Numbers as people write them: with either decimal mark, grouped digits, or a word for none."""

import re
from collections.abc import Iterable

_SHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}

EMPTY_WORDS = frozenset(
    {"", "na", "n/a", "n.a.", "<na>", "nan", "null", "\\n", "?", *_SHEET_ERRORS}
)
"""What means an empty cell in any column, in lower case."""

NO_NUMBER_WORDS = EMPTY_WORDS | {"none", "nil", "missing", "-", "--", "–", "—", "."}
"""What also means one among numbers. Elsewhere these can be categories."""

DIGIT_GAPS = " \u00a0\u202f\u2009'’"
OTHER_MARK = {".": ",", ",": "."}


def plain_pattern(mark: str) -> str:
    """A number that pyarrow can parse as it stands."""
    return rf"[+-]?(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"


def number_pattern(mark: str) -> str:
    group = f"[{OTHER_MARK[mark]}{DIGIT_GAPS}]"
    grouped = rf"[+-]?[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+(?:[{mark}][0-9]*)?"
    return rf"^(?:{plain_pattern(mark)}|{grouped}|[+-]?(?i:inf|infinity))$"


_WITH = {mark: re.compile(number_pattern(mark)) for mark in OTHER_MARK}
# Spreadsheets export a cell as it is shown, with its currency or per cent sign.
SIGNS = "^([+-]?)[$€£¥][ \u00a0]?|[ \u00a0\u202f]?[$€£¥%]$"


def looks_numeric(cell: str) -> bool:
    if _WITH["."].match(cell) or _WITH[","].match(cell):
        return True
    cell = re.sub(SIGNS, r"\1", cell.replace("−", "-"))
    return bool(_WITH["."].match(cell) or _WITH[","].match(cell))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most cells prove: 1,5 proves a comma, and 1,500 proves nothing."""
    lead = sum(bool(_WITH["."].match(c)) - bool(_WITH[","].match(c)) for c in cells)
    return None if lead == 0 else "." if lead > 0 else ","

"""Numbers as people write them: with either decimal mark, grouped digits, or a word for none."""

import re
from collections.abc import Iterable
from contextlib import suppress

_SHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}

EMPTY_WORDS = frozenset(
    {"", "na", "n/a", "n.a.", "<na>", "nan", "null", "\\n", "?", *_SHEET_ERRORS}
)
"""What means an empty cell in any column, in lower case."""

NO_NUMBER_WORDS = EMPTY_WORDS | {"none", "nil", "missing", "-", "--", "–", "—", "."}
"""What also means one among numbers. Elsewhere these can be categories."""

_DIGIT_GAPS = " \u00a0\u202f\u2009'’"
_OTHER_MARK = {".": ",", ",": "."}
TRUTH_WORDS = {"true": "1", "false": "0"}
UNITS = "%$€£¥"
# Spreadsheets export a cell as it is shown, with its currency or per cent sign.
_SIGNS = re.compile("^([+-]?)[$€£¥][ \u00a0]?|[ \u00a0\u202f]?[$€£¥%]$")

AMBIGUOUS = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
"""A number such as 2,831, whose one mark may part the decimals or the thousands."""


def plain_pattern(mark: str) -> str:
    """A number that pyarrow can parse as it stands."""
    return rf"[+-]?(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"


def _pattern(mark: str) -> str:
    group = f"[{_OTHER_MARK[mark]}{_DIGIT_GAPS}]"
    grouped = rf"[+-]?[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+(?:[{mark}][0-9]*)?"
    return rf"^(?:{plain_pattern(mark)}|{grouped}|[+-]?(?i:inf|infinity))$"


_WITH = {mark: re.compile(_pattern(mark)) for mark in _OTHER_MARK}
_AS_PYTHON = {
    mark: str.maketrans(mark, ".", other + _DIGIT_GAPS) for mark, other in _OTHER_MARK.items()
}


def read_number(cell: str, mark: str) -> float | None:
    """The number in a trimmed cell whose decimal mark is `mark`, or None if it holds none."""
    digits = TRUTH_WORDS.get(cell.lower()) or _without_signs(cell)
    if not _WITH[mark].match(digits):
        return None
    return float(digits.translate(_AS_PYTHON[mark])) / (100 if cell.endswith("%") else 1)


def unit_of(cell: str) -> str | None:
    return next((sign for sign in UNITS if sign in cell), None)


def looks_numeric(cell: str) -> bool:
    if _WITH["."].match(cell):
        return True
    cell = _without_signs(cell)
    return bool(_WITH["."].match(cell) or _WITH[","].match(cell))


def is_ambiguous(cell: str) -> bool:
    return bool(re.fullmatch(AMBIGUOUS, _without_signs(cell)))


def proof_of_point(cell: str) -> int:
    """1 for a cell such as 1.5, -1 for one such as 1,5, and 0 for 15 or 1,500."""
    cell = _without_signs(cell)
    return bool(_WITH["."].match(cell)) - bool(_WITH[","].match(cell))


def decimal_mark(cells: Iterable[str], lead: int = 0) -> str | None:
    """The mark that most cells prove. `lead` is the sum of `proof_of_point` over further cells."""
    lead += sum(map(proof_of_point, cells))
    return None if lead == 0 else "." if lead > 0 else ","


def marked_numbers(missing: Iterable[str]) -> list[float]:
    """The words of --missing that are numbers, since -999 must also find -999.0."""
    numbers = []
    for word in missing:
        with suppress(ValueError):
            numbers.append(float(word))
    return numbers


def _without_signs(cell: str) -> str:
    return cell if cell.isdigit() else _SIGNS.sub(lambda m: m[1] or "", cell.replace("−", "-"))

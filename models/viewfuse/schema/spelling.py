"""When two spellings stand for one name, class or category."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

from viewfuse.schema.numerals import TRUTH_WORDS

_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]{1,3})?")
_NARROW = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}


def fold(text: str) -> str:
    """The form in which letter case, spacing and the encoding of accents do not count."""
    return unicodedata.normalize("NFC", " ".join(text.split()).casefold())


def fold_word(text: str) -> str:
    """A class or a category, in which a last full stop and the width of letters do not count."""
    return re.sub(r"(?<=[^\W\d])\.$", "", fold(text.translate(_NARROW)))


def loose_name(name: str) -> str:
    """A column's name without its case, spaces, underscores and the hyphens between words."""
    return re.sub(r"[\s_\ufeff]+|(?<=\w)-(?=[^\W\d])", "", fold(name))


def as_in_r(name: str) -> str:
    """What R's make.names does to the name of a column."""
    return re.sub(r"[^\w.]", ".", name if re.match(r"[^\W\d_]|\.\D", name) else f"X{name}")


class Spellings:
    """Known texts. An exact match wins; else 7.0 finds 7, 1 True, and "Wren " the only "wren"."""

    def __init__(self, known: Sequence[str]) -> None:
        self._exact = {text: position for position, text in enumerate(known)}
        self._loose: dict[object, int] = {}
        for position, text in enumerate(known):
            key = spelling_key(text)
            self._loose[key] = -1 if key in self._loose else position

    def find(self, text: str) -> int:
        """The position of `text` among the known, or -1."""
        return self._exact[text] if text in self._exact else self._loose.get(spelling_key(text), -1)


def match_spellings(given: Sequence[str], known: Sequence[str]) -> list[int]:
    return list(map(Spellings(known).find, given))


def spelling_key(text: str) -> object:
    """The same for texts that stand for one value."""
    folded = fold_word(text)
    folded = TRUTH_WORDS.get(folded, folded)
    return Decimal(folded) if _NUMBER.fullmatch(folded) else folded

"""A table of text, and how figures and users' names are written in it."""

import unicodedata
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # `predict` prints notes, and need not load SciPy for them.
    from viewfuse_evaluation.intervals import Estimate

NOTHING = "n/a"
_REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
"""The marks that change the order in which the rest of a line is drawn."""

Format = Callable[[float], str]


class TextTable(NamedTuple):
    """A cell's second line, if it has one, is the interval of its first."""

    title: str
    header: list[str]
    rows: list[list[str]]
    caption: str = ""
    prose: tuple[str, ...] = ()
    """The headings of the columns that hold words, and not figures."""

    def verdict_of(self, row: list[str]) -> str:
        return row[self.header.index("Verdict")] if "Verdict" in self.header else ""


def percent(value: float | None) -> str:
    return NOTHING if value is None else f"{value:.2%}"


def number(value: float | None) -> str:
    return NOTHING if value is None else f"{value:.3f}"


def span(interval: tuple[float, float], write: Format) -> str:
    low, high = interval
    return f"{100 * low:.1f}-{high:.1%}" if write is percent else f"{write(low)}-{write(high)}"


def with_interval(estimate: "Estimate | None", write: Format = percent) -> str:
    return f"{write(estimate.value)}\n{span(estimate.interval, write)}" if estimate else NOTHING


def beside_interval(estimate: "Estimate | None", write: Format = percent) -> list[str]:
    return [write(estimate.value), span(estimate.interval, write)] if estimate else [NOTHING, ""]


def printable(name: object) -> str:
    """A name with its control characters spelled out, since terminals obey them and XML balks."""
    return "".join(ascii(c)[1:-1] if _is_control(c) else c for c in str(name))


def _is_control(character: str) -> bool:
    kind, direction = unicodedata.category(character), unicodedata.bidirectional(character)
    return kind in ("Cc", "Cs", "Cn", "Zl", "Zp") or direction in _REORDERING

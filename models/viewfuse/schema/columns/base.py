"""What every kind of column does."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

from viewfuse.errors import InputError
from viewfuse.schema.cells import CONTAINERS, LONGEST_CELL, cell_text, plain_cell, too_long
from viewfuse.schema.numerals import NO_NUMBER_WORDS
from viewfuse.schema.record import Record
from viewfuse.schema.spelling import spelling_key

Span = tuple[float, float] | None
"""A column's least and greatest value in training, once that is known."""


class Notation(NamedTuple):
    """How cells are written, where a cell alone does not show it."""

    missing: tuple[str, ...] = ()
    decimal: str | None = None
    """The decimal mark, or "?" if not even a point can be trusted to be one."""
    date_order: str | None = None

    def is_marker(self, cell: Any) -> bool:
        """Whether --missing names the cell, as -999 also names -999.0."""
        return bool(self.missing) and spelling_key(str(cell)) in _keys(self.missing)


@lru_cache(maxsize=64)
def _keys(words: Iterable[str]) -> frozenset[object]:
    return frozenset(map(spelling_key, words))


class Column(Record):
    """Its errors say what was expected and never repeat a value. The caller adds the place."""

    kind: str
    empty_words: ClassVar[frozenset[str]] = NO_NUMBER_WORDS

    def read(self, cell: Any, notation: Notation, span: Span = None) -> float:
        """The cell's number, which is NaN if it is empty."""
        if isinstance(cell, str | bytes) and len(cell) > LONGEST_CELL:
            raise too_long("a cell", len(cell))
        cell = cell_text(cell) if isinstance(cell, str | bytes) else plain_cell(cell)
        if isinstance(cell, CONTAINERS):
            raise self.refusal(cell)
        if cell is None or self.is_empty(cell) or notation.is_marker(cell):
            return math.nan
        return self.parse(cell, notation, span)

    def show(self, value: float) -> Any:
        """The cell as JSON has it, from which `read` gives `value` again."""
        return None if math.isnan(value) else self.format(value)

    def is_empty(self, cell: Any) -> bool:
        return isinstance(cell, str) and cell.lower() in self.empty_words

    def refusal(self, cell: Any) -> InputError:
        found = "text that is none" if isinstance(cell, str) else type(cell).__name__
        return InputError(f"expected a {self.kind}, got {found}", code="wrong_type")

    def describe(self) -> str:
        return self.kind

    def parse(self, cell: Any, notation: Notation, span: Span) -> float:
        raise NotImplementedError

    def format(self, value: float) -> Any:
        raise NotImplementedError

"""A column of repeated words or codes."""

from functools import cached_property
from typing import Any, ClassVar, Literal

from viewfuse.schema.cells import cell_text
from viewfuse.schema.columns.base import Column, Notation, Span
from viewfuse.schema.numerals import EMPTY_WORDS
from viewfuse.schema.spelling import Spellings

UNKNOWN = -1
"""The number of a category that training did not see."""


class Category(Column):
    """A cell's number is its position in `values`."""

    kind: Literal["category"] = "category"
    values: tuple[str, ...] = ()
    empty_words: ClassVar[frozenset[str]] = EMPTY_WORDS

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self.values)

    def is_empty(self, cell: Any) -> bool:
        """NA is North America to a column that has learnt it."""
        return super().is_empty(cell) and self._spellings.find(cell) == UNKNOWN

    def parse(self, cell: Any, notation: Notation, span: Span) -> float:
        return self._spellings.find(cell_text(cell) or "")

    def format(self, value: float) -> Any:
        return None if value == UNKNOWN else self.values[int(value)]

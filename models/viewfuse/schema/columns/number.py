"""A column of measurements."""

import math
from collections.abc import Iterable
from decimal import Decimal
from numbers import Real
from typing import Any, Literal

import numpy as np

from viewfuse.errors import InputError
from viewfuse.schema import numerals
from viewfuse.schema.columns.base import Column, Notation, Span

LARGEST = float(np.finfo(np.float32).max)


class Number(Column):
    kind: Literal["number"] = "number"
    unit: str | None = None
    """The sign that training's cells had: % or a currency. 12% is read as 0.12."""

    @classmethod
    def infer(cls, cells: Iterable[str]) -> "Number":
        return cls(unit=next(filter(None, map(numerals.unit_of, cells)), None))

    def parse(self, cell: Any, notation: Notation, span: Span) -> float:
        if isinstance(cell, str):
            number, unit = self._written(cell, notation.decimal), numerals.unit_of(cell)
        elif isinstance(cell, Real | Decimal | np.bool_):
            number, unit = to_float(cell), None
        else:
            raise self.refusal(cell)
        if not abs(number) <= LARGEST:
            raise too_large()
        self._check_unit(unit, number, max(map(abs, span)) if span else 0)
        return number

    def format(self, value: float) -> Any:
        return f"{100 * value:.15g}%" if self.unit == "%" else value

    def describe(self) -> str:
        return f"number in {self.unit}" if self.unit else "number"

    def _written(self, cell: str, mark: str | None) -> float:
        if not numerals.is_ambiguous(cell):
            mark = numerals.decimal_mark([cell])
        elif mark == "?" or (mark is None and "," in cell):
            raise InputError(
                "expected a number whose mark is clearly a decimal mark or clearly a thousands "
                "separator, got one that could be either",
                code="ambiguous",
            )
        number = numerals.read_number(cell, mark or ".")
        if number is None:
            raise self.refusal(cell)
        return number

    def _check_unit(self, unit: str | None, number: float, largest: float) -> None:
        """A share may come as 12% or as 0.12, and an amount with its currency or with none."""
        if unit is None:
            fits = self.unit != "%" or abs(number) <= max(largest, 1)
        else:
            fits = unit == self.unit or (self.unit is None and (unit != "%" or largest <= 2))
        if not fits:
            found = f"one in {unit}" if unit else "one with no sign that is too large for a share"
            expected = self.describe() if self.unit else "number with no unit"
            raise InputError(f"expected a {expected}, got {found}", code="wrong_unit")


def too_large() -> InputError:
    return InputError(
        "expected a finite number, got a value beyond float32's range", code="non_finite"
    )


def to_float(number: Any) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf

"""A column of days, or of moments."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, time, timedelta, tzinfo
from functools import cached_property
from numbers import Real
from statistics import median
from typing import Any, Literal
from zoneinfo import ZoneInfo

from viewfuse.errors import InputError
from viewfuse.schema.columns.base import Column, Notation, Span
from viewfuse.schema.moments import readings, zone_of

_EPOCH = datetime(1970, 1, 1)
_LAST = (datetime(9999, 12, 31, 23, 59, 59) - _EPOCH).total_seconds()
_DIGITS = "digits of year, month and day"
_LENGTHS = (4, 6, 8, 12, 14)
"""Of such digits: from a year alone to the second."""
_COUNTS = {
    "days since 1899-12-30": (1e6, 86400.0),
    _DIGITS: (3e7, 0.0),
    "seconds since 1970": (1e11, 1.0),
    "milliseconds since 1970": (1e14, 1e-3),
    "microseconds since 1970": (1e17, 1e-6),
    "nanoseconds since 1970": (float("inf"), 1e-9),
}
"""What a number can count: the size that such numbers stay below, and the seconds in one."""
_FARTHEST = 15 * 365 * 86400
"""A number whose date is further than this from training's counts in another unit."""


class Date(Column):
    """A cell's number is the seconds from 1970 on the clocks of `zone`, where hours are learnt."""

    kind: Literal["date"] = "date"
    order: str | None = None
    """How training's cells ordered day, month and year, if they were all digits."""
    zone: str | None = None
    """A name or an offset. A time that has no zone of its own is taken to be in this one."""
    counts: str | None = None
    """What a cell that is a number counts, if training's cells were numbers."""

    @classmethod
    def candidates(cls, cells: Sequence[Any]) -> list["Date"]:
        """The columns that read the most of these cells, and differently. None if they are few."""
        found = [own for cell in cells if (own := readings(cell))]
        if 2 * len(found) <= len(cells):
            return []
        moments = [next(iter(own.values())) for own in found]
        zone = zone_of(moments)
        # Read the wrong way round, 24-Jan-06 has a year for every day of a month.
        turned = [own for cell in cells for own in readings(cell, year_first=True).values()]
        years = [len({moment.year for moment in own}) for own in (moments, turned)]
        if len(turned) == len(moments) and 2 * years[1] < years[0]:
            return [cls(order="ymd", zone=zone)]
        fits = Counter(order for own in found for order in own if order)
        best = {
            tuple(own.get(o) for own in found): o for o in fits if fits[o] == max(fits.values())
        }
        return [cls(order=order, zone=zone) for order in best.values()] or [cls(zone=zone)]

    @classmethod
    def of_numbers(cls, numbers: Sequence[float]) -> "Date":
        size = median(map(abs, numbers))
        digits = f"{size:.0f}"
        if len(digits) in _LENGTHS and "1900" <= digits[:4] <= "2100":
            return cls(counts=_DIGITS)
        counts = next(name for name, (below, _) in _COUNTS.items() if size < below)
        return cls(counts=counts, zone="+0000" if counts.endswith("1970") else None)

    @classmethod
    def could_count(cls, numbers: Sequence[float]) -> bool:
        """Whether all the numbers would be dates from 2000 to 2039."""
        found = map(cls.of_numbers(numbers)._counted, numbers)
        return all(seconds and 30 <= seconds / (365.25 * 86400) < 70 for seconds in found)

    def parse(self, cell: Any, notation: Notation, span: Span) -> float:
        if self.counts and (seconds := self._counted(cell)) is not None:
            if span and not span[0] - _FARTHEST < seconds < span[1] + _FARTHEST:
                expected = f"expected {self.counts}, got a number in another unit"
                raise InputError(expected, code="wrong_unit")
            return seconds
        order = notation.date_order or self.order
        if not (found := readings(cell, year_first=order == "ymd")):
            raise self.refusal(cell)
        moments = {moment for own, moment in found.items() if not own or order in (None, own)}
        if len(moments) != 1:
            expected = f"a date in the order {order}" if order else "a date such as 2024-03-31"
            raise InputError(
                f"expected {expected}, got one whose day and month may be swapped", code="ambiguous"
            )
        return (self._on_clock(moments.pop()) - _EPOCH).total_seconds()

    def format(self, value: float) -> Any:
        moment = _EPOCH + timedelta(seconds=min(value, _LAST))
        return moment.isoformat() if value % 86400 else moment.date().isoformat()

    def describe(self) -> str:
        details = ", ".join(filter(None, (self.order, self.counts, self.zone)))
        return f"date ({details})" if details else "date"

    @cached_property
    def _tzinfo(self) -> tzinfo | None:
        if self.zone and self.zone[0] in "+-":
            return datetime.strptime(self.zone, "%z").tzinfo
        return ZoneInfo(self.zone) if self.zone else None

    def _on_clock(self, moment: datetime) -> datetime:
        if moment.tzinfo and self.zone:
            with suppress(OverflowError):  # The calendar's ends stand for "never" in any zone.
                moment = moment.astimezone(self._tzinfo)
        elif moment.tzinfo and moment.time() != time():
            raise InputError(
                "expected a time with no zone, as in training, got one with a zone",
                code="wrong_unit",
            )
        return moment.replace(tzinfo=None)

    def _counted(self, cell: Any) -> float | None:
        assert self.counts is not None
        with suppress(ValueError, OverflowError):
            if isinstance(cell, str | Real):
                number, step = float(cell), _COUNTS[self.counts][1]
                start = _EPOCH if self.zone else datetime(1899, 12, 30)
                if step:
                    moment = start + timedelta(milliseconds=round(1000 * number * step))
                else:
                    moment = _of_digits(f"{number:.0f}")
                return (moment - _EPOCH).total_seconds()
        return None


def _of_digits(digits: str) -> datetime:
    if len(digits) not in _LENGTHS:
        raise ValueError(digits)
    digits += "0101000000"[len(digits) - 4 :]
    return datetime.fromisoformat(f"{digits[:8]}T{digits[8:]}")

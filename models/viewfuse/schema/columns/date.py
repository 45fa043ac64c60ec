"""A column of days, or of moments."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cached_property
from numbers import Real
from statistics import median
from typing import Any, Literal
from zoneinfo import ZoneInfo

from viewfuse.errors import InputError
from viewfuse.schema.columns.base import Column, Notation, Span

ORDERS = ("dmy", "mdy", "ymd")
_EPOCH = datetime(1970, 1, 1)
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: str(number)
    for number, name in enumerate(_MONTHS.split(), 1)
    for length in (3, 4, 9)
}
_ISO_START = re.compile("[0-9]{4}-[0-9W]|[0-9]{8}T")
_WRITTEN = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"([0-9]{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/. ]+([0-9]{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?"
    r"[-/., ]+([0-9]{1,4})(?:[t, ]+([0-9]{1,2})(:[0-9:.,]+) ?([ap]m)? ?(z|utc|gmt|[+-][0-9:]+)?)?"
)
_COUNTS = {
    "days since 1899-12-30": (1e6, 86400.0),
    "digits of year, month and day": (3e7, 0.0),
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
        found = [own for cell in cells if (own := _readings(cell))]
        if 2 * len(found) <= len(cells):
            return []
        zones = Counter(_zone_of(next(iter(own.values()))) for own in found)
        zone = next((zone for zone, _ in zones.most_common() if zone), None)
        fits = Counter(order for own in found for order in own if order)
        best = {
            tuple(own.get(o) for own in found): o for o in fits if fits[o] == max(fits.values())
        }
        return [cls(order=order, zone=zone) for order in best.values()] or [cls(zone=zone)]

    @classmethod
    def of_numbers(cls, numbers: Sequence[float]) -> "Date":
        size = median(map(abs, numbers))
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
        found, order = _readings(cell), notation.date_order or self.order
        if not found:
            raise self.refusal(cell)
        moments = {moment for own, moment in found.items() if not own or order in (None, own)}
        if len(moments) != 1:
            expected = f"a date in the order {order}" if order else "a date such as 2024-03-31"
            raise InputError(
                f"expected {expected}, got one whose day and month may be swapped", code="ambiguous"
            )
        return (self._on_clock(moments.pop()) - _EPOCH).total_seconds()

    def format(self, value: float) -> Any:
        moment = _EPOCH + timedelta(seconds=value)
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
                    moment = datetime.fromisoformat(f"{number:.0f}")
                return (moment - _EPOCH).total_seconds()
        return None


def _readings(cell: Any) -> dict[str, datetime]:
    """The moment in each order that the cell allows, or under "" if it needs no order."""
    if isinstance(cell, date):
        return {"": cell if isinstance(cell, datetime) else datetime.combine(cell, time())}
    if not isinstance(cell, str) or cell.isdecimal():
        return {}
    if _ISO_START.match(cell):
        with suppress(ValueError):
            return {"": datetime.fromisoformat(cell + "-01" * (len(cell) == len("2024-03")))}
    if not (match := _WRITTEN.fullmatch(" ".join(cell.lower().split()))):
        return {}
    parts, (hour, rest, half, zone) = match.groups()[:3], match.groups()[3:]
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour or 0)
    clock = f"{hours:02}{rest or ''}{'Z' if zone and zone.isalpha() else zone or ''}"
    named, found = not "".join(parts).isdecimal(), {}
    for order in ("ymd",) if len(parts[0]) == 4 and parts[0].isdecimal() else ORDERS[: 3 - named]:
        year, month, day = (parts[order.index(letter)] for letter in "ymd")
        with suppress(ValueError, KeyError):
            month = _MONTH_NUMBERS[month] if named else month
            own = datetime.strptime(f"{year} {month} {day}", f"%{'yY'[len(year) > 2]} %m %d")
            sure = named or len(parts[0]) == 4
            found["" if sure else order] = datetime.combine(own, time.fromisoformat(clock))
    return found


def _zone_of(moment: datetime) -> str | None:
    name = getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)
    return name if name and name != str(UTC) else moment.strftime("%z") or None

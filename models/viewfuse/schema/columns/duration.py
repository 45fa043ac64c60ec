"""A column of lengths of time. A time of day is the time since midnight."""

import re
from collections.abc import Sequence
from datetime import time, timedelta
from statistics import median
from typing import Any, Literal

from viewfuse.schema.columns.base import Column, Notation, Span

_AMOUNT = r"([0-9]{1,12}(?:[.,][0-9]{1,2}|\.[0-9]+)?)"
_CLOCK = re.compile(
    r"(?:(-?[0-9]{1,6}) days?,? \+?)?(-)?([0-9]{1,6}):([0-5][0-9])"
    r"(?::([0-5][0-9](?:[.,][0-9]+)?))? ?([ap]m)?"
)
_LAP = re.compile(r"([0-9]{1,6}):([0-5][0-9][.,][0-9]+)")
_PAIR = re.compile("-?[0-9]+:[0-9]+")
_ISO = re.compile(
    f"(-)?p(?=.*[0-9])(?:{_AMOUNT}w)?(?:{_AMOUNT}d)?(?:t(?:{_AMOUNT}h)?(?:{_AMOUNT}m)?"
    f"(?:{_AMOUNT}s)?)?()"
)
# Alone, 10 m is as likely a length.
_UNITS = ("w|weeks?", "d|days?", "h|hrs?|hours?", "m|mins?|minutes?", "s|secs?|seconds?", "ms")
_WORDS = re.compile(
    r"(-)?(?=[0-9])(?![0-9.,]+ ?m$)" + "".join(f"(?:{_AMOUNT} ?(?:{u})[, ]*)?" for u in _UNITS)
)
_SECONDS = (7 * 86400, 86400, 3600, 60, 1, 1e-3)


class Duration(Column):
    """A cell's number is its seconds. A bare number is refused, since it has no unit."""

    kind: Literal["duration"] = "duration"
    pairs: Literal["h:mm", "m:ss"] | None = None
    """What training's cells such as 3:30 were. If it had none, they are hours and minutes."""

    @classmethod
    def infer(cls, cells: Sequence[Any]) -> "Duration":
        """The two readings of 3:30 lie a factor of 60 apart, so the other cells tell which fits."""
        sizes: dict[bool, list[float]] = {True: [], False: []}
        for cell in cells:
            sizes[_is_pair(cell)].append(abs(seconds_in(cell) or 0))
        if not sizes[True]:
            return cls()
        minutes = sizes[False] and median(sizes[True]) > 60**0.5 * median(sizes[False])
        return cls(pairs="m:ss" if minutes else "h:mm")

    def describe(self) -> str:
        return f"duration ({self.pairs})" if self.pairs else "duration"

    def parse(self, cell: Any, notation: Notation, span: Span) -> float:
        if (seconds := seconds_in(cell)) is None:
            raise self.refusal(cell)
        return seconds / 60 if self.pairs == "m:ss" and _is_pair(cell) else seconds

    def format(self, value: float) -> Any:
        return str(timedelta(seconds=value))


def seconds_in(cell: Any) -> float | None:
    """Of a `timedelta` or a `time`, or of text such as 1:02:03, 2:30 pm, 1h 30m or PT90M."""
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    text = str(cell).lower() if isinstance(cell, str | time) else ""
    if match := _CLOCK.fullmatch(text):
        days, minus, hours, minutes, seconds, half = match.groups()
        hour = int(hours) % 12 + 12 * (half == "pm") if half else int(hours)
        clock = 3600 * hour + 60 * int(minutes) + _amount(seconds)
        return 86400 * _amount(days) + (-clock if minus else clock)
    if match := _LAP.fullmatch(text):
        return 60 * int(match[1]) + _amount(match[2])
    if match := _ISO.fullmatch(text) or _WORDS.fullmatch(text):
        minus, *amounts = match.groups()
        total = sum(_amount(own) * unit for own, unit in zip(amounts, _SECONDS, strict=True))
        return -total if minus else total
    return None


def _is_pair(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_PAIR.fullmatch(cell))


def _amount(digits: str | None) -> float:
    return float(digits.replace(",", ".")) if digits else 0.0

"""Read a date as people write it, and find the zone of a column's moments."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

ORDERS = ("dmy", "mdy", "ymd")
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
    r"[-/., ]+([0-9]{1,4})"
    r"(?:(?:[t:, ]+| at )([0-9]{1,2})(:[0-9:.,]+|(?= ?[ap]m)) ?([ap]m)?"
    r" ?([a-z]{1,4}|[+-][0-9:]+)?)?"
)
_RESPELT = (
    (re.compile(r"[a-z]{3} ([a-z]{3} [0-9]+) ([0-9:]+(?: \S+)?) ([0-9]{4})"), r"\1 \3 \2"),  # ctime
    (re.compile(r"([0-9]{1,2})([a-z]{3})([0-9]{2}.*)"), r"\1 \2 \3"),  # SAS and Stata
    (re.compile(r"([a-z]{3,9}(?=-)|[a-z]{3,9}(?= [0-9]{4}))[- ]([0-9]{2,4})"), r"1 \1 \2"),
    (re.compile(r"([0-9]{1,2})/((?:19|20)[0-9]{2})"), r"\2-\1-1"),
)
"""Other spellings, and months, which count from their first day."""
_OFFSETS = {
    "z": 0,
    "utc": 0,
    "gmt": 0,
    "bst": 1,
    "cet": 1,
    "cest": 2,
    "eet": 2,
    "eest": 3,
    "jst": 9,
}
_OFFSETS |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}


def readings(cell: Any, year_first: bool = False) -> dict[str, datetime]:
    """The moment in each order that the cell allows, or under "" if it needs no order.

    24-Jan-06 has its day first, unless `year_first`.
    """
    if isinstance(cell, date):
        return {"": cell if isinstance(cell, datetime) else datetime.combine(cell, time())}
    if not isinstance(cell, str) or cell.isdecimal():
        return {}
    if _ISO_START.match(cell):
        with suppress(ValueError):
            return {"": datetime.fromisoformat(cell + "-01" * (len(cell) == len("2024-03")))}
    text = " ".join(cell.lower().split())
    text = next((hit.expand(to) for form, to in _RESPELT if (hit := form.fullmatch(text))), text)
    if not (match := _WRITTEN.fullmatch(text)):
        return {}
    parts, (hour, rest, half, zone) = match.groups()[:3], match.groups()[3:]
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour or 0)
    clock = f"{hours:02}{rest or ''}{f'{_OFFSETS[zone]:+03}' if zone in _OFFSETS else zone or ''}"
    named, found = not "".join(parts).isdecimal(), {}
    short = named and year_first and len(parts[0]) == len(parts[2]) == 2
    leading = parts[0].isdecimal() and (len(parts[0]) == 4 or short)
    for order in ("ymd",) if leading else ORDERS[: 3 - named]:
        year, month, day = (parts[order.index(letter)] for letter in "ymd")
        with suppress(ValueError, KeyError):
            month = _MONTH_NUMBERS[month] if named else month
            own = datetime.strptime(f"{year} {month} {day}", f"%{'yY'[len(year) > 2]} %m %d")
            found["" if named or leading else order] = datetime.combine(
                own, time.fromisoformat(clock)
            )
    return found


def zone_of(moments: Sequence[datetime]) -> str | None:
    """The commonest name or offset. Summer and winter offsets get a zone that has both."""
    aware = [moment for moment in moments if moment.tzinfo]
    zones = [zone for zone, _ in Counter(map(_name, aware)).most_common()]
    if len(zones) == 2 and all(zone[0] in "+-" for zone in zones):
        aware = [moment for moment in aware if 1 < moment.year < 9999]
        # Names such as CET come first, since they claim no city.
        for name in sorted(available_timezones() - {"localtime"}, key=lambda n: ("/" in n, n)):
            zone = ZoneInfo(name)
            if all(own.astimezone(zone).utcoffset() == own.utcoffset() for own in aware):
                return name
    return next(iter(zones), None)


def _name(moment: datetime) -> str:
    name = getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)
    return name if name and name != str(UTC) else moment.strftime("%z")

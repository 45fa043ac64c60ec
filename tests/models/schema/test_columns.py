"""Each kind of column reads a value the same in any spelling, type or unit, or refuses it."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from viewfuse.errors import InputError
from viewfuse.schema.columns.base import Notation
from viewfuse.schema.columns.date import Date
from viewfuse.schema.columns.duration import Duration
from viewfuse.schema.columns.number import Number

JUNE_5 = datetime(2024, 6, 5, tzinfo=UTC).timestamp()
AFTERNOON = JUNE_5 + 14.5 * 3600
PARIS = Date(zone="Europe/Paris")
seeded = settings(derandomize=True, deadline=None, database=None)


def read(column, cell, span=None, **notation):
    return column.read(cell, Notation(**notation), span)


def code_of(column, cell, span=None):
    with pytest.raises(InputError) as caught:
        read(column, cell, span)
    return caught.value.code


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-06-05", " 2024/6/5", "2024.06.05", "2024-06-05T00:00:00.000Z", "5 June 2024"),
        *("Jun 5, 2024", "05-JUN-24", "Wed, 5th Jun 2024", "2024-Jun-05", "05/06/2024", "5.6.24"),
        *(date(2024, 6, 5), pd.Timestamp("2024-06-05"), pa.scalar(date(2024, 6, 5))),
        *(np.datetime64("2024-06-05", unit) for unit in ("D", "s", "ms", "ns")),
    ],
)
def test_a_day_in_any_spelling(cell):
    assert read(Date(order="dmy"), cell) == JUNE_5


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-06-05 14:30", "2024-06-05T12:30:00Z", "2024-06-05 08:30:00-04:00"),
        *("5 Jun 2024 2:30 PM", "June 5, 2024, 12:30:00 UTC"),
        pd.Timestamp("2024-06-05 21:30", tz="Asia/Tokyo"),
    ],
)
def test_a_moment_is_read_on_the_clocks_of_trainings_zone(cell):
    assert read(PARIS, cell) == AFTERNOON


def test_a_zone_is_refused_where_training_had_none():
    assert code_of(Date(), "2024-06-05T14:30:00+02:00") == "wrong_unit"


def test_day_and_month_are_never_guessed():
    assert code_of(Date(), "05/06/2024") == "ambiguous"
    assert code_of(Date(order="dmy"), "06/25/2024") == "ambiguous"
    assert read(Date(), "25/06/2024") == JUNE_5 + 20 * 86400
    assert read(Date(order="dmy"), "06/05/2024", date_order="mdy") == JUNE_5


@pytest.mark.parametrize("cell", ["2024-02-30", "soon", 20240605, True, timedelta(1), "1.2.3"])
def test_what_is_no_date_is_refused(cell):
    assert code_of(Date(), cell) == "wrong_type"


@pytest.mark.parametrize(
    ("cells", "found"),
    [
        (["2024-06-05", "5 Jun 2024"], [Date()]),
        (["05/06/2024", "25/06/2024"], [Date(order="dmy")]),
        (["05/06/2024", "05/07/2024"], [Date(order="dmy"), Date(order="mdy")]),
        (["2024-06-05T10:00+02:00"], [Date(zone="+0200")]),
        ([datetime(2024, 6, 5, tzinfo=ZoneInfo("Europe/Paris"))], [PARIS]),
        (["red", "2024-06-05", "20240605_0001"], []),
    ],
)
def test_a_column_of_dates_is_inferred(cells, found):
    assert Date.candidates(cells) == found


@pytest.mark.parametrize("number", [45448, 20240605, *(int(JUNE_5) * 1000**n for n in range(4))])
def test_numbers_count_in_the_unit_that_training_found(number):
    column = Date.of_numbers([number])
    assert read(column, number) == read(column, str(number)) == read(column, "2024-06-05") == JUNE_5


def test_a_number_in_another_unit_is_refused():
    column, span = Date.of_numbers([1000 * JUNE_5]), (JUNE_5, JUNE_5)
    assert code_of(column, JUNE_5, span) == "wrong_unit"


@pytest.mark.parametrize(
    "cell",
    [
        *("1:30:00", "01:30", "90:00.0", "1:30 AM", "0 days 01:30:00", "PT1H30M", "1h 30m"),
        *("90 min", "1,5 hours", "5400s", timedelta(minutes=90), time(1, 30)),
        *(np.timedelta64(90, "m"), np.timedelta64(5400 * 10**9, "ns"), pd.Timedelta("90min")),
    ],
)
def test_a_duration_in_any_spelling(cell):
    assert read(Duration(), cell) == 5400


@pytest.mark.parametrize("cell", [5400, "5400", "10 m", "P", "3:1", date(2024, 6, 5)])
def test_what_is_no_duration_is_refused(cell):
    assert code_of(Duration(), cell) == "wrong_type"


@pytest.mark.parametrize(
    ("unit", "span", "same", "refused"),
    [
        ("%", (0, 0.9), ["55%", 0.55, "0.55"], [55, "55", "$0.55"]),
        ("$", (0, 90), ["$55", "55 $", 55], ["¥55", "55%"]),
        (None, (0, 0.9), ["55%", 0.55], []),
        (None, (0, 90), ["55", "$55"], ["55%"]),
    ],
)
def test_a_number_keeps_trainings_unit(unit, span, same, refused):
    column = Number(unit=unit)
    assert len({read(column, cell, span) for cell in same}) == 1
    assert all(code_of(column, cell, span) == "wrong_unit" for cell in refused)


@seeded
@given(st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1)), st.integers(-(10**9), 10**9))
def test_a_value_that_is_shown_reads_back(moment, milliseconds):
    cells = ((PARIS, moment), (Duration(), timedelta(milliseconds=milliseconds)))
    for column, cell in cells:
        value = read(column, cell)
        assert read(column, column.show(value)) == pytest.approx(value, abs=1e-5)

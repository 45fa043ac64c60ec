"""Dates and durations in the spellings that files really have."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from viewfuse.data import ReadOptions, read_dataset
from viewfuse.data.apply.decoder import Decoder
from viewfuse.schema.columns.base import Notation
from viewfuse.schema.columns.category import UNKNOWN, Category
from viewfuse.schema.columns.date import Date
from viewfuse.schema.views.vector import VectorView


def read(tmp_path, cells, **options):
    path = tmp_path / "rows.csv"
    pd.DataFrame({"x": 0.5, "cell": cells, "label": np.arange(len(cells)) % 2}).to_csv(
        path, index=False
    )
    view = read_dataset(path, ReadOptions(**options)).views["view1"]
    return view.column(1), view.values[:, 1].tolist()


def seconds(text):
    return (datetime.fromisoformat(text) - datetime(1970, 1, 1)).total_seconds()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["50:27", "1:13:30", "58:00", "1:01:00"], [3027, 4410, 3480, 3660]),
        (["3:30", "3:27.5", "3:29.25"], [210, 207.5, 209.25]),
        (["09:30", "14:15:20", "11:00:05"], [34200, 51320, 39605]),
    ],
)
def test_the_other_cells_tell_what_two_numbers_round_a_colon_are(tmp_path, cells, expected):
    column, values = read(tmp_path, cells)
    assert values == expected
    assert [column.read(column.show(value), Notation()) for value in values] == expected


def test_summer_and_winter_offsets_keep_the_local_hour(tmp_path):
    local = pd.date_range("2023-01-01 09:20", periods=52, freq="7D")
    column, values = read(tmp_path, local.tz_localize("Europe/Berlin"))
    assert values == [seconds(str(moment)) for moment in local]
    assert column.read("2025-01-10T08:20:00Z", Notation()) == seconds("2025-01-10T09:20")


@pytest.mark.parametrize("cell", ["9999-12-31T23:59:59.999999-05:00", "0001-01-01T00:00:00+05:00"])
def test_the_ends_of_the_calendar_are_read_in_any_zone(cell):
    column = Date(zone="Europe/Berlin")
    assert column.show(column.read(cell, Notation()))[:10] == cell[:10]


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        ("2023-09-13 22:56:00 EST", "2023-09-13T22:56"),
        ("Wed Sep 13 22:56:00 2023", "2023-09-13T22:56"),
        ("September 13, 2023 at 10:56 PM", "2023-09-13T22:56"),
        ("09/13/2023 10 PM", "2023-09-13T22:00"),
        ("13Sep2023", "2023-09-13"),
        ("13SEP2023:22:56:00", "2023-09-13T22:56"),
        ("Sep-23", "2023-09-01"),
        ("September 2023", "2023-09-01"),
        ("09/2023", "2023-09-01"),
    ],
)
def test_a_spelling_needs_no_option(tmp_path, cell, moment):
    assert read(tmp_path, [cell] * 4)[1] == [seconds(moment)] * 4


@pytest.mark.parametrize("form", ["%y-%b-%d", "%d-%b-%y"])
def test_a_short_year_is_told_from_the_day(tmp_path, form):
    days = pd.date_range("2023-06-01", periods=60, freq="5D")
    assert read(tmp_path, days.strftime(form))[1] == [seconds(str(day)) for day in days]


@pytest.mark.parametrize(
    ("number", "moment"),
    [(2023, "2023-01-01"), (202303, "2023-03-01"), (20230331120000, "2023-03-31T12:00")],
)
def test_digits_of_any_length_are_a_date_when_asked(tmp_path, number, moment):
    assert read(tmp_path, [number] * 4, date="cell")[1] == [seconds(moment)] * 4


@pytest.mark.parametrize("cells", [["20s", "30s"], ["2D", "3D"], ["1.2.10", "1.13.11"]])
def test_a_few_codes_are_no_times(tmp_path, cells):
    assert read(tmp_path, cells * 10)[0].kind == "category"


def test_a_period_is_its_first_day():
    assert Date().read(pd.Period("2023Q2"), Notation()) == seconds("2023-04-01")


def test_a_frame_given_for_one_view_may_have_an_unknown_category():
    columns = {1: Category(values=("blue", "red"))}
    spec = VectorView(name="v", width=2, features=("size", "colour"), columns=columns)
    frame = pd.DataFrame({"colour": ["red", "teal"], "size": [1, 2]})
    assert Decoder([spec], {}).from_views({"v": frame}).inputs[0].tolist() == [[1, 1], [2, UNKNOWN]]

"""What the stem makes of empty cells, rare categories and dates."""

import numpy as np
import pytest
import torch

from tests.support.gaps import view_of
from tests.support.preparing import prepared_with_messages
from viewfuse.data.dataset import Dataset
from viewfuse_training.prepare.dates import DAY, WEEK, YEAR
from viewfuse_training.prepare.scaler import Scaler

START = np.datetime64("2021-03-01T00:00:00")


def prepared(*columns):
    rows = Dataset({"a": view_of(columns)}, np.arange(len(columns[0])) % 2)
    found, messages = prepared_with_messages(rows)
    return found.job.views[0], messages


def features(spec, *columns):
    return Scaler(spec)(torch.tensor(view_of(columns).values)).numpy()


def test_of_many_columns_only_those_whose_emptiness_tells_get_a_feature():
    random = np.random.default_rng(0)
    values = np.where(random.random((200, 400)) < 0.1, np.nan, random.normal(size=(200, 400)))
    values[7, :200:2] = np.nan
    values[8] = np.where(np.arange(400) < 20, 1, np.nan)
    spec = prepared(*values)[0]
    assert {7, 8} <= set(spec.learnt_gaps)
    assert len(spec.learnt_gaps) <= 5
    assert not spec.unused


def test_a_mostly_empty_view_is_not_sparse():
    random = np.random.default_rng(0)
    values = np.where(random.random((150, 200)) < 0.9, np.nan, random.normal(size=(150, 200)))
    assert prepared(*values)[0].sparse is None


def test_an_unknown_or_rare_category_is_a_gap_that_takes_the_commonest():
    spec = prepared(np.array(["a"] * 5 + ["b"] * 9 + ["c"]), np.arange(15.0))[0]
    codes = torch.tensor([[0, 0], [1, 0], [2, 0], [-1, 0], [np.nan, 0]], dtype=torch.float64)
    found, gaps = Scaler(spec).read(codes)
    assert found[:, 1:].tolist() == [[1, 0], *[[0, 1]] * 4]
    assert gaps[:, 2].tolist() == [0, 0, 1, 1, 1]


def test_views_with_gaps_and_dates_are_read_together_as_alone():
    days, steps = START + np.arange(60) * np.timedelta64(5, "h"), np.arange(60)
    first = [np.where(steps % 4, steps, np.nan), np.array(["x", "y", ""])[steps % 3], days]
    second = [days + np.timedelta64(99, "D"), np.array(["p", "q"])[steps // 30], steps * 1.0]
    specs = [prepared(*columns)[0] for columns in (first, second)]
    raw = [torch.tensor(view_of(columns).values) for columns in (first, second)]
    alone = zip(
        *(Scaler(spec).read(own) for spec, own in zip(specs, raw, strict=True)), strict=True
    )
    for found, parts in zip(Scaler(*specs).read(torch.cat(raw, 1)), alone, strict=True):
        assert torch.equal(found, torch.cat(parts, 1))


@pytest.mark.parametrize(
    ("step", "count", "cycles"),
    [
        ((1, "D"), 400, (YEAR, WEEK)),
        ((7, "D"), 60, (YEAR,)),
        ((5, "h"), 200, (WEEK, DAY)),
        ((1, "h"), 72, (DAY,)),
        ((1, "m"), 100, ()),
    ],
)
def test_cycles_that_vary_and_are_covered_count_and_later_times_look_familiar(step, count, cycles):
    times = START + np.arange(3 * count) * np.timedelta64(*step)
    spec = prepared(times[:count])[0]
    assert spec.cycles == {0: cycles}
    known, later = features(spec, times[:count]), features(spec, times[count:])
    assert np.abs(later[:, None] - known).max(axis=2).min(axis=1).max() < 0.3
    assert later[:, -1].min() >= 0
    assert later[:, -1].max() <= 1


def test_the_waves_follow_the_calendar_to_the_second():
    times = START + np.arange(300) * np.timedelta64(3601, "s")
    weekdays = (times.astype("M8[D]") - np.datetime64("1970-01-01")).astype(int) % 7 / 7
    hours = (times - times.astype("M8[D]")) / np.timedelta64(1, "D")
    waves = [f(2 * np.pi * turn) / 2 + 0.5 for turn in (weekdays, hours) for f in (np.sin, np.cos)]
    expected = np.c_[np.transpose(waves), np.linspace(0, 1, 300)]
    np.testing.assert_allclose(features(prepared(times)[0], times), expected, atol=1e-6)


def test_a_date_for_never_does_not_squeeze_the_others():
    days = np.r_[START + np.arange(200) * np.timedelta64(1, "D"), [np.datetime64("9999-12-31")]]
    spec, messages = prepared(days)
    assert np.ptp(features(spec, days[:200])[:, -1]) > 0.9
    assert "extreme" not in messages


@pytest.mark.parametrize(
    ("extremes", "advice"),
    [([99999999], "99999999"), ([-999.25] * 3, "-999.25"), ([345.678], None), ([9e3, 8e4], None)],
)
def test_advice_on_a_code_for_no_value_is_exact_or_absent(extremes, advice):
    messages = prepared(np.r_[np.random.default_rng(0).normal(size=200), extremes])[1]
    assert "compressed" in messages
    assert messages.partition("--missing=")[2].split("\n")[0] == (advice or "")


def test_rows_that_differ_in_one_feature_are_not_taken_for_smote():
    random = np.random.default_rng(0)
    counts = random.choice(3, (4, 400), p=(0.8, 0.1, 0.1)).astype(float)
    fees = random.choice(random.lognormal(size=30), 400, p=np.r_[0.42, [0.02] * 29])
    assert "SMOTE" not in prepared(*counts, fees, random.integers(160, size=400) / 2)[1]

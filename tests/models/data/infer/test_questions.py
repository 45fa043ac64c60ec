"""Training decides each column once, shows what it decided, and asks where it cannot tell."""

import re
import shlex

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.models.data.samples import assert_refused, read, write, write_folder
from tests.support.command import run
from viewfuse.data.apply.datasets import align
from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.sources.python import dataset_from_python
from viewfuse.errors import DataError
from viewfuse.schema.views.vector import VectorView

ROWS = 60
RANDOM = np.random.default_rng(0)
PLAIN = pd.DataFrame({"x": RANDOM.normal(size=ROWS).round(3), "label": ["a", "b"] * (ROWS // 2)})
MOMENTS = pd.date_range("2024-03-25 06:00", periods=ROWS, freq="7h")
SECONDS = (MOMENTS - pd.Timestamp(0)).total_seconds().to_numpy()
DOUBTFUL = {
    "sample_weight": RANDOM.random(ROWS),
    "subject": np.arange(ROWS) // 6,
    "it's due": [f"0{1 + n % 9}/0{1 + n % 7}/2024" for n in range(ROWS)],
    "-order ref": [f"k{n * 7919}" for n in range(ROWS)],
    "serial": np.arange(ROWS) + 100,
}


def saved(tmp_path, frame, name="a.csv"):
    path = tmp_path / name
    writers = {".csv": frame.to_csv, ".parquet": frame.to_parquet, ".xlsx": frame.to_excel}
    writers[path.suffix](path, index=False)
    return path


def refusal(path):
    with pytest.raises(DataError) as caught:
        read(path)
    return str(caught.value)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.xlsx"])
@pytest.mark.parametrize("choice", [0, 1])
def test_one_message_names_every_doubtful_column_with_options_that_work(tmp_path, name, choice):
    path = saved(tmp_path, PLAIN.assign(**DOUBTFUL, id=[f"r{n}" for n in range(ROWS)]), name)
    head, *questions = refusal(path).split("\n- ")
    assert head == "5 things need settling:"
    assert sorted(n for n in DOUBTFUL for q in questions if f"column {n!r}" in q) == sorted(
        DOUBTFUL
    )
    offered = (re.split(", | or ", re.split("pass (?:one of )?", q)[-1]) for q in questions)
    options = [[o for o in own if not o.startswith("--id")][choice] for own in offered]
    assert "feature" in run("train", path, "--dry-run", *shlex.split(" ".join(options)))


def test_three_bad_columns_are_one_refusal(tmp_path):
    frame = PLAIN.assign(y=PLAIN.x * 2, z=PLAIN.x * 3).astype(object)
    frame.loc[3, "x"], frame.loc[5, "y"], frame.loc[7, "z"] = "abc", "n.d.", "12 kg"
    places = ("row 5, column 'x'", "row 7, column 'y'", "row 9, column 'z'")
    assert_refused(saved(tmp_path, frame), *places, "--missing n.d.", "a plain number")
    with pytest.raises(DataError, match=r"(?s)'x'.*'y'.*'z'") as caught:
        dataset_from_python(frame)
    assert "--" not in str(caught.value)


def test_a_dry_run_prints_the_schema_and_saves_nothing(tmp_path):
    frame = PLAIN.assign(
        id=[f"r{n}" for n in range(ROWS)],
        day=MOMENTS.date,
        took=[f"0:{10 + n % 40}:00" for n in range(ROWS)],
        price=[f"${n % 9}" for n in range(ROWS)],
        colour=["red", "red", "blue"] * 20,
        memo="x",
    )
    text = run(
        "train", saved(tmp_path, frame), "--dry-run", "--out", tmp_path / "m", "--ignore", "memo"
    )
    assert [" ".join(line.split()) for line in text.splitlines()[1:]] == [
        "id id",
        "label label",
        "x feature number view1",
        "day feature date view1",
        "took feature duration view1",
        "price feature number in $ view1",
        "colour feature category view1",
        "memo unused",
    ]
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.xlsx", "frame"])
def test_dates_and_durations_are_features_even_in_the_first_column(tmp_path, name):
    took = pd.to_timedelta(np.arange(ROWS) * 61 + 600, "s")
    if name == "a.xlsx":  # pandas would write a duration as a bare number of days.
        took = [str(own.to_pytimedelta()) for own in took]
    frame = pd.DataFrame({"took": took, "at": MOMENTS}).join(PLAIN)
    dataset = dataset_from_python(frame) if name == "frame" else read(saved(tmp_path, frame, name))
    view = dataset.views["view1"]
    assert [column.kind for column in view.columns.values()] == ["duration", "date"]
    np.testing.assert_allclose(view.values[:, 0], np.arange(ROWS) * 61 + 600)
    np.testing.assert_allclose(view.values[:, 1], SECONDS)


@pytest.mark.parametrize("convert", [lambda frame: frame, pa.table])
def test_a_zone_is_kept_across_a_change_of_the_clocks(convert):
    moments = (MOMENTS + pd.Timedelta(minutes=1)).tz_localize("UTC").tz_convert("Europe/Paris")
    view = dataset_from_python(convert(pd.DataFrame({"at": moments}))).views["view1"]
    assert view.columns[0].zone == "Europe/Paris"
    assert (view.values[:, 0] // 3600 % 24).tolist() == moments.hour.tolist()


def test_a_mask_means_an_empty_cell():
    masked = np.ma.masked_equal([[1, -1], [2, 3]], -1)
    decoder = Decoder([VectorView(name="v", width=2)], {})
    fitted = align(dataset_from_python({"v": masked}), decoder).batch
    for batch in (fitted, decoder.from_views({"v": masked}), decoder.from_views({"v": [*masked]})):
        np.testing.assert_array_equal(batch.inputs[0], [[1, np.nan], [2, 3]])


def test_time_orders_the_rows_and_only_a_date_stays_a_feature(tmp_path):
    path = saved(tmp_path, PLAIN.assign(at=MOMENTS, week=np.arange(ROWS) // 7))
    by_date, by_number = read(path, time="at"), read(path, time="week")
    np.testing.assert_array_equal(by_date.times, SECONDS)
    assert by_date.views["view1"].features == ("x", "at", "week")
    assert by_number.times.tolist() == (np.arange(ROWS) // 7).tolist()
    assert by_number.views["view1"].features == ("x", "at")
    assert_refused(saved(tmp_path, PLAIN.assign(at=[None, *MOMENTS[1:]])), "row 2", time="at")


def test_time_in_a_folder_and_among_arrays(tmp_path):
    frame = PLAIN.assign(id=[f"r{n}" for n in range(ROWS)], at=MOMENTS)
    saved(tmp_path, frame[["id", "label"]], "labels.csv")
    saved(tmp_path, frame[["id", "x", "at"]][::-1], "probe.csv")
    np.testing.assert_array_equal(read(tmp_path, time="at").times, SECONDS)
    np.savez(tmp_path / "a.npz", x=PLAIN.x, label=PLAIN.label.to_numpy(str), step=SECONDS)
    dataset = read(tmp_path / "a.npz", time="step")
    assert (list(dataset.views), dataset.times.tolist()) == (["x"], SECONDS.tolist())


def test_a_full_stop_in_a_question_makes_no_view(tmp_path):
    names = ["Think of last week. Bus?", "Think of last week. Bike?", "Garden?", "Car?"]
    frame = pd.DataFrame(RANDOM.choice(["Yes", "No"], (ROWS, 4)), columns=names)
    dataset = read(saved(tmp_path, frame.assign(label=PLAIN.label)))
    assert dataset.views["view1"].features == tuple(names)


def test_views_whose_names_end_like_a_split(tmp_path):
    rows = [["id", "v"], *([f"r{n}", str(n / 7)] for n in range(9))]
    specs = [VectorView(name=name, width=1, features=("v",)) for name in ("ecg_ts", "eeg_ts")]
    folder = write_folder(tmp_path, {"eeg_ts": rows, "ecg_ts": rows})
    assert list(read(folder, "predict", specs).views) == ["ecg_ts", "eeg_ts"]


def test_a_column_that_a_file_lacks_is_empty_and_one_that_was_renamed_is_refused(tmp_path):
    specs = [VectorView(name="v", width=2, features=("mass", "wing"))]
    dataset = read(write(tmp_path / "a.csv", "wing\n1.5\n"), "predict", specs)
    np.testing.assert_array_equal(dataset.views["v"].values, [[np.nan, 1.5]])
    path = write(tmp_path / "a.csv", "weight,wing\n3,1.5\n")
    assert_refused(path, "'weight'", "mass", purpose="predict", views=specs)


@pytest.mark.parametrize(
    "numbers", [45_000 + np.arange(ROWS) // 2, SECONDS // 86400 * 86400, SECONDS // 86400 * 864e5]
)
def test_numbers_that_could_count_dates_get_a_note(tmp_path, numbers):
    path = saved(
        tmp_path,
        PLAIN.assign(booked=numbers.astype(np.int64), pay=np.arange(ROWS) % 9 * 9000 + 40_000),
    )
    (note,) = read(path).notes
    assert note.endswith("pass --date booked")
    found = read(path, date="booked")
    assert not found.notes
    assert found.views["view1"].column(1).kind == "date"


@pytest.mark.parametrize("cell", ["(0.63)", "0.63-"])
def test_a_number_in_an_unknown_form_is_not_advised_to_be_emptied(tmp_path, cell):
    message = refusal(saved(tmp_path, PLAIN.assign(x=[cell, *PLAIN.x[1:]])))
    assert "write it as a plain number" in message
    assert "--missing" not in message


@pytest.mark.parametrize("spelling", ["wren.", "ｗｒｅｎ", "Wren."])
def test_a_full_stop_or_wide_letters_make_no_new_word(tmp_path, spelling):
    words = [spelling, *["gull", "wren"] * (ROWS // 2)][:ROWS]
    found = read(saved(tmp_path, PLAIN.assign(label=words, call=words[::-1])))
    assert set(found.labels) == {"gull", "wren"}
    assert found.views["view1"].categories == {1: ("gull", "wren")}

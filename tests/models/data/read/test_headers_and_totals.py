"""Headers of two rows or of numbers, and rows of totals."""

import numpy as np
import pandas as pd
import pytest

from tests.models.data.samples import (
    AUDIO,
    FEATURES,
    IDS,
    LABELS,
    PHOTO,
    ROWS,
    SPECS,
    as_text,
    assert_clean,
    folder_rows,
    noted,
    read,
    wide_frame,
    wide_rows,
    write,
    write_folder,
)
from viewfuse.data.limits import Allowance
from viewfuse.data.options import Reading, ReadOptions
from viewfuse.data.read.detect import read_table
from viewfuse.errors import DataError
from viewfuse.schema.views.vector import VectorView

LOWER = "id,label,low,mid,high,red,blue"


def under(*header):
    return [line.split(",") for line in header] + wide_rows()[1:]


@pytest.mark.parametrize(
    "header",
    [
        (",,audio,,,photo,", LOWER),
        ("meta,,audio,,,photo,", LOWER),
        ("meta,meta,audio,audio,audio,photo,photo", LOWER),
        ("id,label,audio,,,photo,", ",,low,mid,high,red,blue"),
        ("Birds of the coast,,,,,,", ",,,,,,", ",,audio,,,photo,", LOWER),
        ("view,meta,audio,audio,audio,photo,photo", "name,label,low,mid,high,red,blue", "id,,,,,,"),
    ],
)
def test_the_upper_row_names_the_views(tmp_path, header):
    path = write(tmp_path / "a.csv", under(*header))
    dataset = read(path)
    assert_clean(dataset)
    assert {name: view.features for name, view in dataset.views.items()} == FEATURES
    assert_clean(read(path, "predict", SPECS), labels=None)


@pytest.mark.parametrize("save", ["csv", "xlsx", "parquet", "feather"])
def test_two_levels_as_pandas_saves_them(tmp_path, save):
    frame = wide_frame().set_index("id")
    frame.columns = pd.MultiIndex.from_tuples(
        [("meta", "label"), *(n.split(".") for n in frame.columns[1:])]
    )
    getattr(frame, "to_" + save.replace("xlsx", "excel"))(path := tmp_path / f"a.{save}")
    for label in (None, "meta.label", "('meta', 'label')"):
        assert_clean(read(path, label=label))


@pytest.mark.parametrize(
    "title",
    [
        "Birds,,,,,,",
        "Birds,,,,Page 1,,",
        "Author,Ann,,,,,",
        ",,Site: north,,,Day: 3,",
    ],
)
def test_a_title_names_no_views(tmp_path, title):
    dataset = read(write(tmp_path / "a.csv", under(title, LOWER)))
    assert [view.features for view in dataset.views.values()] == [tuple(LOWER.split(",")[2:])]


def test_the_upper_row_is_a_title_if_the_user_or_the_model_says_so(tmp_path):
    path = write(tmp_path / "a.csv", under(",,audio,,,photo,", LOWER))
    assert noted(read(path), "--skip-rows 1")
    assert list(read(path, skip_rows=1).views) == ["view1"]
    spec = VectorView(name="view1", width=5, features=LOWER.split(",")[2:])
    assert read(path, "predict", [spec]).views["view1"].values.shape == (ROWS, 5)


def test_the_numbers_of_frames_side_by_side_are_a_header(tmp_path):
    frame = pd.concat([pd.DataFrame(AUDIO), pd.Series([1, 2] * (ROWS // 2))], axis=1)
    frame.to_csv(tmp_path / "a.csv", index=False)
    dataset = read(tmp_path / "a.csv", label="4")
    assert dataset.labels.tolist() == [1, 2] * (ROWS // 2)
    assert (dataset.views["view1"].values == AUDIO).all()


NUMBERS = np.hstack([AUDIO, PHOTO])


def summary(start, numbers, decimals=4):
    return [*start.split(","), *(f"{number:.{decimals}f}" for number in numbers)]


@pytest.mark.parametrize(
    "ending",
    [
        [summary("Total,", NUMBERS.sum(0))],
        [summary("Total,", [*NUMBERS.sum(0)[:3], *NUMBERS.mean(0)[3:]], 1)],
        [[""] * 7, summary(",Mean:", NUMBERS.mean(0)), summary("Max,", NUMBERS.max(0))],
        [["Total", *[""] * 6]],
    ],
)
@pytest.mark.parametrize("marks", [",.", ";,"])
def test_rows_of_totals_are_left_out(tmp_path, ending, marks):
    header, body = as_text(wide_rows() + ending, marks[0]).split("\n", 1)
    path = write(tmp_path / "a.csv", f"{header}\n{body.replace('.', marks[1])}")
    assert_clean(read(path))
    assert_clean(dataset := read(path, "predict", SPECS), labels=None)
    assert noted(dataset, "as a summary")


def test_totals_in_a_view_and_samples_that_only_sound_like_them(tmp_path):
    tables = folder_rows()
    tables["audio"].append(summary("TOTAL", AUDIO.sum(0)))
    assert_clean(read(write_folder(tmp_path / "birds", tables)))
    rows = [row[1:] for row in wide_rows()] + [["average", *"12345"]] * 2
    assert read(write(tmp_path / "a.csv", rows)).labels.tolist() == [*LABELS, "average", "average"]


@pytest.mark.parametrize("word", ["average", "Total", "Max"])
def test_a_row_is_a_total_only_if_its_numbers_are(tmp_path, word):
    rows = [*wide_rows(), summary(f"{word},", NUMBERS[0])]
    total = summary("Sum,", NUMBERS.sum(0) + NUMBERS[0])
    for ending in ([], [total]):
        dataset = read(write(tmp_path / "a.csv", rows + ending), "predict", SPECS)
        assert dataset.ids.tolist() == [*IDS, word]


def table_of(path, rows, views=(), **options):
    reading = Reading(ReadOptions(**options), "predict" if views else "train", tuple(views))
    return read_table(write(path / "a.csv", rows), reading, Allowance(1))


GENES = [VectorView(name="view1", width=3, features=("7157", "672", "1956"))]


@pytest.mark.parametrize("title", [[], [["Run 7"]]])
@pytest.mark.parametrize("header", ["672,1956,7157", "672,4609,7157"])
def test_the_header_is_the_row_that_names_the_models_features(tmp_path, title, header):
    rows = [*title, header.split(","), *AUDIO.astype(str).tolist()]
    table = table_of(tmp_path, rows, GENES)
    assert (table.names, len(table)) == (header.split(","), ROWS)


def test_data_that_is_like_the_models_names_is_no_header(tmp_path):
    marks = [VectorView(name="view1", width=3, features=("1", "2", "3"))]
    table = table_of(tmp_path, [[*"312"], [*"223"], [*"132"], [*"111"]], marks)
    assert (table.named, len(table)) == (False, 4)
    assert not table_of(tmp_path, AUDIO.astype(str).tolist(), GENES).named


ANSWERS = [[f"r{n}", "YN"[n % 2], "YYN"[n % 3], ["high", "low"][n % 2]] for n in range(30)]


@pytest.mark.parametrize(
    "extra",
    [
        [",Response,Response,Response"],
        [",Y,Response,Response"],
        ["Response ID,Do you walk?,Do you cycle?,Income", "{ID},{QID1},{QID2},{QID3}"],
    ],
)
@pytest.mark.parametrize("last", ["label", "Q3"])
def test_a_second_header_above_words_is_refused(tmp_path, extra, last):
    rows = [["who", "Q1", "Q2", last], *(line.split(",") for line in extra), *ANSWERS]
    with pytest.raises(DataError, match="remove row 2"):
        table_of(tmp_path, rows)
    assert len(table_of(tmp_path, rows, header=True)) == len(rows) - 1


def test_a_first_row_with_one_rare_word_is_data(tmp_path):
    rows = [["who", "Q1", "Q2", "label"], ["r", "Maybe", "N", "low"], *ANSWERS]
    assert len(table_of(tmp_path, rows)) == 31


def test_a_row_of_units_is_refused(tmp_path):
    with pytest.raises(DataError, match="remove row 2"):
        table_of(tmp_path, under(LOWER, ",,Hz,Hz,Hz,lux,lux"))

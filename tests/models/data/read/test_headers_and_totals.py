"""Headers of two rows or of numbers, and rows of totals."""

import pandas as pd
import pytest

from tests.models.data.samples import (
    AUDIO,
    FEATURES,
    LABELS,
    ROWS,
    SPECS,
    assert_clean,
    folder_rows,
    noted,
    read,
    wide_frame,
    wide_rows,
    write,
    write_folder,
)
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


@pytest.mark.parametrize(
    "ending", [["Total,,1,2,3,4,5"], [",,,,,,", ",Mean:,1,2,3,4,5", "Max,,1,2,3,4,5"]]
)
def test_rows_of_totals_are_left_out(tmp_path, ending):
    path = write(tmp_path / "a.csv", wide_rows() + [line.split(",") for line in ending])
    assert_clean(read(path))
    assert_clean(dataset := read(path, "predict", SPECS), labels=None)
    assert noted(dataset, "as a summary")


def test_totals_in_a_view_and_samples_that_only_sound_like_them(tmp_path):
    tables = folder_rows()
    tables["audio"].append(["TOTAL", "1", "2", "3"])
    assert_clean(read(write_folder(tmp_path / "birds", tables)))
    rows = [*wide_rows(), ["Max", "", *"12345"]]
    assert read(write(tmp_path / "a.csv", rows), "predict", SPECS).ids[-1] == "Max"
    rows = [row[1:] for row in wide_rows()] + [["average", *"12345"]] * 2
    assert read(write(tmp_path / "a.csv", rows)).labels.tolist() == [*LABELS, "average", "average"]

"""Columns that are a view each: image paths, texts and vectors."""

import numpy as np

from tests.models.data.samples import (
    SPECS,
    assert_refused,
    noted,
    read,
    with_column,
    write,
    write_folder,
)
from viewfuse.schema.views.vector import VectorView


def test_a_table_of_image_paths_and_texts(tmp_path):
    rows = [["photo", "caption", "label"]]
    for row in range(6):
        write(tmp_path / "images" / f"{row}.png", b"")
        rows.append([f"images\\{row}.png", f'"a small bird, seen\non day {row}"', str(row % 2)])
    rows[2][0] = rows[3][1] = ""
    dataset = read(write(tmp_path / "birds.csv", rows))
    photo, caption = dataset.views["photo"], dataset.views["caption"]
    assert (photo.kind, caption.kind) == ("image", "text")
    assert photo.values[:2].tolist() == [tmp_path / "images" / "0.png", None]
    assert caption.values[1:3].tolist() == ["a small bird, seen\non day 1", None]
    (tmp_path / "images" / "0.png").unlink()
    assert_refused(tmp_path, "row 2, column 'photo'", "0.png")


def test_a_vector_in_each_cell_as_pandas_saves_lists_and_arrays(tmp_path):
    path = tmp_path / "birds.csv"
    write(path, with_column("e", ['"[1, -2.5, 3e-1]"', '"[ 4.  5.\n  6. ]"', ""]))
    for views in (None, [*SPECS, VectorView(name="e", width=3)]):
        values = read(path, views=views).views["e"].values[:3]
        np.testing.assert_array_equal(values, [[1, -2.5, 0.3], [4, 5, 6], [np.nan] * 3])
    assert_refused(write(path, with_column("e", ["[1 2 ... 8 9]"])), "row 2", "cut short")
    assert_refused(write(path, with_column("e", ["[1 2]", "[1 2 3]", "[3 4]"])), "row 3", "got 3")


def test_beside_named_views_a_caption_is_a_view_and_a_remark_is_not(tmp_path):
    rows = with_column(
        "remark", ["seen twice on that day"], with_column("caption", ["a small bird"])
    )
    dataset = read(write(tmp_path / "birds.csv", rows))
    assert list(dataset.views) == ["audio", "photo", "caption"]
    assert noted(dataset, "left out 1 column of no view: 'remark'")
    assert read(tmp_path / "birds.csv", text=("remark",)).views["remark"].kind == "text"


def test_a_folder_joins_tables_of_paths_and_texts_by_id(tmp_path):
    for row in range(3):
        write(tmp_path / "images" / f"{row}.jpg", b"")
    tables = {
        "labels": "id,label\n0,u\n1,v\n2,u\n",
        "photo": "id,path\n2,images/2.jpg\n0,images/0.jpg\n",
        "story": "id,text\n1,a tern at sea\n2,a gull\n0,\n",
    }
    views = read(write_folder(tmp_path, tables)).views
    assert [path and path.name for path in views["photo"].values] == ["0.jpg", None, "2.jpg"]
    assert views["story"].values.tolist() == [None, "a tern at sea", "a gull"]

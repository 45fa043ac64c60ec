"""Every file and column is used or named; lists of names; dotted names; folders of images."""

import numpy as np
import pytest
from PIL import Image

from tests.models.data.samples import (
    AUDIO,
    FEATURES,
    LABELS,
    PHOTO,
    SPECS,
    assert_clean,
    assert_refused,
    folder_rows,
    noted,
    read,
    wide_frame,
    wide_rows,
    with_column,
    write,
    write_folder,
)
from viewfuse.data.apply.datasets import align
from viewfuse.data.apply.decoder import Decoder
from viewfuse.schema.views.image import ImageView
from viewfuse.schema.views.vector import VectorView

STRAYS = ("README.md", "lipid/values.csv", "old.xls", "plot.png", "settings.json")


@pytest.mark.parametrize("layout", ["views", "one table", "parts", "splits"])
def test_every_entry_of_a_folder_is_read_or_named(tmp_path, layout):
    if layout == "views":
        write_folder(tmp_path, folder_rows())
    elif layout == "parts":
        wide_frame()[:9].to_parquet(tmp_path / "part-0.parquet")
        wide_frame()[9:].to_parquet(tmp_path / "part-1.parquet")
    else:
        for name in ("train", "test") if layout == "splits" else ("all",):
            write(tmp_path / f"{name}.csv", wide_rows())
    assert not noted(read(tmp_path), "left out")
    for name in STRAYS:
        write(tmp_path / name, "x")
    dataset = read(tmp_path, ignore="old")
    assert_clean(dataset)
    assert noted(dataset, "left out 'lipid/', 'plot.png', 'README.md', 'settings.json', as")


def test_answers_beside_a_table_and_records_beside_parts_are_no_views(tmp_path):
    write(tmp_path / "one/a.csv", wide_rows())
    write(tmp_path / "one/out.jsonl", '{"id":"s1","ood_score":0.1,"prediction_set":["wren"]}')
    write(tmp_path / "parts/out.jsonl", '{"written": "today"}')
    wide_frame().to_parquet(tmp_path / "parts/part-0.parquet")
    for folder in ("one", "parts"):
        assert_clean(dataset := read(tmp_path / folder))
        assert noted(dataset, "left out 'out.jsonl'")


def test_every_column_and_table_is_used_or_named(tmp_path):
    tables = folder_rows()
    tables["labels"] = with_column("bmi", [21.5], with_column("age", [30, 41], tables["labels"]))
    tables["audio"] = with_column("Unnamed: 0", range(24), tables["audio"])
    dataset = read(write_folder(tmp_path, tables))
    assert_clean(dataset)
    assert noted(dataset, "labels.csv: left out 2 columns: 'age', 'bmi'")
    assert noted(dataset, "audio.csv: left out 1 column: 'Unnamed: 0'")
    assert (dataset.columns.label, dataset.columns.id) == ("label", "id")
    assert set(dataset.columns.unused) == {"age", "bmi", "Unnamed: 0"}
    assert not noted(read(tmp_path, ignore="age,bmi"), "labels.csv")
    assert noted(read(tmp_path, view="sound=audio"), "'photo', which no --view names")


@pytest.mark.parametrize(
    ("header", "views"),
    [
        ("Heart.Rate,Resp.Rate,Blood.Pressure,Age,BMI", {"view1": 5}),
        ("ENSG1.4,ENSG2.11,ENSG3.1,ENSG4.2,ENSG5.2", {"view1": 5}),
        ("a.x,b.x,c.x,d.x,e.x", dict.fromkeys("abcde", 1)),
        ("a.1,a.2,b.1,c.1,Age", {"a": 2, "b": 1, "c": 1}),
    ],
)
def test_dots_make_views_only_where_they_gather_columns(tmp_path, header, views):
    path = write(tmp_path / "a.csv", [["id", "label", *header.split(",")], *wide_rows()[1:]])
    found = read(path).views
    assert {name: view.values.shape[1] for name, view in found.items()} == views
    specs = [VectorView(name=n, width=views[n], features=v.features) for n, v in found.items()]
    for name, view in read(path, "predict", specs).views.items():
        np.testing.assert_array_equal(view.values, found[name].values)


def test_lists_of_feature_names_name_the_columns(tmp_path):
    write(tmp_path / "labels.txt", "\n".join(["label", *LABELS]))
    np.savetxt(tmp_path / "audio.csv", AUDIO, delimiter=",")
    np.save(tmp_path / "photo.npy", PHOTO)
    write(tmp_path / "audio_featname.csv", "low\nmid\nhigh\n")
    write(tmp_path / "features.txt", "1 red\n2 blue\n")
    dataset = read(tmp_path)
    assert_clean(dataset, ids=None)
    assert {name: view.features for name, view in dataset.views.items()} == FEATURES
    np.savetxt(tmp_path / "audio.csv", AUDIO[:, ::-1], delimiter=",")
    write(tmp_path / "audio_featname.csv", "high\nmid\nlow\n")
    dataset = read(tmp_path, "predict", SPECS)
    assert dataset.views["audio"].features == ("high", "mid", "low")
    np.testing.assert_allclose(align(dataset, Decoder(SPECS, {})).batch.inputs[0], AUDIO, rtol=1e-6)


def test_tables_that_are_only_called_like_lists_are_data(tmp_path):
    tables = folder_rows(range(1, 25))
    write_folder(tmp_path, {"features": tables["audio"]})
    write_folder(tmp_path, {"bird_labels": tables["labels"]})
    dataset = read(tmp_path)
    np.testing.assert_array_equal(dataset.views["features"].values, AUDIO)
    assert dataset.labels.tolist() == LABELS


def test_split_folders_beside_lists_and_remarks(tmp_path):
    write(tmp_path / "activity_labels.txt", "1 WALK\n2 SIT\n")
    write(tmp_path / "features.txt", "1 low\n2 mid\n3 high\n")
    write(tmp_path / "features_info.txt", "The signals come from a phone.\n")
    for split, sign in (("train", 1), ("test", -1)):
        write(tmp_path / split / f"y_{split}.txt", "1\n2\n" * 12)
        write(tmp_path / split / f"subject_{split}.txt", "1\n" * 12 + "3\n" * 12)
        np.savetxt(tmp_path / split / f"X_{split}.txt", sign * AUDIO)
    dataset = read(tmp_path, group="subject_train.txt")
    assert list(dataset.views) == ["X"]
    np.testing.assert_array_equal(dataset.views["X"].values, AUDIO)
    assert dataset.views["X"].features == FEATURES["audio"]
    assert dataset.groups.tolist() == ["1"] * 12 + ["3"] * 12
    assert noted(dataset, "'features_info.txt'")
    np.testing.assert_array_equal(read(tmp_path, split="test").views["X"].values, -AUDIO)


def save_images(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4)).save(folder / name)


def test_a_folder_of_images_for_each_class(tmp_path):
    save_images(tmp_path, "train/cat/2.png", "train/cat/10.JPG", "train/dog/1.png", "test/a.png")
    write(tmp_path / "train/dog/Thumbs.db", "x")
    dataset = read(tmp_path)
    assert dataset.ids.tolist() == ["cat/2.png", "cat/10.JPG", "dog/1.png"]
    assert dataset.labels.tolist() == ["cat", "cat", "dog"]
    assert dataset.views["image"].values.tolist() == [tmp_path / "train" / n for n in dataset.ids]
    assert noted(dataset, "'dog/Thumbs.db'")
    model = [ImageView(name="photo", width=48, image_shape=(4, 4, 3))]
    assert read(tmp_path, "predict", model).views["photo"].values.tolist() == [
        tmp_path / "test/a.png"
    ]
    assert_refused(tmp_path / "test", "a folder for each class")
    save_images(tmp_path, "train/loose.png")
    assert_refused(tmp_path, "loose.png", "--drop-unlabelled")
    save_images(tmp_path, "train/cat/young/1.png")
    assert_refused(tmp_path, "any could be its class")


def test_a_folder_of_images_that_a_table_names_is_in_use(tmp_path):
    save_images(tmp_path, "images/x/1.png", "2.png", "other/3.png")
    write(tmp_path / "a.csv", "photo,label\nimages/x/1.png,cat\n2.png,dog\n")
    assert noted(read(tmp_path), "left out 'other/', as")

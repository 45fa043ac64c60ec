"""Joining one table per view."""

import numpy as np
import pytest

from tests.models.data.samples import (
    AUDIO,
    IDS,
    LABELS,
    PHOTO,
    ROWS,
    SPECS,
    assert_clean,
    assert_refused,
    folder_rows,
    noted,
    read,
    wide_rows,
    write,
    write_folder,
)

NUMBERS = list(range(ROWS))


def without_ids():
    return {n: [row[1:] for row in rows] for n, rows in folder_rows(shuffle=False).items()}


def test_an_id_that_a_view_lacks_is_a_missing_view(tmp_path):
    tables = folder_rows()
    gone = IDS.index(tables["audio"].pop(4)[0])
    dataset = read(write_folder(tmp_path, tables))
    expected = AUDIO.copy()
    expected[gone] = np.nan
    np.testing.assert_array_equal(dataset.views["audio"].values, expected)
    assert noted(dataset, "view 'audio' is missing for 1 row")


@pytest.mark.parametrize(
    "names", [("ring", "ring", "ring"), ("SampleID", "sample", "Sample Id"), ("id", "key", "")]
)
@pytest.mark.parametrize("ids", [IDS, [3 * n + 100 for n in NUMBERS]])
def test_ids_under_any_name_are_found_by_their_values(tmp_path, names, ids):
    tables = folder_rows(ids)
    for rows, name in zip(tables.values(), names, strict=True):
        rows[0][0] = name
    tables["labels"][0][1] = "species"
    assert_clean(read(write_folder(tmp_path, tables)), ids)


def test_an_id_column_may_come_last(tmp_path):
    tables = {n: [[*row[1:], row[0]] for row in rows] for n, rows in folder_rows().items()}
    for rows in tables.values():
        rows[0][-1] = "ring"
    assert_clean(read(write_folder(tmp_path, tables)))


def test_a_saved_index_joins_rows_that_were_shuffled_with_it(tmp_path):
    tables = folder_rows(NUMBERS)
    for rows in tables.values():
        rows[0][0] = ""
    assert_clean(read(write_folder(tmp_path, tables)), NUMBERS)
    del tables["photo"]
    (tmp_path / "photo.csv").unlink()
    assert_refused(tmp_path, "--id index", "--id none")
    np.testing.assert_array_equal(read(tmp_path, id="index").views["audio"].values, AUDIO)


def test_the_indexes_of_pandas_and_r_are_not_joined_off_by_one(tmp_path):
    tables = without_ids()
    for first, name in enumerate(("labels", "audio")):
        tables[name] = [["", *tables[name][0]]] + [
            [str(n), *row] for n, row in enumerate(tables[name][1:], first)
        ]
    assert_clean(read(write_folder(tmp_path, tables)), None)


def test_numbered_columns_from_pandas_are_a_header(tmp_path):
    tables = without_ids()
    tables["audio"][0], tables["photo"][0] = ["0", "1", "2"], ["V1", "V2"]
    assert_clean(read(write_folder(tmp_path, tables)), None)
    assert_clean(read(tmp_path, "evaluate", SPECS), None)


def test_leading_zeros_lost_in_one_table_are_matched_and_noted(tmp_path):
    padded = [f"{n:03}" for n in NUMBERS]
    dataset = read(
        write_folder(tmp_path, folder_rows(padded) | {"audio": folder_rows(NUMBERS)["audio"]})
    )
    assert_clean(dataset, padded)
    assert noted(dataset, "with another spelling")


def test_007_and_7_stay_two_ids(tmp_path):
    ids = ["007", "7", *IDS[2:]]
    tables = folder_rows(ids)
    tables["audio"] = [row for row in tables["audio"] if row[0] != "007"]
    values = read(write_folder(tmp_path, tables)).views["audio"].values
    assert np.isnan(values[0]).all()
    np.testing.assert_array_equal(values[1:], AUDIO[1:])


@pytest.mark.parametrize("name", ["audio", "labels"])
def test_duplicate_and_empty_ids_are_refused(tmp_path, name):
    tables = folder_rows()
    tables[name][7][0] = tables[name][2][0]
    assert_refused(write_folder(tmp_path, tables), f"{name}.csv, row 8", "duplicate of row 3")
    tables[name][7][0] = ""
    assert_refused(write_folder(tmp_path, tables), f"{name}.csv, row 8", "the id is empty")


def test_rows_that_the_labels_lack(tmp_path):
    tables = folder_rows()
    del tables["labels"][1]
    assert_refused(write_folder(tmp_path, tables), f"id '{IDS[0]}'", "--drop-unlabelled")
    dataset = read(tmp_path, drop_unlabelled=True)
    assert dataset.ids.tolist() == IDS[1:]
    assert noted(dataset, "left out 1 row with no label")
    assert read(tmp_path, "predict", SPECS).ids.tolist() == IDS[1:] + IDS[:1]


def test_labels_of_ids_that_no_view_has_are_counted(tmp_path):
    tables = folder_rows()
    tables["labels"].insert(3, ["s999", "wren"])
    dataset = read(write_folder(tmp_path, tables))
    assert_clean(dataset)
    assert noted(dataset, "left out 1 id that no view has: 's999'")


def test_tables_that_share_no_id_are_refused(tmp_path):
    tables = folder_rows() | {"photo": folder_rows([f"t{n}" for n in NUMBERS])["photo"]}
    assert_refused(write_folder(tmp_path, tables), "photo.csv shares no id", "--id none")


def test_with_no_ids_an_empty_row_is_a_missing_view_or_padding_as_the_count_needs(tmp_path):
    tables = without_ids()
    tables["photo"].insert(5, ["", ""])
    assert_clean(read(write_folder(tmp_path, tables)), None)
    tables["audio"][1] = ["NA", "", ""]
    values = read(write_folder(tmp_path, tables)).views["audio"].values
    assert np.isnan(values[0]).all()
    np.testing.assert_array_equal(values[1:], AUDIO[1:])
    del tables["audio"][9]
    assert_refused(write_folder(tmp_path, tables), "rows differ", "audio.csv", "--id")


def test_a_views_column_of_labels_is_no_feature_and_checks_the_order(tmp_path):
    tables = without_ids()
    tables["audio"] = [a + b for a, b in zip(tables["audio"], tables["labels"], strict=True)]
    assert_clean(read(write_folder(tmp_path, tables)), None)
    (tmp_path / "labels.csv").unlink()
    assert_clean(read(tmp_path), None)
    tables["audio"][1:] = tables["audio"][:0:-1]
    assert_refused(write_folder(tmp_path, tables), "audio.csv, row 2", "different orders")


def test_labels_under_other_names(tmp_path):
    tables = folder_rows()
    tables["birds"] = [["id", "species"], *tables.pop("labels")[1:]]
    assert_refused(write_folder(tmp_path, tables), "no labels", "--label")
    assert_clean(read(tmp_path, label="species"))
    assert_clean(read(tmp_path, label="birds.csv"))
    assert_clean(read(tmp_path, "evaluate", SPECS))


def test_a_table_of_labels_with_more_columns(tmp_path):
    tables = folder_rows()
    tables["labels"] = [["id", "species", "site", "split"]] + [
        [*row, "coast", "train" if n < 20 else "test"] for n, row in enumerate(tables["labels"][1:])
    ]
    assert_refused(write_folder(tmp_path, tables), "labels.csv", "--label")
    assert_clean(read(tmp_path, label="species", split="all"))
    assert read(tmp_path, "evaluate", SPECS, label="species").ids.tolist() == IDS[20:]


def test_one_hot_labels(tmp_path):
    tables = folder_rows()
    tables["labels"] = [["id", *LABELS[:3]]] + [
        [own, *(str(int(label == c)) for c in LABELS[:3])] for own, label in tables["labels"][1:]
    ]
    assert_clean(read(write_folder(tmp_path, tables)))


def test_arrays_alone(tmp_path):
    for name, values in {"audio": AUDIO, "photo": PHOTO, "y": LABELS, "ids": IDS}.items():
        np.save(tmp_path / f"{name}.npy", values)
    assert_clean(read(tmp_path))


def test_prediction_needs_no_labels_and_not_every_view(tmp_path):
    write_folder(tmp_path, {"Photo": folder_rows(shuffle=False)["photo"]})
    dataset = read(tmp_path, "predict", SPECS)
    assert (list(dataset.views), dataset.ids.tolist()) == (["photo"], IDS)
    write_folder(tmp_path, {"adio": folder_rows()["audio"]})
    assert_refused(tmp_path, "unknown view 'adio'", purpose="predict", views=SPECS)
    renamed = read(tmp_path, "predict", SPECS, view=("audio=adio", "photo=photo"))
    assert list(renamed.views) == ["audio", "photo"]


def test_splits_in_file_and_folder_names(tmp_path):
    rows = wide_rows()
    write(tmp_path / "wide" / "train.csv", rows[:19])
    write(tmp_path / "wide" / "test.csv", rows[:1] + rows[19:])
    for split, part in (("train", slice(1, 19)), ("test", slice(19, None))):
        tables = {name: own[:1] + own[part] for name, own in folder_rows(shuffle=False).items()}
        write_folder(tmp_path / "nested" / split, tables)
        write_folder(tmp_path / "flat", {f"{name}_{split}": own for name, own in tables.items()})
    for layout in ("wide", "nested", "flat"):
        assert read(tmp_path / layout).ids.tolist() == IDS[:18]
        assert read(tmp_path / layout, "predict", SPECS).ids.tolist() == IDS[18:]
        assert_clean(read(tmp_path / layout, split="all"))


def test_folders_that_cannot_be_read(tmp_path):
    assert_refused(tmp_path, "has no tables")
    assert_refused(tmp_path / "gone", "is not there")
    assert_refused(write(tmp_path / "a.pkl", b"x"), "cannot read a '.pkl' file")
    write(write_folder(tmp_path, folder_rows()) / "audio.tsv", "a")
    assert_refused(tmp_path, "have one name", "--ignore")
    assert_clean(read(tmp_path, ignore=("*.tsv",)))


@pytest.mark.parametrize("stems", [("part-0", "part-1"), ("april", "may")])
def test_csv_parts_are_stacked_and_never_taken_for_views(tmp_path, stems):
    rows = [row[1:] for row in wide_rows()]
    write_folder(tmp_path, dict(zip(stems, (rows[:13], rows[:1] + rows[13:]), strict=True)))
    assert_clean(read(tmp_path), None)
    assert_clean(read(tmp_path, "predict", SPECS), None, None)
    assert noted(read(tmp_path), "2 files as the parts of one table")


def test_a_list_of_class_names_is_no_view(tmp_path):
    write(write_folder(tmp_path, folder_rows()) / "classes.txt", "\n".join(LABELS[:3]))
    assert_clean(read(tmp_path))
    assert noted(read(tmp_path), "classes.txt, as a list of names")


def test_every_column_of_the_tables_is_a_feature_or_is_remembered(tmp_path):
    ages = [str(20 + row % 7) for row in NUMBERS]
    labels = [
        ["ring", "label", "age", "seen by"],
        *zip(IDS, LABELS, ages, ["x"] * ROWS, strict=True),
    ]
    write(tmp_path / "labels.csv", labels)
    write(tmp_path / "body.csv", [["bird", "age"], *zip(IDS, ages, strict=True)])
    columns = read(tmp_path).columns
    assert (columns.label, columns.id) == ("label", "ring")
    assert set(columns.unused) == {"bird", "seen by"}

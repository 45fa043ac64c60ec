"""Tables whose rows are not their samples: features in rows, and long tables."""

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
    assert_refused,
    folder_rows,
    noted,
    read,
    wide_frame,
    wide_rows,
    write,
    write_folder,
)


def turned(rows):
    return [list(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize("transpose", [None, True])
@pytest.mark.parametrize("form", ["gene", "", "r", "commas", "parquet", "xlsx"])
def test_features_in_rows_are_joined_by_the_header(tmp_path, form, transpose):
    tables = folder_rows()
    write_folder(tmp_path, {"labels": tables.pop("labels")})
    for name, rows in tables.items():
        rows = turned(rows)
        rows[0][0] = "" if form == "" else "gene"
        path = write(tmp_path / f"{name}.csv", [rows[0][form == "r" :], *rows[1:]])
        if form == "commas":
            write(path, as_text(rows, ";").replace(".", ","))
        if form in ("parquet", "xlsx"):
            frame = pd.read_csv(path, index_col=0)
            path.unlink()
            (frame.to_excel if form == "xlsx" else frame.to_parquet)(path.with_suffix(f".{form}"))
    dataset = read(tmp_path, transpose=transpose)
    assert_clean(dataset)
    assert dataset.views["audio"].features == FEATURES["audio"]


def test_one_view_may_be_turned_and_the_model_shows_it_with_no_labels(tmp_path):
    tables = folder_rows(shuffle=False)
    tables["audio"] = turned([[*row] for row in tables["audio"]])
    tables["audio"] = [
        [row[0], text, *row[1:]]
        for row, text in zip(tables["audio"], ["about", *"abc"], strict=True)
    ]
    dataset = read(write_folder(tmp_path, tables))
    assert_clean(dataset)
    assert noted(dataset, "columns as samples")
    assert noted(dataset, "'about'")
    (tmp_path / "labels.csv").unlink()
    assert_clean(read(tmp_path, "predict", SPECS), labels=None)


def test_one_table_with_a_row_of_labels(tmp_path):
    path = write(tmp_path / "a.csv", turned(wide_rows()))
    assert_clean(read(path, transpose=True))
    rows = turned([row[1:] for row in wide_rows()])
    assert_clean(read(write(path, rows), transpose=True), ids=None)


def test_matrices_with_no_names_are_turned_only_when_asked(tmp_path):
    square = np.arange(ROWS**2).reshape(ROWS, ROWS) / 8
    np.savetxt(tmp_path / "a.csv", square, delimiter=",")
    np.save(tmp_path / "b.npy", square)
    write(tmp_path / "labels.txt", "\n".join(["label", *LABELS]))
    for transpose, expected in ((None, square), (True, square.T)):
        for view in read(tmp_path, transpose=transpose).views.values():
            np.testing.assert_array_equal(view.values, expected)


def test_numbered_columns_do_not_pass_for_numbered_samples(tmp_path):
    square = np.arange(ROWS**2).reshape(ROWS, ROWS) / 8
    pd.DataFrame(square).to_csv(tmp_path / "a.csv", index=False)
    pd.DataFrame({"id": range(ROWS), "label": LABELS}).to_csv(tmp_path / "labels.csv", index=False)
    np.testing.assert_array_equal(read(tmp_path).views["a"].values, square)


@pytest.mark.parametrize(("own", "in_r"), [("AB-{}-X", "AB.{}.X"), ("{}A", "X{}A"), ("{}", "X{}")])
def test_ids_that_r_has_changed_are_matched(tmp_path, own, in_r):
    ids = [own.format(number + 100) for number in range(ROWS)]
    tables = folder_rows(ids)
    changed = folder_rows([in_r.format(number + 100) for number in range(ROWS)])
    tables["audio"], tables["photo"] = turned(changed["audio"]), changed["photo"]
    dataset = read(write_folder(tmp_path, tables))
    assert_clean(dataset, ids=[*map(int, ids)] if own == "{}" else ids)
    assert noted(dataset, "24 ids with another spelling")


def long_frame(views=True):
    frame = (
        wide_frame().rename(columns={"id": "sample"}).melt(["sample", "label"], var_name="feature")
    )
    if views:
        frame[["view", "feature"]] = frame["feature"].str.split(".", expand=True)
    return frame


@pytest.mark.parametrize("views", [True, False])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_long_table_has_a_row_for_each_sample(tmp_path, views, suffix):
    getattr(long_frame(views), f"to_{suffix}")(path := tmp_path / f"a.{suffix}", index=False)
    dataset = read(path)
    assert_clean(dataset)
    assert noted(dataset, "long table")
    assert_clean(read(path, "predict", SPECS), labels=None)
    assert len(read(path, long="none", ignore="sample", view="all=value")) == 5 * ROWS


def test_under_other_names_a_long_table_needs_the_option_or_a_model(tmp_path):
    names = {"sample": "bird", "feature": "trait", "value": "size", "view": "part"}
    long_frame().rename(columns=names).to_csv(path := tmp_path / "a.csv", index=False)
    assert_refused(path, "--long 'bird,trait,size,part'", "--long none")
    assert_refused(path, "no column 'sise'", long="bird,trait,sise,part")
    assert_clean(read(path, long="bird,trait,size,part"))
    assert_clean(read(path, "evaluate", SPECS))


def test_long_tables_in_a_folder(tmp_path):
    write_folder(tmp_path, {"labels": folder_rows()["labels"]})
    frame = long_frame().drop(columns="label")
    frame.to_csv(tmp_path / "all.csv", index=False)
    assert_clean(read(tmp_path))
    for view, rows in frame.groupby("view"):
        rows.drop(columns="view").to_csv(tmp_path / f"{view}.csv", index=False)
    assert_clean(read(tmp_path, ignore="all"))


def test_what_a_long_table_lacks_is_empty_and_what_it_adds_is_named(tmp_path):
    frame = long_frame().assign(unit=lambda f: f["feature"], donor=lambda f: f["sample"].str[-1])
    frame.iloc[1:].to_csv(path := tmp_path / "a.csv", index=False)
    dataset = read(path, group="donor")
    assert dataset.ids[-1] == IDS[0]
    np.testing.assert_array_equal(dataset.views["audio"].values[-1], [np.nan, *AUDIO[0, 1:]])
    assert dataset.groups.tolist() == [id_[-1] for id_ in dataset.ids]
    assert noted(dataset, "no row for 1 value")
    assert noted(dataset, "'unit'")
    frame[frame["feature"] != "red"].to_csv(path, index=False)
    photo = read(path, "predict", SPECS).views["photo"].values
    np.testing.assert_array_equal(photo, PHOTO * [np.nan, 1])


def test_a_long_table_that_contradicts_itself(tmp_path):
    frame, path = long_frame(), tmp_path / "a.csv"
    pd.concat([frame, frame.iloc[:1]]).to_csv(path, index=False)
    assert_refused(path, "row 122", "an earlier row", IDS[0])
    frame.loc[0, "label"] = "wren"
    frame.to_csv(path, index=False)
    assert_refused(path, "differ in 'label'", "--long none")


def test_spellings_in_a_long_table_are_one_unless_that_would_repeat_a_value(tmp_path):
    frame, path = long_frame(), tmp_path / "a.csv"
    frame.loc[1, ["view", "feature"]] = "AUDIO", " Low"
    frame.to_csv(path, index=False)
    assert_clean(read(path))
    long_frame().replace({"mid": "LOW"}).to_csv(path, index=False)
    assert read(path).views["audio"].features == ("low", "LOW", "high")

"""What a reader decides without being told, it says, with the column and the option."""

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest

from tests.models.data.read.test_ordinary_files import save_workbook
from tests.models.data.samples import (
    AUDIO,
    LABELS,
    ROWS,
    SPECS,
    as_text,
    assert_clean,
    assert_refused,
    folder_rows,
    noted,
    read,
    wide_rows,
    with_column,
    write,
    write_folder,
)
from viewfuse.errors import DataError

NUMBERS = np.random.default_rng(1).choice(10**6, ROWS, replace=False).tolist()


@pytest.fixture(params=["csv", "xlsx", "parquet", "folder"])
def save(request, tmp_path):
    def saved(rows):
        if request.param == "xlsx":
            return save_workbook(tmp_path / "a.xlsx", {"Data": rows})
        if request.param == "folder":
            tables = {"labels": [row[:2] for row in rows], "b": [[r[0], r[-1]] for r in rows]}
            return write_folder(tmp_path / "a", tables)
        path = write(tmp_path / "a.csv", rows)
        if request.param == "parquet":
            pyarrow.parquet.write_table(pyarrow.csv.read_csv(path), path := tmp_path / "a.parquet")
        return path

    return saved


def test_na_among_regions_is_a_region(save):
    path = save(with_column("b.region", ["EU", "NA", "APAC"]))
    dataset = read(path)
    assert dataset.views["b"].categories == {0: ("APAC", "EU", "NA")}
    assert noted(dataset, "'NA' in 'b.region' as a region")
    assert not noted(dataset, "as an empty cell")
    assert read(path, missing="NA").views["b"].categories == {0: ("APAC", "EU")}


@pytest.mark.parametrize("word", ["NA", "null"])
def test_an_empty_word_among_categories_is_named_with_its_column_and_option(save, word):
    path = save(with_column("b.ion", ["K", word, "CL"]))
    note = f"'{word}' in 'b.ion' as an empty cell: if it is a category, pass --categorical b.ion"
    assert noted(read(path), note)
    kept = read(path, categorical="b.ion")
    assert word in kept.views["b"].categories[0]
    assert not noted(kept, "empty cell")
    assert not noted(read(path, missing=word), "empty cell")


def test_a_guessed_column_of_labels_is_named(tmp_path):
    rows, tables = wide_rows(), folder_rows()
    tables["labels"] = with_column("survived", ["a", "b"], tables["labels"])
    for name in ("label", "class"):
        rows[0][1] = tables["labels"][0][1] = name
        np.savez(tmp_path / "a.npz", audio=AUDIO, **{name: LABELS})
        paths = write(tmp_path / "a.csv", rows), write_folder(tmp_path / "a", tables)
        for path in (*paths, tmp_path / "a.npz"):
            assert noted(read(path), f"'{name}' (see --label)") == (name == "class")
            assert not noted(read(path, label=name), "took the labels")


def test_a_column_with_no_values_is_named(save):
    assert noted(read(save(with_column("b.f", [""]))), "view 'b' has no value for 'f' in any of 24")


def test_formulas_with_no_values_are_named(tmp_path):
    dataset = read(save_workbook(tmp_path / "a.xlsx", {"Data": with_column("photo.f", ["=C2*2"])}))
    assert noted(dataset, "no value for 'f'")


def test_distinct_whole_numbers_get_a_note_that_points_to_id(save):
    path = save(with_column("b.patient", NUMBERS))
    assert any("'b.patient'" in note and "--id" in note for note in read(path).notes)
    assert not noted(read(path, numeric="b.patient"), "--id")


def test_among_counts_only_a_name_marks_an_id(tmp_path):
    rows = wide_rows()
    for name in ("b.g1", "b.g2", "b.g3", "b.Sample No"):
        rows = with_column(name, NUMBERS, rows)
    (note,) = read(write(tmp_path / "a.csv", rows)).notes
    assert "'b.Sample No'" in note


def test_a_repeated_header_is_skipped(tmp_path):
    def twice(rows):
        return [*rows[:11], rows[0], *rows[11:]]

    rows = wide_rows()
    indexed = [[str(number - 1) if number else "", *row] for number, row in enumerate(rows)]
    for path in (
        write(tmp_path / "a.csv", twice(rows)),
        write(tmp_path / "indexed.csv", twice(indexed)),
        write(tmp_path / "bom.csv", as_text(rows[:11]) + "\ufeff" + as_text(twice(rows)[11:])),
        save_workbook(tmp_path / "a.xlsx", {"Data": twice(rows)}),
        write_folder(tmp_path / "a", {name: twice(own) for name, own in folder_rows().items()}),
    ):
        dataset = read(path)
        assert_clean(dataset)
        assert any("1 repeat of the header" in n and "row 12" in n for n in dataset.notes)


def test_a_second_header_in_another_order_is_refused_as_one(tmp_path):
    rows = wide_rows()
    rows.insert(11, rows[0][:2] + rows[0][:1:-1])
    assert_refused(write(tmp_path / "a.csv", rows), "row 12", "second header")


def test_a_workbook_with_a_sheet_per_view(tmp_path):
    tables = folder_rows()
    path = save_workbook(tmp_path / "a.xlsx", {"Notes": [["Made"], ["in May"]], **tables})
    assert_clean(read(path))
    assert_clean(read(path, "evaluate", SPECS))
    del tables["labels"]
    path = save_workbook(tmp_path / "new.xlsx", tables)
    assert list(read(path, "predict", SPECS).views) == ["audio", "photo"]
    assert_refused(path, "--sheet", "one file per view")


def test_a_sheet_that_lists_the_classes_holds_no_labels(tmp_path):
    sheets = {"Data": wide_rows(), "Labels": [[label] for label in LABELS[:3]]}
    assert_clean(read(save_workbook(tmp_path / "a.xlsx", sheets)))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_infinity_is_refused_with_no_warning_from_numpy(tmp_path):
    (tmp_path / "rows.csv").write_text(",,,1e999")
    with pytest.raises(DataError, match="row 1"):
        read(tmp_path / "rows.csv", purpose="predict")


@pytest.mark.parametrize(
    ("cells", "mixed"),
    [
        (["55%", "12"], True),
        (["$3", "€4"], True),
        (["55%", "0", "0.3"], False),
        (["$3", "4"], False),
    ],
)
def test_a_column_of_mixed_units_is_refused(tmp_path, cells, mixed):
    path = write(tmp_path / "a.csv", with_column("audio.gain", cells, wide_rows()))
    if mixed:
        assert_refused(path, "row 3, column 'audio.gain'", repr(cells[1]))
    else:
        assert len(read(path)) == ROWS

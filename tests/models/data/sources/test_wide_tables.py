"""What each column of a wide table is taken for, and what is refused as ambiguous."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models.data.samples import (
    AUDIO,
    IDS,
    LABELS,
    ROWS,
    SPECS,
    as_text,
    assert_clean,
    assert_refused,
    noted,
    read,
    wide_rows,
    with_column,
    write,
)
from viewfuse.data import ReadOptions, read_dataset
from viewfuse.errors import DataError, SettingsError
from viewfuse.schema.roles import ColumnRoles
from viewfuse.schema.views.vector import VectorView


def undotted():
    rows = wide_rows()
    rows[0] = ["tag", "species", "mfcc_1", "mfcc_2", "mfcc_3", "red", "blue"]
    return rows


@pytest.fixture
def path(tmp_path):
    return tmp_path / "birds.csv"


def test_views_by_pattern_are_found_again_by_the_models_features(path):
    write(path, undotted())
    dataset = read(path, label="Species", id="tag", view=("audio=mfcc_*", "photo=red,blue"))
    assert_clean(dataset)
    specs = [
        VectorView(name=name, width=len(view.features), features=view.features)
        for name, view in dataset.views.items()
    ]
    write(path, [[row[p] for p in (0, 6, 4, 1, 2, 5, 3)] for row in undotted()])
    assert_clean(read(path, "evaluate", specs))
    assert_clean(read(path, "predict", specs), labels=None)


def test_with_no_views_named_every_feature_makes_one(path):
    dataset = read(write(path, undotted()), label="species")
    assert dataset.views["view1"].features == ("mfcc_1", "mfcc_2", "mfcc_3", "red", "blue")
    assert dataset.ids.tolist() == IDS


def test_a_pattern_never_takes_the_label_or_the_id(path):
    assert read(write(path, wide_rows()), view=("all=*",)).views["all"].values.shape == (ROWS, 5)


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        ({}, ["no column called 'label'", "--label"]),
        ({"label": "kind"}, ["no column 'kind'", "'species'"]),
        ({"label": "species", "view": ("a=zz*",)}, ["no column fits", "zz*"]),
        ({"label": "species", "view": ("a=mfcc*", "b=*_1")}, ["'mfcc_1'", "both 'a' and 'b'"]),
    ],
)
def test_options_that_fit_nothing(path, options, phrases):
    assert_refused(write(path, undotted()), *phrases, **options)


@pytest.mark.parametrize(
    "options", [{"view": ("a",)}, {"decimal": "x"}, {"encoding": "zip"}, {"delimiter": ";;"}]
)
def test_meaningless_options(options):
    with pytest.raises(SettingsError, match=f"--{next(iter(options))}"):
        ReadOptions(**options)


def test_with_a_model_a_lacking_column_is_named_and_a_misspelt_view_is_refused(path):
    write(path, [row[:3] + row[4:] for row in wide_rows()])
    assert noted(read(path, "predict", SPECS), "view 'audio' lacks 1 column, read as empty: 'mid'")
    write(path, as_text(wide_rows()).replace("photo.", "foto."))
    assert_refused(path, "unknown view 'foto.red'", purpose="predict", views=SPECS)


def test_with_a_model_extra_columns_are_named_and_left_out(path):
    write(path, with_column("audio.extra", [1.5], with_column("remark", ["fine"])))
    dataset = read(path, "evaluate", SPECS)
    assert_clean(dataset)
    assert noted(dataset, "'remark', 'audio.extra'")


def test_a_stray_word_is_named_by_its_line_and_never_makes_categories(path):
    rows = wide_rows()
    rows[9][3] = "broken"
    write(path, "Title\n\n" + as_text(rows, newline="\n\n"))
    assert_refused(path, "birds.csv, row 21, column 'audio.mid'", "--missing broken")
    assert np.isnan(read(path, missing=("Broken",)).views["audio"].values[8, 1])


def test_a_word_far_down_a_long_file_is_found(path):
    rows = wide_rows()
    rows = rows + [list(row) for row in rows[1:] * 150]
    rows[3000][4] = "1,5,0"
    write(path, as_text(rows, "\t"))
    assert_refused(path, "row 3,001, column 'audio.high'", "'1,5,0'")


@pytest.mark.parametrize(
    ("delimiter", "written", "expected"),
    [
        (",", ['"1,234.5"', "7"], [1234.5, 7]),
        (",", ['"1,234"', "7"], [1234, 7]),
        (";", ["1.234,5", "7"], [1234.5, 7]),
        (";", ["1 234,5", "1\u00a0000"], [1234.5, 1000]),
        (",", ["1'234", "12"], [1234, 12]),
        (",", ["0.5", "12%"], [0.5, 0.12]),
        (",", ["$12.50", "-$3"], [12.5, -3]),
    ],
)
def test_grouped_digits_and_signs(path, delimiter, written, expected):
    write(path, as_text(with_column("cost.all", written), delimiter))
    assert read(path).views["cost"].values[:2, 0].tolist() == expected


@pytest.mark.parametrize(
    ("cell", "point", "comma"), [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)]
)
def test_a_number_that_could_be_either_needs_the_option(path, cell, point, comma):
    write(path, f"label;a.x\nu;7\nv;{cell}\n")
    assert_refused(path, "row 3, column 'a.x'", cell, "--decimal")
    assert read(path, decimal=".").views["a"].values[1, 0] == point
    assert read(path, decimal=",").views["a"].values[1, 0] == comma


def test_infinity_and_sentinels(path):
    write(path, with_column("b.x", [0.5, "-inf", -999]))
    assert_refused(path, "row 3, column 'b.x'", "--missing=-inf")
    values = read(path, missing=("-inf", "-999")).views["b"].values[:3, 0]
    np.testing.assert_array_equal(values, [0.5, np.nan, np.nan])


def test_categories_bring_spellings_together_unless_case_means_something(path):
    rows = with_column("b.colour", ["red", "Red ", "red", "none", "NA"])
    view = read(write(path, with_column("b.gene", ["AA", "Aa", "aa"], rows))).views["b"]
    assert view.categories == {0: ("none", "red"), 1: ("AA", "Aa", "aa")}
    np.testing.assert_array_equal(view.values[:5, 0], [1, 1, 1, 0, np.nan])


def test_number_like_categories_keep_their_spelling(path):
    write(path, with_column("b.zone", ["01", "02", "10"]))
    assert read(path, categorical=("b.*",)).views["b"].categories == {0: ("01", "02", "10")}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("audio.row", range(100, 124)),
        ("audio.bird_id", range(100, 340, 10)),
        ("audio.ring", [f"r{n}" for n in range(24)]),
        ("audio.class_code", [4, 9, 2]),
    ],
)
def test_an_id_or_a_copy_of_the_labels_is_no_feature(path, name, values):
    write(path, with_column(name, values))
    assert_refused(path, name.partition(".")[2], "--ignore")
    assert_clean(read(path, ignore=(name,)))


def test_a_views_own_label_column_is_left_out(path):
    assert_clean(read(write(path, with_column("audio.label", LABELS))))


def test_unlabelled_rows_are_refused_or_counted(path):
    rows = wide_rows()
    rows[3][1], rows[5][1] = "", "NA"
    write(path, rows)
    assert_refused(path, "row 4, column 'label'", "2 unlabelled rows", "--drop-unlabelled")
    dataset = read(path, drop_unlabelled=True)
    assert dataset.ids.tolist() == [IDS[row] for row in range(ROWS) if row not in (2, 4)]
    assert noted(dataset, "left out 2 rows with no label")
    assert len(read(path, "predict", SPECS)) == ROWS


def test_duplicate_ids_are_kept_and_named(path):
    dataset = read(write(path, wide_rows() + wide_rows()[1:2]))
    assert len(dataset) == ROWS + 1
    assert noted(dataset, f"row 26, column 'id': the id '{IDS[0]}' is a duplicate")


@pytest.mark.parametrize(
    ("written", "expected"),
    [(["7", "8"], [7, 8]), (["007", "7"], ["007", "7"]), (["9" * 20, "1"], ["9" * 20, "1"])],
)
def test_ids_come_back_as_written(path, written, expected):
    write(path, f"a.x,id,label\n0.5,{written[0]},1\n1.5,{written[1]},2.0\n")
    dataset = read(path)
    assert (dataset.ids.tolist(), dataset.labels.tolist()) == (expected, [1, 2])


def test_a_split_column(path):
    write(path, with_column("split", ["train", "Test", "val"]))
    assert read(path).ids.tolist() == IDS[0::3]
    assert read(path, "predict", SPECS).ids.tolist() == IDS[1::3]
    assert_clean(read(path, split="all"))
    assert_refused(write(path, wide_rows()), "no split of its own", split="test")


@pytest.mark.parametrize(
    ("content", "phrases"),
    [
        ("", ["no rows"]),
        ("id,label,a.x\n", ["no rows"]),
        (b"\x00\x01\x02" * 99, ["binary"]),
        ("label,a.x,a.x\nu,1,2\nv,3,4\n", ["second that is called 'a.x'"]),
        ("id,label,a.x\n#1,u,2\n#2,v,3\n#3,v\n", ["row 4", "expected 3 cells, got 2"]),
        ("label,a.x,a.y\nu,1,2\nv,3\nu,5,6\n", ["row 3", "expected 3 cells, got 2"]),
        ('a.x,label\n1,u\n2,v\n3,u\n4,"v\n5,u\n', ["row 5", "quote"]),
        ("class,target,a.x\nu,1,2\nv,3,4\n", ["'class', 'target'", "--label"]),
        ("a,b,kind\nx,y,z\n1,2,u\n3,4,v\n5,6,u\n", ["rows 1 and 2", "--skip-rows"]),
        ("label,a.x\nété,1\n".encode() + b"\xff,2\n", ["row 3", "--encoding"]),
    ],
)
def test_faulty_files(path, content, phrases):
    assert_refused(write(path, content), "birds.csv", *phrases)


def test_wavelengths_may_be_a_header(path):
    rows = [[400, 402, 404, 406, 408], *(np.hstack([AUDIO, AUDIO[:, :2]]) / 100).tolist()]
    write(path, [list(map(str, row)) for row in rows])
    spec = [VectorView(name="light", width=5)]
    assert_refused(path, "row 1", "--header or --no-header", purpose="predict", views=spec)
    assert len(read(path, "predict", spec, header=True)) == ROWS
    assert len(read(path, "predict", spec, header=False)) == ROWS + 1


PIECES = ["id", "label", "a.x", "1", "0", "2,5", "1.5", "u", "", " ", '"', "NA", "#", "é", "\0"]


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.lists(st.sampled_from(PIECES), min_size=1, max_size=4), max_size=6),
    st.sampled_from(",;\t "),
    st.booleans(),
)
def test_any_text_is_read_or_refused_by_name(tmp_path_factory, rows, delimiter, header):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    write(path, as_text([["id", "label", "a.x"]] * header + rows, delimiter))
    try:
        sound = 0 < len(read(path)) <= len(rows)
    except DataError as error:
        sound = "any.csv" in str(error)
    assert sound


def test_grades_are_categories_and_one_slip_is_named(path):
    dataset = read(write(path, with_column("car.doors", ["2", "3", "4", "5more"])))
    assert dataset.views["car"].categories == {0: ("2", "3", "4", "5more")}
    assert_refused(write(path, with_column("car.doors", ["4+", *"23" * 12])), "row 2", "'4+'")


def test_a_class_called_na_needs_the_option(path):
    write(path, as_text(wide_rows()).replace("wren", "NA"))
    assert_refused(path, "row 4", "--categorical 'label'")
    assert read(path, categorical=("label",)).labels[2] == "NA"


@pytest.mark.parametrize("stem", ["", "é", "a-long-id-of-several-words-", "x" * 70])
def test_a_duplicate_is_found_among_ids_of_any_length(path, stem):
    rows = [["id", "label", "a.x"]] + [[f"{stem}{n}", "uv"[n % 2], "0.5"] for n in range(300)]
    assert not noted(read(write(path, rows)), "duplicate")
    assert noted(read(write(path, [*rows, rows[8]])), f"row 302, column 'id': the id '{stem[:60]}")


def test_a_model_remembers_the_columns_of_its_labels_and_ids(tmp_path):
    rows = wide_rows()
    rows[0] = [{"id": "ring", "label": "species"}.get(name, name) for name in rows[0]]
    rows = with_column("id", range(ROWS), with_column("class", ["old", "young"], rows))
    path, columns = write(tmp_path / "a.csv", rows), ColumnRoles(label="Species", id="ring")
    assert_clean(read_dataset(path, purpose="evaluate", views=SPECS, columns=columns))
    asked = ReadOptions(label="class", id="id")
    found = read_dataset(path, asked, purpose="evaluate", views=SPECS, columns=columns)
    assert (found.labels[0], found.ids[1]) == ("old", 1)

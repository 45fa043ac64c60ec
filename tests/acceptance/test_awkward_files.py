"""Small files in the layouts of the field, kept beside the public data, each with its result."""

import numpy as np
import pandas as pd
import pytest

from tests.models.data.samples import noted, read
from tests.support.schema import categories
from viewfuse.schema.views.vector import VectorView
from viewfuse_cli.main import build_app

TWO_VIEWS = {"audio": 3, "body": 2}


@pytest.fixture
def cases(shared_data):
    folder = shared_data.parent / "cases"
    if not folder.is_dir():
        pytest.skip("the folder cases/ is not beside the public data sets")
    return folder


@pytest.mark.parametrize(
    ("name", "options", "rows", "widths", "note"),
    [
        ("unread-view/data", {}, 60, {"meth": 2, "mirna": 2, "prot": 2, "rna": 3}, "'lipid/'"),
        ("unread-view/new", {}, 60, {"prot": 2, "rna": 3}, None),
        ("long-table/t.csv", {}, 30, {"rna": 3, "prot": 3}, "long table"),
        ("dotted-names/clinic.csv", {}, 60, {"view1": 5}, "--view"),
        ("dotted-names/genes.csv", {}, 60, {"view1": 40}, "--view"),
        ("genes-in-rows/data", {}, 60, {"rna": 12}, "columns as samples"),
        ("genes-in-rows/data", {"transpose": True}, 60, {"rna": 12}, None),
        ("genes-in-rows/one-table.csv", {"transpose": True}, 60, {"view1": 3}, "'Class'"),
        ("header-with-repeat/t.csv", {"label": "9"}, 60, {"view1": 8}, "numbers the columns"),
        ("labels-extra-columns", {}, 60, {"rna": 3}, "'age', 'bmi'"),
        ("r-mangled-ids/dots", {}, 60, {"prot": 2, "rna": 3}, "matched 60 ids"),
        ("r-mangled-ids/x-prefix", {}, 60, {"prot": 2, "rna": 3}, "'X1A' to '1A'"),
        ("two-row-header/merged.xlsx", {}, 60, TWO_VIEWS, "as views"),
        ("two-row-header/merged2.xlsx", {}, 60, {"acc": 3, "gyro": 2}, "as views"),
        ("two-row-header/mi.csv", {}, 60, TWO_VIEWS, "as views"),
        ("two-row-header/mi2.csv", {}, 60, TWO_VIEWS, "as views"),
        ("two-row-header/mi.parquet", {}, 60, TWO_VIEWS, None),
        ("two-row-header/mi.parquet", {"label": "('meta', 'label')"}, 60, TWO_VIEWS, None),
        ("feature-name-files", {}, 40, {"1": 3, "2": 2}, "1_featname.csv, as a list of names"),
        ("split-folders-with-name-lists", {}, 60, {"X": 3}, "--group subject"),
    ],
)
def test_what_is_read(cases, name, options, rows, widths, note):
    dataset = read(cases / name, **options)
    shapes = {view: values.values.shape for view, values in dataset.views.items()}
    assert shapes == {view: (rows, width) for view, width in widths.items()}
    assert all(np.isfinite(view.values).all() for view in dataset.views.values())
    assert len(set(dataset.labels)) == 2
    assert note is None or noted(dataset, note)


def test_a_square_table_is_transposed(cases):
    folder = cases / "genes-in-rows/square"
    values = read(folder, transpose=True).views["rna"].values
    np.testing.assert_array_equal(values, np.loadtxt(folder / "rna.csv", delimiter=",").T)


def test_a_folder_for_each_class(cases):
    dataset = read(cases / "folder-per-class")
    assert dataset.labels.tolist() == [path.parent.name for path in dataset.views["image"].values]
    assert sorted(dataset.labels) == ["cat"] * 4 + ["dog"] * 4


@pytest.mark.parametrize(
    ("train", "new", "rows"),
    [
        ("total-row/train.csv", "total-row/new.csv", 8),
        ("unread-view/train", "unread-view/new", 60),
        ("r-mangled-ids/x-prefix", "r-mangled-ids/x-prefix", 60),
    ],
)
def test_the_rows_to_predict_for(cases, train, new, rows):
    specs = [
        VectorView(
            name=n, width=len(v.features), features=v.features, columns=categories(v.categories)
        )
        for n, v in read(cases / train).views.items()
    ]
    dataset = read(cases / new, "predict", specs)
    assert (len(dataset), list(dataset.views)) == (rows, [spec.name for spec in specs])
    assert all(np.isfinite(view.values).all() for view in dataset.views.values())


@pytest.mark.parametrize(
    ("name", "as_trained", "changed"),
    [("blank-then-filled", "test-blank", "test-filled"), ("bool-as-01", "test-words", "test-01")],
)
def test_both_forms_of_a_column_give_one_answer(cases, tmp_path, name, as_trained, changed):
    def run(*arguments):
        build_app()(list(map(str, arguments)), standalone_mode=False)

    def answers(stem):
        run(
            "predict", tmp_path / "model", cases / name / f"{stem}.csv", "--out", tmp_path / "a.csv"
        )
        return pd.read_csv(tmp_path / "a.csv")

    run("train", cases / name / "train.csv", "--out", tmp_path / "model")
    expected, found = answers(as_trained), answers(changed)
    np.testing.assert_allclose(
        found["probabilities.gull"], expected["probabilities.gull"], atol=1e-6
    )
    assert found["ood"].mean() < 0.2
    assert (found["label"] == pd.read_csv(cases / name / f"{changed}.csv")["label"]).mean() > 0.95

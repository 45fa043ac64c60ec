"""Rows by name: which keys are known, how a cell is typed, and what is left empty."""

import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from tests.support.schema import categories
from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.apply.records import read_records
from viewfuse.errors import InputError
from viewfuse.schema.roles import ColumnRoles
from viewfuse.schema.views.text import TextView
from viewfuse.schema.views.vector import VectorView

BODY = VectorView(
    name="body",
    width=3,
    features=("mass", "colour", "ringed"),
    columns=categories({1: ("NA", "brown", "grey"), 2: ("False", "True")}),
    fill=(400.0, 1.0, 0.0),
    missing=("-999", "Lost"),
)
SONG = VectorView(name="song", width=2, features=("low", "mass"), fill=(0.5, 10.0))
BARE = VectorView(name="bare", width=3, fill=(7.0, 8.0, 9.0))
ROLES = ColumnRoles(label="species", id="ring no", group="site", unused=("remarks",))


def read(*instances, views=(BODY, SONG, BARE), roles=ROLES, **options):
    return read_records(Decoder(views, {}, roles), instances, **options)


def test_the_three_forms_in_one_batch():
    found = read(
        {"body": [410, "grey", True], "song": [0.31, 12.5]},
        {"id": "r2", "body": {"mass": 410, "colour": None}, "song": {"low": 0.31, "mass": 12.5}},
        {"id": 3, "body.mass": 410, "colour": "teal", "Ringed": 1, "song.low": None},
    )
    expected = [[410, 2, 1], [410, np.nan, np.nan], [410, -1, 1]]
    np.testing.assert_array_equal(found.batch.inputs[0], expected)
    assert found.batch.inputs[1].tolist() == [[0.31, 12.5], [0.31, 12.5], [0, 0]]
    assert found.batch.present[:, 1].tolist() == [True, True, False]
    assert found.ids == [None, "r2", 3]
    assert found.filled == [(), ("body.colour", "body.ringed"), ("body.colour",)]
    assert found.batch.originals == {"body": [None, None, ("teal",)]}


@pytest.mark.parametrize(
    ("cell", "number"),
    [
        *[
            (cell, np.nan)
            for cell in (None, np.nan, np.float32("nan"), pd.NA, pd.NaT, np.ma.masked, "", " N/A ")
        ],
        *[(cell, np.nan) for cell in ("-", "#DIV/0!", -999, "-999.0", "lost")],
        *[(cell, 1) for cell in (True, np.True_, "TRUE", np.int8(1), Decimal(1), "1e0")],
        ("55%", 0.55),
        ("$1,234.50", 1234.5),
        ("−1 234,5", -1234.5),
        ("2.831", 2.831),
    ],
)
def test_a_number_as_people_write_it(cell, number):
    found = read({"body.mass": cell, "colour": "NA"}).batch.inputs[0][0, :2]
    np.testing.assert_array_equal(found, [number, 0])


@pytest.mark.parametrize(
    ("beside", "learnt", "number"),
    [("1.5", None, 2831), ("1,5", ".", 2.831), (1.5, ".", 2831), ("15", ",", 2.831)],
)
def test_the_row_and_then_the_training_data_settle_a_comma(beside, learnt, number):
    views = (BODY.model_copy(update={"decimal": learnt}), SONG)
    found = read({"body.mass": "2,831", "low": beside}, {"low": "7,25"}, views=views)
    assert found.batch.inputs[0][0, 0] == number


def test_columns_that_training_left_out_are_unused_and_its_id_is_echoed():
    found = read({"low": 1, "species": [], "site": "x", "Remarks": np.inf, "ring_no": 7.0})
    assert found.ids == [7]
    assert type(found.ids[0]) is int


def test_a_view_or_a_feature_named_id_keeps_that_key():
    assert read({"id": [1, 2, 3]}, views=[BARE.model_copy(update={"name": "id"})]).ids is None
    views = [SONG.model_copy(update={"features": ("id", "song")})]
    found = read({"id": 4, "song": 5}, {"id": "r", "song": [4, 5]}, views=views, roles=None)
    assert (found.batch.inputs[0].tolist(), found.ids) == ([[4, 5]] * 2, [None, "r"])


@pytest.mark.parametrize(
    "instance",
    [
        {"bare.2": 3, "bare.0": 1, "bare.1": 2},
        {"bare.f3": 3, "bare.f1": 1, "bare.f2": 2},
        {"bare": {0: 1, 1: 2, 2: 3}},
        {("bare", 1): 1, ("bare", 2): 2, ("bare", 3): 3},
        {"bare": "[1. 2.\n 3.]"},
    ],
)
def test_features_with_no_names_go_by_their_numbers(instance):
    assert read(instance).batch.inputs[2].tolist() == [[1, 2, 3]]


BAD = [
    ({"body.colur": "grey"}, "unknown_view", "nearest known name is 'body.colour'"),
    ({"mass": 1}, "unknown_view", "such as 'body.mass'"),
    ({"body": {"colur": "grey"}}, "unknown_feature", "nearest known one is 'colour'"),
    ({"low": "secret"}, "wrong_type", "column 'song.low': expected a number"),
    ({"low": [1]}, "wrong_type", "column 'song.low'"),
    ({"colour": {}}, "wrong_type", "column 'body.colour'"),
    ({"low": "2,831"}, "ambiguous", "column 'song.low'"),
    *[({"low": cell}, "non_finite", "'song.low'") for cell in (np.inf, "inf", 1e39, 10**400)],
    ({"low": 1, "song.low": 2}, "duplicate_view", "'song.low' is given twice"),
    ({"low": 1, "song": [1, 2]}, "duplicate_view", "'song' is given twice"),
    ({"bare.1": 1, "bare.2": 1}, "wrong_width", "0 to 2 or 1 to 3"),
    ({"bare": "[1, 2]"}, "wrong_width", "expected 3 features, got 2"),
    ({"body": [1, "teal", True]}, "unknown_category", "feature 'colour'"),
    ({"song": [1, "2"]}, "wrong_type", "feature 'mass'"),
    ({"low": np.timedelta64(5, "m")}, "wrong_type", "expected a number, got timedelta"),
    ({"low": 1, "pitch": 2}, "unknown_view", "'pitch'"),
    ({"low": 1, "id": [1]}, "wrong_type", "id: "),
    ({"low": "NA", "colour": "", "id": 1}, "no_views", "has no view"),
    ([1, 2], "wrong_type", "got list"),
]


@pytest.mark.parametrize(("instance", "code", "phrase"), BAD)
def test_a_bad_row_is_named_and_its_values_are_not(instance, code, phrase):
    with pytest.raises(InputError, match=r"^instance 1\b") as caught:
        read({"low": 1}, instance)
    assert caught.value.code == code
    assert phrase in str(caught.value)
    assert "secret" not in str(caught.value)


def test_with_partial_each_bad_row_costs_only_itself():
    good = [{"id": n, "song": [n, 1], "body": {"mass": n}} for n in range(len(BAD))]
    mixed = [row for bad, own in zip(BAD, good, strict=True) for row in (bad[0], own)]
    found, alone = read(*mixed, partial=True), read(*good)
    assert {row: e.code for row, e in found.errors.items()} == {
        2 * n: code for n, (_, code, _) in enumerate(BAD)
    }
    assert all(str(e).startswith(f"instance {row}") for row, e in found.errors.items())
    assert (found.ids, found.filled) == (alone.ids, alone.filled)
    for ours, theirs in zip(found.batch.inputs, alone.batch.inputs, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_the_server_reads_rows_without_pyarrow():
    program = "import sys, viewfuse_service.app, viewfuse_service.v1.paste; "
    subprocess.run(
        [sys.executable, "-c", program + "assert 'pyarrow' not in sys.modules"], check=True
    )


def test_a_view_that_learnt_the_other_mark_does_not_settle_a_comma():
    views = (BODY.model_copy(update={"decimal": "."}), SONG.model_copy(update={"decimal": ","}))
    body, song = read({"body.mass": "410.5", "low": "1,234"}, views=views).batch.inputs
    assert (body[0, 0], song[0, 0]) == (410.5, 1.234)


def test_id_is_echoed_though_training_left_that_column_out():
    assert read({"id": "r", "low": 1}, roles=ColumnRoles(unused=("id",))).ids == ["r"]
    roles = ColumnRoles(id="ring", unused=("id",))
    assert read({"id": 1, "low": 1}, {"ring": 2, "id": 3, "low": 1}, roles=roles).ids == [1, 2]


def test_a_view_may_bring_the_other_columns_of_its_table():
    remark = TextView(name="song.remark", width=4, features=("remark",))
    notes = TextView(name="notes", width=4, features=("comment",))
    own = {"ring no": 7, "remarks": "x", "low": 1, "remark": "loud"}
    for song in ({"song": own}, {f"song.{name}": cell for name, cell in own.items()}):
        batch = read({**song, "notes.comment": "shy"}, views=(SONG, remark, notes)).batch
        assert batch.inputs[0][0, 0] == 1
        assert batch.originals == {"song.remark": ["loud"], "notes": ["shy"]}


def test_a_name_that_can_be_no_slip_is_left_out_with_a_warning():
    found = read({"low": 1, "song.mass": 2, "weather": "wet"})
    assert found.batch.inputs[1].tolist() == [[1, 2]]
    assert found.warnings == ["left out 'weather', which the model does not know"]


def test_names_that_r_has_changed_are_matched_with_a_warning():
    genes = VectorView(name="genes", width=3, features=("HLA-A", "body mass", "5HT"))
    found = read({"X5HT": 3, "HLA.A": 1, "body.mass": 2}, views=[genes])
    assert found.batch.inputs[0].tolist() == [[1, 2, 3]]
    assert "'X5HT' to the model's '5HT', and 2 more" in found.warnings[0]

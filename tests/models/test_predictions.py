"""An answer's fields, in every form that they take."""

import csv
import io

import numpy as np

from viewfuse import Predictions
from viewfuse.artifact.migrations.graph import run_earlier
from viewfuse.batch import Batch
from viewfuse.client.codec import decode_answers
from viewfuse.predictions import FIELDS
from viewfuse.scoring.writers import write_csv

PRESENT = np.array([[1, 1, 1], [1, 1, 1], [1, 0, 1], [1, 1, 1]], bool)


def answers(**more):
    """Four rows: ordinary but for one view's label, OOD, in conflict, and with a set of two."""
    per_class, per_row = np.full((4, 2), 0.5, "f4"), np.zeros(4, "f4")
    outputs = {
        "label": np.array([0, 0, 1, 0]),
        "probabilities": per_class,
        "variance": per_class,
        "uncertainty": per_row,
        "view_weights": PRESENT.astype("f4"),
        "ood": np.array([False, True, False, False]),
        "ood_score": per_row,
        "conflict": np.array([False, False, True, False]),
        "conflict_score": per_row,
        "prediction_set": np.array([[1, 0], [1, 0], [0, 1], [1, 1]], bool),
        "view_label": np.array([[0, 1, 0], [0, 0, 0], [0, 1, 1], [0, 0, 0]]),
        "view_ood": np.zeros((4, 3), bool),
        "view_ood_score": np.zeros((4, 3), "f4"),
    }
    outputs = run_earlier(lambda _: outputs | more, (), Batch((), PRESENT))
    return Predictions.from_outputs(outputs, PRESENT, ("tit", "wren"), ("a", "b", "c"))


def test_a_graph_without_the_newer_outputs_has_them_worked_out():
    found = answers()
    assert found.refer.tolist() == [False, True, False, True]
    assert np.argwhere(found.view_conflict).tolist() == [[2, 0]]
    record = found.to_records()[2]
    assert record["refer"] is False
    assert {name: view["conflict"] for name, view in record["views"].items()} == {
        "a": True,
        "c": False,
    }


def test_a_graphs_own_outputs_win():
    found = answers(refer=np.ones(4, bool), view_conflict=np.zeros((4, 3), bool))
    assert found.refer.all()
    assert not found.view_conflict.any()


def test_records_decode_to_the_same_arrays():
    given = answers(variance_parts=np.arange(12, dtype="f4").reshape(4, 3))
    records = given.to_records()
    found = decode_answers([{"classes": given.classes, "predictions": records}])
    for field in FIELDS:
        np.testing.assert_array_equal(
            getattr(found, field.name), getattr(given, field.name), strict=True
        )


def test_a_table_has_the_flags_of_rows_and_views():
    file = io.BytesIO()
    write_csv([(answers(), None)], file)
    rows = list(csv.DictReader(io.StringIO(file.getvalue().decode())))
    assert [row["refer"] for row in rows] == ["false", "true", "false", "true"]
    assert [rows[2][f"views.{view}.conflict"] for view in "abc"] == ["true", "", "false"]

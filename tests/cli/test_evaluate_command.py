import json
import os

import numpy as np
import pytest

from tests.support.command import assert_refused, viewfuse
from tests.support.synthetic import arrays, blobs
from viewfuse import Predictor


@pytest.fixture
def data(tmp_path):
    rows = blobs(90, seed=1)
    np.savez(tmp_path / "test.npz", **arrays(rows), label=rows.labels)
    np.savez(tmp_path / "strange.npz", **arrays(blobs(40, seed=2, spread=6)))
    return tmp_path / "test.npz"


def test_json_with_ood_rows_and_a_report(mgp_artifact, data):
    report, strange = data.with_name("report.html"), data.with_name("strange.npz")
    result = viewfuse(
        "evaluate", mgp_artifact, data, "--json", "--ood", strange, "--report", report
    )
    assert result.returncode == 0, result.stderr
    found, rows = json.loads(result.stdout), blobs(90, seed=1)
    answers = Predictor.load(mgp_artifact, device="cpu").predict(arrays(rows))
    assert found["accuracy"] == (answers.label == rows.labels).mean()
    assert found["ood"]["auroc"] > 0.95
    assert found["protocols"]["conflict"]["auroc"] > 0.7
    assert f"{found['accuracy']:.2%}" in report.read_text(encoding="utf-8")


def test_tables_need_no_torch_and_no_unicode_terminal(mgp_artifact, data):
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "PYTHONPROFILEIMPORTTIME": "1"}
    result = viewfuse("evaluate", mgp_artifact, data, env=environment)
    assert result.returncode == 0, result.stderr
    for phrase in (
        "on 90 rows",
        "Brier",
        "floor",
        "caption",
        "Left out",
        "Conflicting views",
        "Frozen",
    ):
        assert phrase in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"torch", "sklearn", "matplotlib"}


def test_data_without_labels_is_refused(mgp_artifact, data):
    assert_refused(viewfuse("evaluate", mgp_artifact, data.with_name("strange.npz")), "label")


def test_the_ood_data_needs_neither_the_split_nor_the_label_of_the_data(mgp_artifact, data):
    parts = {"train": blobs(30, seed=3), "test": blobs(20, seed=4)}
    named = {
        f"{name}_{part}": values
        for part, rows in parts.items()
        for name, values in (arrays(rows) | {"species": rows.labels}).items()
    }
    np.savez(data, **named)
    options = ("--split", "train", "--label", "species", "--sample", 0, "--json")
    strange = data.with_name("strange.npz")
    result = viewfuse("evaluate", mgp_artifact, data, "--ood", strange, *options)
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    assert (found["rows"], found["ood"]["rows"]) == (30, 40)

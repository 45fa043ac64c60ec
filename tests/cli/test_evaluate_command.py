import json
import os
import sys
from dataclasses import replace
from subprocess import CompletedProcess

import numpy as np
import pandas
import pytest

from tests.support import command
from tests.support.command import assert_refused
from tests.support.synthetic import arrays, blobs
from viewfuse import Predictor
from viewfuse_cli.main import main


@pytest.fixture
def viewfuse(monkeypatch, capsys):
    """The command in this process, which has already paid for its imports."""
    monkeypatch.setattr("viewfuse_cli.main._size_thread_pools", lambda: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["viewfuse", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return CompletedProcess(sys.argv, ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def data(tmp_path):
    rows = blobs(90, seed=1)
    np.savez(tmp_path / "test.npz", **arrays(rows), label=rows.labels)
    np.savez(tmp_path / "strange.npz", **arrays(blobs(40, seed=2, spread=6)))
    return tmp_path / "test.npz"


def test_json_with_ood_rows_and_a_report(viewfuse, mgp_artifact, data):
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
    result = command.viewfuse("evaluate", mgp_artifact, data, env=environment)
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


def test_data_without_labels_is_refused(viewfuse, mgp_artifact, data):
    assert_refused(viewfuse("evaluate", mgp_artifact, data.with_name("strange.npz")), "label")


def test_the_ood_data_needs_neither_the_split_nor_the_label_of_the_data(
    viewfuse, mgp_artifact, data
):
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


def write_table(path, rows, **columns):
    features = {f"{n}.f{i}": c for n, view in arrays(rows).items() for i, c in enumerate(view.T)}
    pandas.DataFrame(features | {"label": rows.labels} | columns).to_csv(path, index=False)
    return path


def test_strict_fails_on_a_broken_promise_and_the_worst_site_comes_first(
    viewfuse, mgp_artifact, tmp_path
):
    rows, sites = blobs(300, seed=1), np.array(["east", "west", "north"])[np.arange(300) % 3]
    mislabelled = replace(rows, labels=np.where(sites == "west", "gull", rows.labels))
    for own, status in ((rows, 0), (mislabelled, 1)):
        data = write_table(tmp_path / "rows.csv", own, site=sites)
        options = ("--strict", "--by", "site", "--sample", 0, "--json")
        result = viewfuse("evaluate", mgp_artifact, data, *options)
        assert result.returncode == status, result.stderr
    found = json.loads(result.stdout)
    coverage = next(promise for promise in found["promises"] if promise["name"] == "coverage")
    assert (coverage["verdict"], coverage["promised"]) == ("broken", 0.95)
    assert coverage["interval"][0] < coverage["measured"] < coverage["interval"][1] < 0.9
    worst = found["by"]["slices"][0]
    assert (worst["name"], worst["rows"]) == ("west", 100)
    assert_refused(viewfuse("evaluate", mgp_artifact, data, "--by", "town"), "--by", "'town'")


def test_compare_prints_a_verdict_and_passes_strict_for_the_same_model(
    viewfuse, mgp_artifact, data
):
    version = Predictor.load(mgp_artifact, device="cpu").version
    result = viewfuse("compare", f"{mgp_artifact}@{version}", mgp_artifact, data, "--strict")
    assert result.returncode == 0, result.stderr
    assert "Neither model is clearly better" in result.stdout


def test_validate_answers_each_row_by_a_model_that_never_saw_its_group(viewfuse, tmp_path):
    rows, ids = blobs(150), [f"r{row}" for row in range(150)]
    subjects = np.arange(150) % 6
    labels = np.where((subjects == 0) & (rows.labels == "wren"), "kiwi", rows.labels)
    data = write_table(
        tmp_path / "rows.csv", replace(rows, labels=labels), id=ids, subject=subjects
    )
    out, report = tmp_path / "answers.csv", tmp_path / "report.html"
    options = ("--folds", 2, "--group", "subject", "--by", "sound.f0", "--sample", 10, "--json")
    result = viewfuse("validate", data, *options, "--out", out, "--report", report)
    assert result.returncode == 0, result.stderr
    found, answers = json.loads(result.stdout), pandas.read_csv(out)
    assert answers["id"].tolist() == ids
    assert not answers["probabilities.kiwi"][subjects == 0].any()
    assert 0.6 < found["accuracy"] == (answers["label"] == labels).mean()
    assert (found["rows"], found["groups"], len(found["by"]["slices"])) == (150, 6, 4)
    baseline = found["validation"]["baseline"]["accuracy"]
    assert (baseline["new"], baseline["old"] > 0.6) == (found["accuracy"], True)
    assert "'kiwi' fall in one fold" in result.stderr
    assert "Beside a baseline" in report.read_text(encoding="utf-8")

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.schema import categories
from tests.support.synthetic import blobs
from viewfuse import Predictor
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.errors import DataError
from viewfuse_evaluation.validation.baseline import logistic_probabilities
from viewfuse_evaluation.validation.folds import group_keys, held_out_rows
from viewfuse_evaluation.validation.run import validate
from viewfuse_training.settings import Settings


def folds_of(rows, folds=4):
    truth = np.unique(rows.labels, return_inverse=True)[1]
    held = held_out_rows(truth, group_keys(rows, truth, Settings()), folds, seed=0)
    assert sorted(np.concatenate(held)) == list(range(len(rows)))
    return held


def test_folds_are_stratified():
    rows = blobs(120)
    for test in folds_of(rows):
        assert np.unique(rows.labels[test], return_counts=True)[1].tolist() == [10] * 3


def test_a_named_group_and_the_copies_of_a_row_stay_in_one_fold():
    owners = np.arange(120) % 40
    texts = Dataset({"note": ViewData(owners.astype(str).astype(object), "text")}, owners % 2)
    for rows in (replace(blobs(120), groups=owners.astype(str)), blobs(40).take(owners), texts):
        assert sum(len(set(owners[test])) for test in folds_of(rows)) == 40


def test_more_folds_than_groups_are_refused():
    with pytest.raises(DataError, match="cannot make 4 folds: the data has 3 groups"):
        folds_of(replace(blobs(120), groups=np.arange(120) % 3))


def test_rows_that_were_kept_for_their_flag_are_learnt_and_not_measured(mgp_artifact, monkeypatch):
    predictor, learnt = Predictor.load(mgp_artifact, device="cpu", threads=1), []

    def train(rows, *_, **__):
        learnt.append((~rows.sampled).sum())
        return SimpleNamespace(predictor=lambda: predictor)

    monkeypatch.setattr("viewfuse_training.pipeline.train", train)
    rows = Dataset.join([blobs(40, seed=2, spread=6), blobs(60, seed=1)])
    found, answers, _ = validate(replace(rows, sampled=np.arange(100) >= 40), Settings(), 2)
    assert (sum(learnt), len(answers), found.clean.rows) == (40, 100, 60)
    assert found.clean.ood_rate == answers.ood[40:].mean() < answers.ood.mean()
    assert found.protocols.clean.ood_rate < 0.2
    assert found.validation.baseline["accuracy"].new == found.clean.accuracy
    assert found.validation.baseline["balanced_accuracy"].new == pytest.approx(found.clean.accuracy)
    assert min(found.validation.fold_accuracy) > 0.9
    assert "40 rows were kept for their flag" in found.notes[-1]


def test_the_lowest_recall_that_any_fold_can_back_is_judged(mgp_artifact, monkeypatch):
    backed = iter((0.9, 0.7))

    def train(*_, **__):
        predictor = Predictor.load(mgp_artifact, device="cpu", threads=1)
        predictor.manifest.calibration.min_recall["gull"] = next(backed)
        return SimpleNamespace(predictor=lambda: predictor)

    monkeypatch.setattr("viewfuse_training.pipeline.train", train)
    found, *_ = validate(blobs(60, seed=1), Settings(min_recall={"gull": 0.9}), 2, sample_rows=0)
    assert [p.promised for p in found.promises if p.kind == "min_recall"] == [0.7]
    said = f"likeliest class has an accuracy of {found.clean.accuracy:.2%}"
    assert any(said in note for note in found.notes)


@pytest.mark.parametrize("kind", ["number", "category", "text"])
def test_the_baseline_learns_from_each_kind_of_column_and_never_from_its_own_fold(kind):
    codes = np.arange(120) % 3
    view = {
        "number": ViewData(np.where(np.arange(120) == 5, np.nan, 1e-6 * (codes == 1))[:, None]),
        "category": ViewData(
            codes[:, None].astype(float), columns=categories({0: ("a", "b", "c")})
        ),
        "text": ViewData(np.array(["aa", "bb", None], dtype=object)[codes], "text"),
    }[kind]
    held, truth = np.split(np.arange(120), 4), (codes == 1).astype(int)
    truth[held[0]] = 1 - truth[held[0]]
    found = logistic_probabilities(Dataset({"only": view}, truth), truth, held)
    assert (found.argmax(axis=1) == truth)[held[0]].mean() == 0
    assert (found.argmax(axis=1) == truth)[held[1]].mean() > 0.6

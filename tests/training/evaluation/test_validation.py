from dataclasses import replace

import numpy as np
import pytest

from tests.support.synthetic import blobs
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.errors import DataError
from viewfuse_training.evaluation.validation.baseline import logistic_probabilities
from viewfuse_training.evaluation.validation.folds import group_keys, held_out_rows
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


@pytest.mark.parametrize("kind", ["number", "category", "text"])
def test_the_baseline_learns_from_each_kind_of_column_and_never_from_its_own_fold(kind):
    codes = np.arange(120) % 3
    view = {
        "number": ViewData(np.where(np.arange(120) == 5, np.nan, 1e-6 * (codes == 1))[:, None]),
        "category": ViewData(codes[:, None].astype(float), categories={0: ("a", "b", "c")}),
        "text": ViewData(np.array(["aa", "bb", None], dtype=object)[codes], "text"),
    }[kind]
    held, truth = np.split(np.arange(120), 4), (codes == 1).astype(int)
    truth[held[0]] = 1 - truth[held[0]]
    found = logistic_probabilities(Dataset({"only": view}, truth), truth, held)
    assert (found.argmax(axis=1) == truth)[held[0]].mean() == 0
    assert (found.argmax(axis=1) == truth)[held[1]].mean() > 0.6

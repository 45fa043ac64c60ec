"""With times, later rows are judged by earlier ones."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.synthetic import dataset_of
from viewfuse.errors import DataError
from viewfuse_cli.summary import saved_line
from viewfuse_evaluation.validation.run import validate
from viewfuse_training.later import periods
from viewfuse_training.pipeline import train
from viewfuse_training.settings import Settings


def turning():
    """The rule is reversed in the last fifth of the time, and the rows are in no order."""
    random = np.random.default_rng(0)
    times, signs = random.permutation(300) // 3 / 100, random.choice([-1, 1], 300)
    values = np.c_[signs + random.normal(0, 0.1, 300), times]
    return replace(dataset_of({"a": values}, (signs > 0) ^ (times >= 0.8)), times=times)


@pytest.mark.parametrize("sizes", [[5] * 8, [30, 1, 1, 1], [1, 1, 1, 30], [1, 30, 1, 1, 1]])
def test_periods_are_in_order_and_split_no_time(sizes):
    times = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    parts = periods(times, 4)
    assert sorted(np.concatenate(parts)) == list(range(len(times)))
    assert all(times[parts[i]].max() < times[parts[i + 1]].min() for i in range(3))
    with pytest.raises(DataError, match="different times"):
        periods(times, len(sizes) + 1)


def test_the_printed_accuracy_is_of_later_rows_and_the_model_learns_them_all(tmp_path):
    rows = turning()
    trained = train(rows)
    assert trained.manifest.figures["held_out_accuracy"] < 0.1
    assert "on the latest 60 rows" in saved_line(trained.save(tmp_path / "model"))
    found = trained.predictor().predict({"a": rows.views["a"].values})
    assert (found.label == rows.labels).mean() > 0.95


def test_rows_of_one_time_get_the_usual_figures_and_a_warning():
    with pytest.warns(UserWarning, match="cannot be judged"):
        figures = train(replace(turning(), times=np.zeros(300))).manifest.figures
    assert "later_rows" not in figures


def test_validation_goes_forward():
    rows = turning()
    found, answers, judged = validate(rows, Settings(), 4, sample_rows=0)
    assert judged.tolist() == np.flatnonzero(rows.times >= 0.2).tolist()
    assert np.round(found.validation.fold_accuracy).tolist() == [1, 1, 1, 0]
    assert ((answers.label == rows.labels[judged]) == (rows.times[judged] < 0.8)).mean() > 0.95
    assert found.validation.baseline["accuracy"].old == pytest.approx(0.75, abs=0.02)

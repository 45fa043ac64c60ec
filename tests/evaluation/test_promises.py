"""Verdicts on simulated test sets, whose true rates are known."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.scored import scored_rows
from viewfuse.artifact.manifest import Calibration
from viewfuse_evaluation.intervals import Jackknife
from viewfuse_evaluation.promises import advise, judge, suspect_view
from viewfuse_training.calibration.sets import rows_needed


def verdicts(rows, calibration_rows=600, counts=(), **promised):
    rates = {"ood_rate": 0.05, "conflict_rate": 0.05, "coverage": 0.95}
    calibration = Calibration(rows=calibration_rows, **rates | {"coverage_by": "class"} | promised)
    classes = range(rows.probabilities.shape[1])
    counts = dict.fromkeys(classes, calibration_rows / len(classes)) | dict(counts)
    found = judge(rows, counts, calibration, Jackknife.of(len(rows), rows.groups))
    return {promise.name: promise for promise in found}


def any_broken(promises):
    return any(promise.verdict == "broken" for promise in promises.values())


@pytest.mark.parametrize(("count", "classes"), [(300, 2), (300, 20), (5000, 3)])
def test_healthy_test_sets_seldom_break_a_promise(count, classes):
    """Each model's flags are as far off as a threshold that was set on 600 rows makes them."""
    random = np.random.default_rng(0)
    sets = (
        scored_rows(count, random, classes=classes, flags=random.beta(30, 571)) for _ in range(100)
    )
    assert sum(any_broken(verdicts(rows)) for rows in sets) <= 10


@pytest.mark.parametrize("calibration_rows", [240, 8192])
def test_a_coverage_of_85_percent_shows_on_300_rows(calibration_rows):
    random = np.random.default_rng(0)
    sets = (scored_rows(300, random, coverage=0.85) for _ in range(100))
    assert (
        sum(verdicts(rows, calibration_rows)["coverage"].verdict == "broken" for rows in sets) >= 95
    )


def test_a_promise_is_unclear_on_few_rows_and_kept_on_many():
    random = np.random.default_rng(0)
    for count, verdict in ((20, "unclear"), (5000, "kept")):
        found = verdicts(scored_rows(count, random, coverage=0.97, flags=0.04))
        assert {promise.verdict for promise in found.values()} == {verdict}


def test_a_class_that_is_not_covered_breaks_its_own_promise_only_if_one_was_made():
    rows = scored_rows(4000, np.random.default_rng(0), classes=20)
    rows = replace(rows, covered=(rows.truth != 7) | (np.arange(4000) % 2 == 0))
    broken = [p for p in verdicts(rows).values() if p.verdict == "broken"]
    assert [promise.name for promise in broken] == ["coverage.7"]
    assert "Label more rows of the class '7'" in advise(broken[0], None, False).advice
    assert not any_broken(verdicts(rows, coverage_by="all"))


@pytest.mark.parametrize("coverage", [0.9, 0.95, 0.97])
def test_a_class_that_training_could_promise_nothing_shows_its_figure_and_breaks_nothing(coverage):
    rows = scored_rows(900, np.random.default_rng(0))
    rows, needed = replace(rows, covered=rows.truth != 2), rows_needed(1 - coverage)
    enough, few = (
        verdicts(rows, counts={2: count}, coverage=coverage)["coverage.2"]
        for count in (needed, needed - 1)
    )
    assert (enough.verdict, enough.made) == ("broken", True)
    assert (few.verdict, few.made, few.measured) == ("unclear", False, 0)
    assert "too few calibration rows" in advise(few, "sound", False).advice


def test_the_promises_of_a_decision_are_held_to_the_letter():
    rows = scored_rows(20_000, np.random.default_rng(0))
    error, recall = (~rows.right)[~rows.refer].mean(), rows.right[rows.truth == 1].mean()
    for slack, verdict in ((0.001, "kept"), (-0.001, "unclear"), (-0.03, "broken")):
        found = verdicts(rows, max_error=error + slack, min_recall={"1": recall - slack})
        assert found["max_error"].verdict == found["min_recall.1"].verdict == verdict
    assert (found["max_error"].measured, found["min_recall.1"].measured) == pytest.approx(
        (error, recall)
    )
    everything_referred = verdicts(replace(rows, refer=np.ones(len(rows), bool)), max_error=0.1)
    assert everything_referred["max_error"].verdict == "unclear"


def test_one_odd_group_among_ten_is_no_proof():
    groups = np.arange(1000) // 100
    rows = scored_rows(1000, np.random.default_rng(0))
    rows = replace(rows, ood=rows.ood | (groups == 0))
    alone, grouped = (verdicts(replace(rows, groups=g))["ood_rate"] for g in (None, groups))
    assert (alone.verdict, grouped.verdict) == ("broken", "unclear")
    assert "--group" in advise(alone, None, trained_with_groups=False).advice
    assert "--group" not in advise(alone, None, trained_with_groups=True).advice


def test_a_view_is_suspect_only_if_it_stands_out():
    assert suspect_view({"a": 0.06, "b": 0.6}, 0.05) == "b"
    assert suspect_view({"a": 0.5, "b": 0.6}, 0.05) is None
    assert suspect_view({"a": 0.0, "b": 0.08}, 0.05) is None

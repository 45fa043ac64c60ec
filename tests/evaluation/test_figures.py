"""The figures against scikit-learn, and their intervals against SciPy and simulations."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from tests.support.schema import categories
from tests.support.scored import scored_rows
from viewfuse.data import ReadOptions
from viewfuse.errors import DataError
from viewfuse.schema.views.vector import VectorView
from viewfuse_evaluation.figures import (
    class_findings,
    detection_figures,
    overall_figures,
    slice_findings,
)
from viewfuse_evaluation.intervals import Jackknife
from viewfuse_evaluation.slices import make_slices, read_slices

ROWS = scored_rows(400, np.random.default_rng(0))
CLASSES = ("a", "b", "c")


def values(figures):
    return {name: estimate and estimate.value for name, estimate in figures.items()}


def test_the_overall_figures_are_scikit_learns():
    found = values(overall_figures(ROWS, Jackknife.of(len(ROWS))))
    expected = {
        "accuracy": metrics.accuracy_score(ROWS.truth, ROWS.label),
        "balanced_accuracy": metrics.balanced_accuracy_score(ROWS.truth, ROWS.label),
        "f1": metrics.f1_score(ROWS.truth, ROWS.label, average="macro"),
        "nll": metrics.log_loss(ROWS.truth, ROWS.probabilities),
        "error_auroc": metrics.roc_auc_score(~ROWS.right, ROWS.uncertainty),
        "answered_error": 1
        - metrics.accuracy_score(ROWS.truth, ROWS.label, sample_weight=~ROWS.refer),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("position", range(3))
def test_each_classs_figures_and_curves_are_scikit_learns_also_with_ties(position):
    own, score = ROWS.truth == position, ROWS.probabilities[:, position]
    found = class_findings(ROWS, CLASSES, Jackknife.of(len(ROWS)))[position]
    expected = {
        "recall": metrics.recall_score(own, ROWS.label == position),
        "precision": metrics.precision_score(own, ROWS.label == position),
        "f1": metrics.f1_score(own, ROWS.label == position),
        "auroc": metrics.roc_auc_score(own, score),
        "average_precision": metrics.average_precision_score(own, score),
    }
    assert {name: values(found.figures)[name] for name in expected} == pytest.approx(expected)
    false, true, _ = metrics.roc_curve(own, score, drop_intermediate=False)
    precision, recall, _ = metrics.precision_recall_curve(own, score)
    curves = found.curves
    assert set(zip(curves.false_positive_rate, curves.recall, strict=True)) <= set(
        zip(false.round(5), true.round(5), strict=True)
    )
    assert set(zip(curves.precision, curves.recall, strict=True)) <= set(
        zip(precision.round(5), recall.round(5), strict=True)
    )


@pytest.mark.parametrize("hits", [0, 7, 40])
def test_a_share_of_independent_rows_has_the_exact_binomial_interval(hits):
    found = Jackknife.of(40).share(np.arange(40) < hits)
    assert found.interval == pytest.approx(tuple(stats.binomtest(hits, 40).proportion_ci()))


def test_a_mean_and_a_paired_change_have_students_intervals():
    old, new = np.random.default_rng(0).normal(size=(2, 50)).cumsum(axis=0)
    jackknife = Jackknife.of(50)
    expected = stats.ttest_1samp(old, 0).confidence_interval()
    assert jackknife.mean(old).interval == pytest.approx(tuple(expected))
    expected = stats.ttest_rel(new, old).confidence_interval()
    assert jackknife.change(old, new).interval == pytest.approx(tuple(expected))


def test_intervals_hold_the_truth_when_groups_differ_and_only_if_the_groups_are_named():
    random, groups, held = np.random.default_rng(0), np.arange(600) // 50, []
    for _ in range(300):
        hits = random.random(600) < random.beta(6, 2, 12)[groups]
        intervals = (Jackknife.of(600, named).share(hits).interval for named in (groups, None))
        held.append([low <= 0.75 <= high for low, high in intervals])
    with_groups, without = np.mean(held, axis=0)
    assert 0.91 < with_groups < 0.99
    assert without < 0.75


def test_the_views_of_a_row_count_as_one_row_if_they_go_together():
    hits, jackknife = np.arange(100) < 30, Jackknife.of(100)
    cells = jackknife.share(np.tile(hits[:, None], 4), np.ones((100, 4), dtype=bool))
    assert cells.interval == pytest.approx(jackknife.share(hits).interval, abs=0.002)


def test_the_interval_of_fpr95_allows_for_the_error_of_its_threshold():
    random, truth = np.random.default_rng(0), stats.norm.cdf(stats.norm.ppf(0.95) - 2)

    def rows(count, mean):
        scores = random.normal(mean, size=count)
        return {"ood": scores > 2, "ood_score": scores, "uncertainty": scores}

    trials = (detection_figures(rows(200, 0), rows(400, 2), Jackknife.of(600)) for _ in range(100))
    low, high = np.array([trial["fpr95"].interval for trial in trials]).T
    assert ((low <= truth) & (truth <= high)).sum() >= stats.binom.ppf(0.001, 100, 0.95)
    assert (high - low).mean() < 0.35


def test_every_interval_holds_the_figure_of_endless_rows():
    random = np.random.default_rng(0)

    def figures(count):
        rows, jackknife = scored_rows(count, random), Jackknife.of(count)
        first = class_findings(rows, CLASSES, jackknife)[0].figures
        return overall_figures(rows, jackknife) | {f"first {n}": e for n, e in first.items()}

    truth, trials = values(figures(100_000)), [figures(200) for _ in range(100)]
    for name, true in truth.items():
        low, high = np.array([trial[name].interval for trial in trials]).T
        spread = np.std([trial[name].value for trial in trials])
        assert ((low <= true) & (true <= high)).sum() >= stats.binom.ppf(0.001, 100, 0.95), name
        assert (high - low).mean() < 2.5 * 4 * spread, name


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("groups", [None, np.zeros(3)])
@pytest.mark.parametrize("count", [1, 3])
def test_a_few_rows_of_one_class_give_finite_figures_or_none(count, groups):
    rows = ROWS.take(np.flatnonzero(ROWS.truth == 0)[:count])
    jackknife = Jackknife.of(count, None if groups is None else groups[:count])
    by_class = class_findings(rows, CLASSES, jackknife)
    assert by_class[1].figures["recall"] is by_class[0].figures["auroc"] is None
    for estimate in filter(None, overall_figures(rows, jackknife).values()):
        assert np.isfinite(estimate.interval).all()


def test_the_least_accurate_slice_comes_first():
    slices = np.where(ROWS.right | (np.arange(400) % 2 == 0), np.arange(400) % 4 // 3, 2)
    rows = scored_rows(400, np.random.default_rng(0), slices=slices)
    found = slice_findings(rows, ["x", "y", "bad", "absent"], CLASSES, Jackknife.of(400))
    assert [part.name for part in found] == ["bad", "x", "y"]
    assert found[1].figures["accuracy"].value == rows.right[slices == 0].mean()


@pytest.mark.parametrize("dotted", [True, False])
def test_a_models_own_feature_can_slice_its_rows(tmp_path, dotted):
    header = "person.sex,person.age" if dotted else "sex,age"
    (path := tmp_path / "rows.csv").write_text(f"{header},label\nm,7,a\nf,0.1,b\nm,,a\n")
    views = (
        VectorView(
            name="person", width=2, features=("sex", "age"), columns=categories({0: ("f", "m")})
        ),
    )
    for column, cells in (("person.sex", ["m", "f", "m"]), ("Age", ["7", "0.1", "(empty)"])):
        found = read_slices(path, column, ReadOptions(), views=views)
        assert [found.names[position] for position in found.positions] == cells
    with pytest.raises(DataError, match=r"has no column 'town' for --by"):
        read_slices(path, "town", ReadOptions(), views=views)


def test_many_numbers_are_cut_into_quarters_and_rare_words_are_put_together():
    ages = make_slices("age", [*map(str, range(40)), ""], np.arange(41))
    assert set(ages.names) == {"0 to 9", "10 to 19", "20 to 29", "30 to 39", "(empty)"}
    assert ages.names[ages.positions[15]] == "10 to 19"
    towns = make_slices("town", [f"t{n}" for n in range(40)], np.array([*range(40), 39]))
    assert [towns.names[p] for p in towns.positions[[0, 38, 39]]] == ["t0", "(others)", "t39"]

"""Sets and decisions keep their promises, over many draws of rows whose true chances are known."""

import numpy as np
import pytest
import torch
from scipy.stats import binomtest

from viewfuse.errors import SettingsError
from viewfuse.progress import Progress
from viewfuse_training.calibration.policy import (
    DecisionTargets,
    decide,
    design_effect,
    referral,
    upper_bound,
)
from viewfuse_training.calibration.promises import report_decisions
from viewfuse_training.calibration.sets import distinct_counts, set_floors
from viewfuse_training.settings import Settings


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def draw(rows, priors=(0.0, -3.0, 0.0), spread=3.0):
    """Calibrated probabilities, and labels drawn from them."""
    chances = (spread * torch.randn(rows, len(priors)) + torch.tensor(priors)).softmax(1)
    return chances, torch.multinomial(chances, 1)[:, 0]


def decided(chances, labels, **settings):
    wishes = DecisionTargets.of(Settings(**settings), ("a", "b", "c"), labels.bincount())
    rows = torch.arange(len(labels))
    return decide(chances, labels, rows, rows < 0, wishes)


def test_sets_cover_a_rare_class_only_when_asked_to():
    test, truth = draw(50_000, (0.0, -4.0), 1.5)
    ratios = (test / test.amax(1, keepdim=True)).gather(1, truth[:, None])[:, 0]

    def coverage(by):
        floors = set_floors(*draw(1500, (0.0, -4.0), 1.5), torch.arange(1500), 0.95, by)
        return [(ratios >= floors[truth])[truth == c].float().mean() for c in (0, 1)]

    assert np.mean([coverage("class") for _ in range(30)], axis=0).min() > 0.94
    assert np.mean([coverage("all") for _ in range(5)], axis=0)[1] < 0.6


def test_a_class_of_few_rows_or_groups_leans_on_the_pooled_threshold():
    chances, labels = draw(1000, (0.0, 0.0, -9.0), 1.5)
    labels[:4], rows = 2, torch.arange(1000)
    pooled = set_floors(chances, labels, rows, 0.95, "all")
    assert set_floors(chances, labels, rows, 0.95, "class")[2] == pooled[2]
    few = set_floors(chances, labels, rows % 6, 0.95, "class")
    assert (few <= set_floors(chances, labels, rows % 6, 0.95, "all")).all()


def test_copies_neither_sharpen_a_threshold_nor_earn_a_class_its_promise():
    (chances, labels), copies = draw(75, (0.0, 0.0), 2.0), torch.arange(750) // 10
    floors = set_floors(chances[copies], labels[copies], copies, 0.95, "class")
    assert torch.equal(floors, set_floors(chances, labels, torch.arange(75), 0.95, "class"))
    assert distinct_counts(labels[copies], copies, 3) == [*labels.bincount().tolist(), 0]


@pytest.mark.parametrize(("misses", "rows"), [(0, 22), (3, 100), (40, 1000), (5, 5)])
def test_the_bound_is_clopper_and_pearsons(misses, rows):
    exact = binomtest(misses, rows, alternative="less").proportion_ci(0.9).high
    assert upper_bound(misses, rows) == pytest.approx(exact)


def test_rows_that_fail_together_count_as_one():
    missed, groups = (torch.arange(200) // 10) % 4 == 0, torch.arange(200) // 10
    assert design_effect(missed, groups) == pytest.approx(10)
    assert design_effect(missed, torch.arange(200)) == pytest.approx(1)


def test_one_miss_does_not_show_that_the_rows_of_a_group_fail_apart():
    groups = torch.arange(2000) // 100
    none, one, many = (
        design_effect(torch.arange(2000) % step == 1, groups) for step in (1, 2000, 10)
    )
    assert none == 100
    assert 50 < one < 53
    assert many == 1


def test_max_error_holds_for_new_groups_when_errors_come_by_the_group():
    """Each group has an error rate of its own, and their mean is just over the wish."""
    groups, chances = torch.arange(1200) // 100, torch.full((1200,), 0.99)
    rates = torch.distributions.Beta(0.5, 9.0).sample((300, 12))
    passed = [
        referral(chances, torch.rand(1200) < own[groups], groups, 0.05)[0] < 1 for own in rates
    ]
    assert binomtest(sum(passed), 300, 0.1, "greater").pvalue > 0.01


def test_max_error_holds_nine_times_in_ten_and_answers_most_rows_that_it_could():
    top = draw(200_000)[0].amax(1)
    ordered = top.sort(descending=True).values
    best = ((1 - ordered).cumsum(0) / torch.arange(1, len(top) + 1) <= 0.05).float().mean()
    answered = [top >= decided(*draw(2000), max_error=0.05).least_chance for _ in range(100)]
    broken = sum((1 - top[rows]).mean() > 0.05 for rows in answered)
    assert binomtest(int(broken), 100, 0.1, "greater").pvalue > 0.01
    assert np.mean([rows.float().mean() for rows in answered]) > 0.8 * best


def test_an_error_that_the_rows_cannot_back_refers_all_and_names_one_that_they_can():
    rows = draw(200)
    refused = decided(*rows, max_error=0.001)
    assert (refused.answered, bool(refused.least_chance > 1)) == (0, True)
    assert decided(*rows, max_error=refused.best_error).answered > 0


def test_min_recall_holds_nine_times_in_ten():
    test, truth = draw(100_000)
    weights = [decided(*draw(1000), min_recall={"b": 0.9}).class_weights for _ in range(60)]
    recalls = [((test[truth == 1] * w).argmax(1) == 1).float().mean() for w in weights]
    assert binomtest(int(sum(r < 0.9 for r in recalls)), 60, 0.1, "greater").pvalue > 0.01
    assert np.mean(recalls) < 0.96


def test_recalls_that_exclude_each_other_are_eased_to_what_holds():
    chances, labels = draw(2000, spread=1.0)
    found = decided(chances, labels, min_recall={"a": 0.95, "c": 0.95})
    chosen = (chances * found.class_weights).argmax(1)
    for label, promised in found.recalls.items():
        assert 0.5 < promised < (chosen[labels == label] == label).float().mean() < 0.95


def test_costs_give_bayes_rule_and_an_unknown_class_is_refused():
    chances, labels = draw(300)
    weights = decided(chances, labels, costs={"b": 4}).class_weights
    assert weights.tolist() == pytest.approx([0.25, 1, 0.25])
    balanced = decided(chances, labels, costs="balanced").class_weights * labels.bincount()
    assert balanced.tolist() == pytest.approx([float(balanced[0])] * 3)
    with pytest.raises(SettingsError, match="no class 'd'; the classes are a, b, c"):
        decided(chances, labels, costs={"d": 4})
    with pytest.raises(SettingsError, match="named twice"):
        decided(chances, labels, costs={"b": 4, "B": 2})


@pytest.mark.parametrize(("name", "classes"), [("true", ("False", "True")), (1.0, (0, 1))])
def test_a_class_in_the_settings_may_be_spelled_as_in_a_file(name, classes):
    assert DecisionTargets.of(
        Settings(min_recall={name: 0.9}), classes, torch.ones(2)
    ).min_recall == {1: 0.9}


def test_a_wish_that_only_the_few_rows_with_every_view_miss_is_said_to_be_theirs():
    present = torch.stack([torch.ones(2000), (torch.arange(2000) < 25).float()], dim=1)
    decisions = [decided(*draw(rows), max_error=0.05) for rows in (2000, 25, 25)]
    with pytest.warns(UserWarning, match=r"with every view \(25 of 2,000\), .* every such row"):
        report_decisions(decisions, DecisionTargets(None, {}, 0.05), present, "abc", Progress())

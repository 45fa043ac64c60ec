"""The link, the kernel search and the carry-over of sums, each against a known answer."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch.testing import assert_close

from viewfuse_training.experts.gp.closed_form.design.choice import Design
from viewfuse_training.experts.gp.closed_form.design.search import (
    blocks_by_size,
    choose_for_view,
    held_out_means,
)
from viewfuse_training.experts.gp.closed_form.distances import Distances
from viewfuse_training.experts.gp.closed_form.link import fit_link, link
from viewfuse_training.experts.gp.closed_form.sums import Kernels, sum_rows
from viewfuse_training.experts.gp.closed_form.update import carry_over
from viewfuse_training.experts.gp.expert import Basis
from viewfuse_training.experts.gp.kernel import Metric
from viewfuse_training.job import Rows


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_the_link_finds_the_slopes_that_a_general_optimiser_does():
    means = torch.rand(3000, 4).double()
    labels = torch.multinomial(link(means, torch.tensor([5.0, 2.0])).softmax(1), 1)[:, 0]

    def nll(slopes):
        logits = slopes[0] * means.numpy() + slopes[1] * np.tanh(5 * means.numpy())
        return -log_softmax(logits, axis=1)[np.arange(3000), labels].mean()

    best = minimize(nll, [1.0, 1.0])
    slopes, loss = fit_link(means, labels)
    assert slopes.numpy() == pytest.approx(best.x, abs=0.05)
    assert loss == pytest.approx(best.fun, abs=1e-3)


def test_the_link_gives_no_slope_to_means_that_mislead():
    labels = torch.arange(60) % 3
    assert not fit_link(1 - torch.eye(3)[labels].double(), labels)[0].any()


def test_the_search_leaves_whole_groups_out():
    points, targets = torch.randn(12, 2).double(), torch.randn(12, 3).double()
    groups = torch.tensor([5, 1, 5, 2, 5, 1, 3, 4, 4, 7, 8, 8])
    covariance = (-torch.cdist(points, points)).exp() + 0.1 * torch.eye(12)
    means = held_out_means(covariance.inverse(), targets, blocks_by_size(groups))
    for group in groups.unique():
        out = groups == group
        weights = torch.linalg.solve(covariance[~out][:, ~out], targets[~out])
        assert_close(means[out], covariance[out][:, ~out] @ weights)


def test_the_search_takes_short_lengthscales_for_fine_structure_and_weighs_what_matters():
    features, rows = torch.rand(400, 2), torch.arange(400)
    coarse, fine = (
        choose_for_view(features, (features * squares).long().sum(1) % 2, rows, rows)
        for squares in (torch.tensor([2, 0]), torch.tensor([4, 4]))
    )
    assert fine.rate > 3 * coarse.rate
    assert fine.loss < 0.5 * np.log(2)

    wide = torch.rand(400, 30)
    metric = choose_for_view(wide, (wide[:, 0] > 0.5).long(), rows, rows).space
    reach = (metric(torch.eye(30)) - metric(torch.zeros(1, 30))).norm(dim=1)
    assert reach[0] > 5 * reach[1:].max()


def test_the_search_is_not_fooled_by_copies_that_are_a_group():
    features, labels = torch.rand(60, 5).repeat(5, 1), torch.randint(2, (60,)).repeat(5)
    rows = torch.arange(300)
    assert choose_for_view(features, labels, rows, rows).loss < 0.1
    assert choose_for_view(features, labels, rows % 60, rows).loss > 0.6


def test_a_rare_word_of_one_class_gets_no_weight_of_its_own():
    rows, labels = torch.arange(400), torch.arange(400) % 8
    words = (torch.rand(400, 300) < 0.03).float()
    words[:, 0] = (labels == 0) & (rows < 64)
    gain = choose_for_view(words, labels, rows, rows, sparse=True).space.gain
    assert gain[0] == pytest.approx(gain.median())


def test_carried_sums_are_exact_for_old_points_and_close_for_new_ones():
    def rows(count):
        labels = torch.randint(2, (count,))
        return Rows.without_gaps(
            [torch.rand(count, 2)], torch.ones(count, 1), labels, torch.arange(count), labels >= 0
        )

    design = Design([Metric(torch.zeros(2), torch.full((2,), 2.0))], ["rbf"], [0.1], None)
    pool, gone = rows(60), rows(500)
    before, basis = Kernels.of(design, pool.take(slice(50))), torch.arange(60).flip(0)
    after = Kernels.of(design, pool.take(basis))
    (carried,) = carry_over(sum_rows(before, 2, [gone]), before, after, 3)
    (exact,) = sum_rows(after, 3, [gone])
    assert_close(carried.gram[10:, 10:], exact.gram[10:, 10:])
    assert_close(carried.moment[10:], exact.moment[10:])
    assert_close(carried.gram, exact.gram, rtol=0.02, atol=0.5)
    assert_close(carried.moment, exact.moment, rtol=0.02, atol=0.5)


def test_stacked_distances_are_those_of_each_metric():
    metrics = [
        Metric(torch.rand(3), torch.rand(3), root=True),
        Metric(torch.rand(2), torch.rand(2, 2)),
        Metric(torch.rand(4), torch.rand(4)),
    ]
    points, asked = ([torch.randn(rows, len(m.centre)) for m in metrics] for rows in (6, 5))
    found = Distances([Basis(m, z) for m, z in zip(metrics, points, strict=True)])(asked)
    for squared, metric, x, z in zip(found, metrics, asked, points, strict=True):
        assert_close(squared, torch.cdist(metric(x), metric(z)).square(), atol=1e-4, rtol=1e-4)

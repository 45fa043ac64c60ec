"""Scores, thresholds and the groups of view patterns that they are fitted for."""

from itertools import product

import numpy as np
import pytest
import torch

from tests.support.synthetic import CLASSES, arrays, blobs
from viewfuse.data.dataset import Dataset
from viewfuse_training.calibration.fit import PRIOR_ROWS, class_levels
from viewfuse_training.calibration.patterns import MOST_GROUPS, Patterns
from viewfuse_training.calibration.tails import fit_tail, tail_score
from viewfuse_training.pipeline import train
from viewfuse_training.settings import Settings


def test_the_score_is_minus_log10_of_the_tail_also_past_the_data():
    torch.manual_seed(0)
    tail = fit_tail(torch.empty(20_000).exponential_(), 0.05)
    signal = torch.tensor([0.5, 1.0, 3.0, 5.0, 12.0, 30.0])
    torch.testing.assert_close(tail_score(signal, *tail), signal / np.log(10), rtol=0.15, atol=0.02)


@pytest.mark.parametrize("rows", [19, 39, 199])
def test_a_new_row_passes_the_threshold_at_the_rate_asked_for(rows):
    torch.manual_seed(0)
    rates = [
        (tail_score(torch.randn(500), *fit_tail(torch.randn(rows), 0.05)) > 1.30103).float().mean()
        for _ in range(300)
    ]
    assert np.mean(rates) == pytest.approx(0.05, abs=0.008)


def test_tied_signals_raise_no_flag():
    assert (
        tail_score(torch.tensor([2.0, 2.00001]), *fit_tail(torch.full((99,), 2.0), 0.05)).max() < 1
    )


@pytest.mark.parametrize("views", [1, 3, 7, 12])
def test_every_pattern_has_a_group_and_every_group_its_masks(views):
    patterns = Patterns(torch.arange(views).float())
    groups = torch.tensor(list(product([0.0, 1.0], repeat=views))) @ patterns.code
    assert groups.unique().tolist() == list(range(patterns.count))
    assert patterns.count == 2**views if views <= 7 else patterns.count <= MOST_GROUPS
    for group in range(patterns.count):
        masks = patterns.masks(group, torch.ones(5, views), torch.Generator())
        assert (masks @ patterns.code == group).all()


def test_the_rates_are_settings():
    settings = Settings(ood_rate=0.2, conflict_rate=0.1, coverage=0.99)
    test = blobs(2000, seed=1, spread=2)
    answer = train(blobs(900, spread=2), settings, device="cpu").predictor().predict(arrays(test))
    assert answer.ood.mean() == pytest.approx(0.2, abs=0.04)
    assert answer.conflict.mean() == pytest.approx(0.1, abs=0.03)
    assert answer.prediction_set[test.labels[:, None] == np.array(CLASSES)].mean() > 0.98


def test_too_few_rows_for_a_rate_are_warned_of():
    with pytest.warns(UserWarning, match="60 calibration rows are too few .* need 999"):
        train(blobs(60), Settings(ood_rate=0.001), device="cpu")


def test_no_row_counts_to_its_own_class_level():
    torch.manual_seed(0)
    signal, probabilities = torch.randn(30), torch.randn(30, 4).mul(3).softmax(1)
    centred = class_levels(signal, probabilities)[1]
    others, excess = probabilities[1:], signal[1:] - signal.mean()
    offsets = excess @ others / (others.sum(0) + PRIOR_ROWS)
    torch.testing.assert_close(centred[0], signal[0] - signal.mean() - probabilities[0] @ offsets)


def test_the_flag_does_not_fall_on_the_widest_class_alone():
    def uneven(rows, seed):
        tight, wide = (blobs(rows, seed=seed, spread=spread) for spread in (0.4, 0.8))
        is_wide = tight.labels == "wren"
        return Dataset.join([tight.take(~is_wide), wide.take(is_wide)])

    test = uneven(3000, 1)
    flags = train(uneven(600, 0), device="cpu").predictor().predict(arrays(test)).ood
    assert flags[test.labels != "wren"].mean() > 0.01

import numpy as np

from benchmarks.decisions.trials import most_answered


def test_hindsight_takes_the_lowest_threshold_that_keeps_the_rate_and_never_splits_a_tie():
    confidence = np.array([0.9, 0.8, 0.7, 0.6, 0.5, 0.5])
    right = np.array([True, False, True, True, True, False])
    assert [most_answered(confidence, right, rate) for rate in (0.1, 0.2, 0.25, 0.4)] == [
        1,
        1,
        4,
        6,
    ]
    assert most_answered(confidence, ~right, 0.1) == 0

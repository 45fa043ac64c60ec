"""Made-up answers, whose true rates are known."""

import numpy as np

from viewfuse_evaluation.answers import ScoredRows


def scored_rows(count, random, *, classes=3, coverage=0.95, flags=0.05, **columns):
    truth = random.integers(classes, size=count)
    votes = random.integers(1, 12, (count, classes)) + 6 * np.eye(classes)[truth]
    probabilities = votes / votes.sum(axis=1, keepdims=True)
    drawn = {
        "truth": truth,
        "label": probabilities.argmax(axis=1),
        "probabilities": probabilities,
        "covered": random.random(count) < coverage,
        "set_size": random.integers(1, 3, count),
        "uncertainty": 1 - probabilities.max(axis=1),
        "ood": random.random(count) < flags,
        "conflict": random.random(count) < flags,
        "refer": random.random(count) < 0.2,
        "present": np.ones((count, 2), dtype=bool),
        **dict.fromkeys(("view_weights", "view_ood", "view_conflict"), np.zeros((count, 2))),
        "ood_score": np.zeros(count),
    }
    return ScoredRows(**drawn | columns)

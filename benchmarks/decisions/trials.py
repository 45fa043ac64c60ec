"""Count what one trained model answers under each wish, and what MAPIE's thresholds answer."""

import warnings

import numpy as np
from sklearn.model_selection import StratifiedKFold

from viewfuse.data.apply.datasets import align
from viewfuse.data.dataset import Dataset

MAX_ERRORS = (0.01, 0.05, 0.1)
RARE_CLASS, MIN_RECALL = ">50K", 0.9
MAPIE_THRESHOLDS = np.r_[np.arange(0, 95, 5) / 100, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.999]
"""Its default grid ends at 0.99, and pays for 100 tests. This one is kinder to it."""


def try_ours(fitted, test):
    """`fitted` is trained once. Each wish repeats only the calibration and the export."""
    from viewfuse_training import pipeline
    from viewfuse_training.settings import parse_settings

    def answers(**wishes):
        settings = parse_settings(fitted.prepared.job.settings.model_dump() | wishes)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            predictor = pipeline.finish(fitted, settings).predictor(threads=1)
        return predictor.predict_batch(align(test, predictor.decoder).batch)

    found = {rate: answers(max_error=rate) for rate in MAX_ERRORS}
    plain = found[MAX_ERRORS[0]]
    result = _counts(
        plain.probabilities, plain.label == test.labels, [~a.refer for a in found.values()]
    )
    if RARE_CLASS in plain.classes:
        wished = answers(min_recall={RARE_CLASS: MIN_RECALL})
        result["recall"] = _recall(wished.label == RARE_CLASS, test.labels == RARE_CLASS)
    return result


def try_mapie(training, test, seed):
    """Learn then Test, on the five-fold answers of a logistic regression for the training rows."""
    from viewfuse_evaluation.validation.baseline import logistic_probabilities

    rows, count = Dataset.join([training, test]), len(training)
    classes, truth = np.unique(rows.labels, return_inverse=True)
    folds = StratifiedKFold(shuffle=True, random_state=seed).split(truth[:count], truth[:count])
    known = logistic_probabilities(training, truth[:count], [held for _, held in folds])
    asked = logistic_probabilities(rows, truth, [np.arange(count, len(rows))])[count:]
    was_right = known.argmax(axis=1) == truth[:count]
    answered = [
        asked.max(axis=1) >= _threshold(known.max(axis=1), was_right, "precision", 1 - rate)
        for rate in MAX_ERRORS
    ]
    result = _counts(asked, asked.argmax(axis=1) == truth[count:], answered)
    if RARE_CLASS in classes.tolist():
        rare = classes.tolist().index(RARE_CLASS)
        least = _threshold(known[:, rare], truth[:count] == rare, "recall", MIN_RECALL)
        result["recall"] = _recall(asked[:, rare] >= least, truth[count:] == rare)
    return result


def most_answered(confidence, right, rate):
    """How many rows the best threshold on `confidence` answers, with at most `rate` of errors."""
    order = np.argsort(-confidence, kind="stable")
    counts, errors = np.arange(1, len(order) + 1), np.cumsum(~right[order])
    last_of_its_value = np.append(np.diff(confidence[order]) != 0, True)
    return int(counts[last_of_its_value & (errors <= rate * counts)].max(initial=0))


def _threshold(scores, positive, measure, level):
    """Infinite if MAPIE finds none that it can vouch for."""
    from mapie.risk_control import BinaryClassificationController

    grid = {"list_predict_params": MAPIE_THRESHOLDS} if measure == "precision" else {}
    control = BinaryClassificationController(
        lambda s: np.hstack([1 - s, s]), measure, level, **grid
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        best = control.calibrate(scores[:, None], positive.astype(int)).best_predict_param
    return np.inf if best is None else best


def _counts(probabilities, right, answered):
    return {
        "confidence": probabilities.max(axis=1).tolist(),
        "right": right.tolist(),
        "answered": [int(rows.sum()) for rows in answered],
        "errors": [int((rows & ~right).sum()) for rows in answered],
    }


def _recall(chosen, rare):
    counts = {"hits": chosen & rare, "rare": rare, "chosen": chosen}
    return {name: int(rows.sum()) for name, rows in counts.items()}

"""What the fields of an answer mean."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings, strategies
from hypothesis.extra.numpy import arrays as array_strategy
from scipy.stats import betabinom

from tests.support.synthetic import CLASSES, WIDTHS, arrays, blobs
from viewfuse import ViewfuseError

TEST = blobs(1500, seed=1)
ROWS = arrays(TEST)
SUBSETS = [names for size in (1, 2, 3) for names in combinations(WIDTHS, size)]
FLOAT32 = float(np.finfo(np.float32).max)


def assert_coherent(answer):
    p, variance = answer.probabilities, answer.variance
    for name in ("probabilities", "variance", "ood_score", "conflict_score", "view_ood_score"):
        assert np.isfinite(getattr(answer, name)).all()
        assert (getattr(answer, name) >= 0).all()
    np.testing.assert_allclose(p.sum(1), 1, atol=1e-5)
    assert (variance <= p * (1 - p) + 1e-6).all()
    np.testing.assert_allclose(answer.uncertainty, variance.sum(1), atol=1e-6)
    np.testing.assert_allclose(answer.view_weights.sum(1), 1, atol=1e-5)
    assert (answer.view_weights >= 0).all()
    assert not answer.view_weights[~answer.present].any()
    assert not answer.view_ood[~answer.present].any()
    assert (answer.label == np.array(answer.classes)[p.argmax(1)]).all()
    assert answer.prediction_set[np.arange(len(p)), p.argmax(1)].all()
    assert not answer.conflict[answer.present.sum(1) == 1].any()
    assert (answer.ood == (answer.ood_score > np.float32(-np.log10(0.05)))).all()


@pytest.fixture(scope="module")
def calibrated(fit, predictor):
    """A model with 600 calibration rows. The paper's fitter calibrates on a tenth of its rows."""
    if fit.recipe != "paper":
        return predictor
    paper = {"epochs": 4, "inducing_points": 30, "batch_size": 64}
    return fit(blobs(6000), mgp={"fitter": "paper", "paper": paper}).predictor(threads=1)


def chance_interval(rate, calibration_rows):
    """How many test rows may pass a threshold that was set to `rate`, by chance alone.

    The count is binomial, around a true rate that the calibration rows fix only up to a beta
    distribution. The level allows for the 54 checks that use it.
    """
    above = rate * (calibration_rows + 1)
    return betabinom(len(TEST), above, calibration_rows + 1 - above).interval(0.999)


@pytest.mark.parametrize("names", SUBSETS, ids="+".join)
def test_the_promises_hold_whichever_views_are_present(calibrated, names):
    answer = calibrated.predict({name: ROWS[name] for name in names})
    assert_coherent(answer)
    fewest, most = chance_interval(0.05, calibrated.manifest.calibration.rows)
    covered = answer.prediction_set[TEST.labels[:, None] == np.array(CLASSES)]
    assert (~covered).sum() <= most
    assert fewest <= answer.ood.sum() <= most
    if len(names) > 1:
        assert fewest <= answer.conflict.sum() <= most


def test_the_fused_answer_is_near_the_best_possible(predictor):
    assert (predictor.predict(ROWS).label == TEST.labels).mean() > 0.96


def test_a_row_depends_neither_on_its_batch_nor_on_an_outlier_beside_it(predictor):
    crowd = {name: values[:64].copy() for name, values in ROWS.items()}
    crowd["image"][1], crowd["sound"][2], crowd["caption"][3] = 1e30, np.nan, -FLOAT32
    alone = predictor.predict({name: values[:1] for name, values in ROWS.items()})
    among = predictor.predict(crowd)
    for field in ("probabilities", "variance", "view_weights", "ood_score", "conflict_score"):
        np.testing.assert_allclose(getattr(among, field)[:1], getattr(alone, field), atol=1e-4)


def test_every_way_to_leave_a_view_out_gives_one_answer(predictor):
    rest = {name: ROWS[name][:5] for name in ("image", "sound")}
    expected = predictor.predict(rest).to_records()
    for nothing in (None, [None] * 5, np.full((5, WIDTHS["caption"]), np.nan)):
        assert predictor.predict(rest | {"caption": nothing}).to_records() == expected
    assert list(expected[0]["views"]) == ["image", "sound"]


def test_training_rows_keep_a_positive_variance(predictor):
    assert (predictor.predict(arrays(blobs(600))).uncertainty > 0).all()


def test_the_score_keeps_rising_past_the_last_calibration_row(predictor):
    shifts = np.array([8, 16, 32, 64])[:, None]
    answer = predictor.predict({name: values[:1] + shifts for name, values in ROWS.items()})
    assert answer.ood.all()
    assert answer.view_ood.all()
    assert (np.diff(answer.ood_score) > 0).all()
    assert answer.probabilities[1:].max() < 0.6


def test_one_broken_view_shows_in_its_own_flag_and_weight(fit, predictor):
    noise = np.random.default_rng(0).normal(0, 10, ROWS["image"].shape)
    answer = predictor.predict(ROWS | {"image": ROWS["image"] + noise})
    assert answer.view_ood[:, 0].mean() > 0.99
    assert answer.view_ood[:, 1:].mean() < 0.12
    assert answer.view_weights[:, 0].mean() < (0.2 if fit.recipe == "paper" else 0.02)
    without = predictor.predict({name: ROWS[name] for name in ("caption", "sound")})
    assert (answer.label == TEST.labels).mean() > (without.label == TEST.labels).mean() - 0.02


def test_views_of_different_classes_raise_the_conflict_flag(predictor):
    gulls, wrens = (np.flatnonzero(TEST.labels == name) for name in ("gull", "wren"))
    mixed = {name: ROWS[name][wrens if name == "image" else gulls] for name in WIDTHS}
    assert predictor.predict(mixed).conflict.mean() > 0.75


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(array_strategy("f8", (4, 16), elements=strategies.floats(-FLOAT32, FLOAT32)))
def test_any_finite_input_gives_a_coherent_answer(predictor, values):
    answer = predictor.predict(dict(zip(WIDTHS, np.hsplit(values, [8, 13]), strict=True)))
    assert_coherent(answer)
    assert answer.view_ood[np.abs(values[:, :8]).max(1) > 1e3, 0].all()


def test_no_rows_give_no_answers(predictor):
    answer = predictor.predict({name: values[:0] for name, values in ROWS.items()})
    assert answer.probabilities.shape == (0, 3)
    assert answer.to_records() == []


@pytest.mark.parametrize(
    ("views", "code", "words"),
    [
        (
            {"sound": [[1, 2]]},
            "wrong_width",
            "instance 0, view 'sound': expected 3 features, got 2",
        ),
        ({"sound": np.ones((2, 4))}, "wrong_width", "view 'sound': expected rows of 3"),
        ({"smell": [[1]]}, "unknown_view", "unknown view 'smell'"),
        ({}, "no_views", "no view is given"),
        ({"sound": [[1, 2, 3], None]}, "no_views", "instance 1: it has no view"),
        ({"sound": [[1, np.inf, 3]]}, "non_finite", "instance 0, view 'sound', feature 1"),
        ({"sound": np.array([[1, 2, 1e39]])}, "non_finite", "feature 2"),
        ({"sound": [[1, "2", 3]]}, "wrong_type", "feature 1: expected a number, got str"),
        ({"sound": np.ones((2, 3)), "caption": np.ones((3, 5))}, "unequal_rows", "'sound' has 2"),
        ([[1, 2, 3]], "wrong_type", "expected a dict of views"),
    ],
)
def test_bad_input_is_named(predictor, views, code, words):
    with pytest.raises(ViewfuseError, match=words) as caught:
        predictor.predict(views)
    assert caught.value.code == code

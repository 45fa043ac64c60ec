from dataclasses import asdict

import numpy as np
import pytest
from sklearn import metrics as reference

from viewfuse_evaluation.metrics import Tally, measure
from viewfuse_evaluation.ranking import MOST_VALUES, Scores, auroc, risk_at, separation


def calibrated(rows, seed=0, classes=4):
    random = np.random.default_rng(seed)
    probabilities = random.dirichlet(np.full(classes, 0.4), rows)
    return probabilities, random.multinomial(1, probabilities).argmax(axis=1)


def test_accuracy_nll_and_brier_agree_with_scikit_learn():
    p, labels = calibrated(500)
    found = measure({"probabilities": p}, labels)
    assert found.accuracy == reference.accuracy_score(labels, p.argmax(axis=1))
    assert found.nll == pytest.approx(reference.log_loss(labels, p))
    assert found.brier == pytest.approx(np.square(p - np.eye(4)[labels]).sum(axis=1).mean())
    assert found.ood_rate is found.set_coverage is found.error_auroc is None


def test_ece_worked_by_hand():
    # Bin (14/15, 1] has two hits at 1 and 0.95; bin (0.6, 2/3] has a hit and a miss at 0.65.
    p = np.array([[1, 0], [0.95, 0.05], [0.65, 0.35], [0.35, 0.65]])
    assert measure({"probabilities": p}, np.zeros(4, int)).ece == pytest.approx((0.05 + 0.3) / 4)


def test_the_ece_is_of_the_likeliest_class_and_the_accuracy_of_the_label():
    p, labels = np.array([[0.75, 0.25]] * 4), np.array([0, 0, 0, 1])
    found = measure({"probabilities": p, "label": np.ones(4, int)}, labels)
    assert (found.ece, found.accuracy) == (0, 0.25)


def test_the_floor_is_what_a_calibrated_model_scores():
    p, _ = calibrated(200)
    random = np.random.default_rng(1)
    found = [
        measure({"probabilities": p}, random.multinomial(1, p).argmax(axis=1)) for _ in range(200)
    ]
    assert found[0].ece_floor == pytest.approx(np.mean([m.ece for m in found]), rel=0.07)


def test_an_overconfident_model_stands_above_its_floor():
    p, labels = calibrated(2000)
    found = measure({"probabilities": p**4 / (p**4).sum(axis=1, keepdims=True)}, labels)
    assert found.ece > found.ece_floor + 0.1


def test_a_certain_wrong_answer_has_a_finite_nll():
    found = measure({"probabilities": np.array([[1.0, 0.0]])}, np.array([1]))
    assert found.nll == pytest.approx(-np.log(1e-12))


def test_flags_and_sets_and_conflict_only_where_views_can_disagree():
    outputs = {
        "probabilities": np.tile([0.8, 0.2], (4, 1)),
        "ood": np.array([True, False, False, False]),
        "conflict": np.array([True, False, False, False]),
        "prediction_set": np.array([[1, 0], [1, 1], [1, 0], [1, 0]], dtype=bool),
        "uncertainty": np.array([0.1, 0.4, 0.2, 0.3]),
    }
    present = np.array([[1, 1], [1, 1], [1, 0], [0, 1]], dtype=bool)
    found = measure(outputs, np.array([0, 1, 1, 0]), present)
    assert (found.ood_rate, found.conflict_rate) == (0.25, 0.5)
    assert (found.set_coverage, found.set_size, found.error_auroc) == (0.75, 1.25, 0.75)


def test_chunks_add_up_to_the_whole():
    p, labels = calibrated(3000)
    outputs = {"probabilities": p, "uncertainty": 1 - p.max(axis=1), "ood": p[:, 0] > 0.9}
    tally = Tally()
    for rows in np.split(np.arange(3000), [1, 700, 701]):
        tally.add({name: values[rows] for name, values in outputs.items()}, labels[rows])
    chunked, whole = asdict(tally.metrics()), asdict(measure(outputs, labels))
    assert chunked.pop("ece_floor") == pytest.approx(whole.pop("ece_floor"), rel=0.1)
    assert chunked.pop("figures") == whole.pop("figures") == {}
    assert chunked == pytest.approx(whole)


@pytest.mark.parametrize("digits", [0, 1, 12])
def test_auroc_and_fpr95_agree_with_scikit_learn_with_and_without_ties(digits):
    random = np.random.default_rng(0)
    ordinary = random.normal(size=400).round(digits)
    strange = random.normal(1.5, size=150).round(digits)
    is_ordinary, scores = np.arange(550) < 400, -np.concatenate([ordinary, strange])
    false, true, _ = reference.roc_curve(is_ordinary, scores, drop_intermediate=False)
    found = separation(ordinary, strange)
    assert found.auroc == pytest.approx(reference.roc_auc_score(is_ordinary, scores))
    assert found.fpr95 == pytest.approx(false[np.argmax(true >= 0.95)])


def test_no_auroc_without_both_kinds():
    assert auroc(np.ones(3), np.empty(0)) is None


@pytest.mark.parametrize("offset", [0, 1e6])
def test_many_scores_stay_bounded_and_rank_the_same(offset):
    random = np.random.default_rng(0)
    ordinary, strange = random.normal(offset, size=200_000), random.normal(offset + 1, size=1000)
    scores = Scores()
    for chunk in np.split(ordinary, 4):
        scores.add(chunk)
    assert len(scores) == 200_000
    assert len(scores.values) <= MOST_VALUES
    exact = np.searchsorted(np.sort(ordinary), strange).mean() / len(ordinary)
    assert auroc(scores, strange) == pytest.approx(exact, abs=1e-4)


def test_risk_is_the_error_rate_of_the_surest_rows():
    random = np.random.default_rng(0)
    score = random.random(200)
    wrong = random.random(200) < score
    found = risk_at(Scores(score[~wrong]), Scores(score[wrong]), np.array([0.1, 0.5, 1]))
    assert found == pytest.approx([wrong[score.argsort()][:n].mean() for n in (20, 100, 200)])


def test_tied_rows_share_their_risk():
    found = risk_at(Scores(np.zeros(3)), Scores(np.zeros(1)), np.array([0.25, 1]))
    assert found == pytest.approx([0.25, 0.25])

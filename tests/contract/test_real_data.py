"""Both methods on data with groups, thin regions, rare classes and broken sensors."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from tests.support.synthetic import arrays, blobs, dataset_of
from viewfuse_training.pipeline import train, update
from viewfuse_training.settings import Settings

both_methods = pytest.mark.parametrize("method", ["mgp", "etp"])


def subjects(count, seed, rows=20):
    """Each subject has its own way of showing each class, and that hides most of the class."""
    random = np.random.default_rng(seed)
    subject, labels = np.repeat(np.arange(count), rows), np.arange(count * rows) % 2
    views = {
        name: 0.4 * labels[:, None]
        + random.normal(size=(count, 2, 6))[subject, labels]
        + 0.3 * random.normal(size=(len(labels), 6))
        for name in ("wrist", "ankle")
    }
    return replace(dataset_of(views, labels), groups=np.char.add(f"s{seed}-", subject.astype(str)))


def check_on_new_subjects(trained):
    """Rows left out one by one would print 100%, and flag every row of a new subject."""
    test = subjects(200, seed=9, rows=4)
    answer = trained.predictor().predict(arrays(test))
    printed = trained.manifest.figures["held_out_accuracy"]
    # 80 subjects' classes give the printed accuracy a standard error of 5 points.
    assert printed == pytest.approx((answer.label == test.labels).mean(), abs=0.15)
    assert answer.ood.mean() < 0.15
    assert answer.prediction_set[np.arange(len(test)), test.labels].mean() > 0.88


@both_methods
@pytest.mark.parametrize("sample_rows", [8192, 400], ids=["in memory", "streamed"])
def test_with_groups_the_promises_hold_for_new_groups(method, sample_rows):
    settings = Settings(method=method, sample_rows=sample_rows)
    check_on_new_subjects(train(subjects(40, seed=0), settings, device="cpu"))


def test_an_update_still_leaves_groups_out(tmp_path):
    settings = Settings(sample_rows=500)
    parent = train(subjects(20, seed=0), settings, device="cpu").save(tmp_path)
    check_on_new_subjects(update(parent, subjects(20, seed=1), device="cpu"))


def test_the_variance_follows_the_rows_nearby_and_covers_the_true_chance():
    def regions(dense, thin, seed):
        random, far = np.random.default_rng(seed), np.repeat([0, 1], [dense, thin])
        place = random.uniform(-2, 2, (len(far), 2))
        chance = expit(1.5 * place[np.arange(len(far)), far])
        labels = (random.random(len(far)) < chance).astype(int)
        return dataset_of({"place": place + 10 * far[:, None]}, labels), chance

    test, chance = regions(500, 500, seed=1)
    answer = train(regions(840, 60, seed=0)[0], device="cpu").predictor().predict(arrays(test))
    p, deviation = answer.probabilities[:, 1], answer.variance[:, 1] ** 0.5
    dense, thin = np.median((deviation / np.sqrt(p * (1 - p))).reshape(2, -1), axis=1)
    assert thin > 2 * dense
    assert (abs(p - chance) < 2 * deviation).mean() > 0.85


@both_methods
def test_a_broken_view_is_named_and_the_row_is_spared(method):
    def sensors(count, seed):
        data = blobs(count, seed=seed, widths=dict.fromkeys("abcd", 8), spread=0.5)
        return {name: values + 0.5 for name, values in arrays(data).items()}, data.labels

    predictor = train(
        dataset_of(*sensors(450, 0)), Settings(method=method), device="cpu"
    ).predictor()
    views, labels = sensors(300, 1)
    other = labels != labels[0]
    for broken in (0 * views["b"], views["b"] / 1000, views["b"] * 10, views["b"][[0] * 300]):
        answer = predictor.predict(views | {"b": broken})
        assert (answer.view_ood | answer.view_conflict)[other, 1].mean() > 0.85
        assert answer.view_conflict[:, [0, 2, 3]].mean() < 0.1
        assert answer.ood.mean() < 0.2
        assert (answer.label == labels).mean() > 0.98


def test_a_class_too_rare_for_a_promise_is_named():
    data = blobs(300)
    keep = (data.labels != "wren") | (np.cumsum(data.labels == "wren") <= 4)
    with pytest.warns(UserWarning, match=r"no coverage can be promised .*: 'wren' \(4\)"):
        train(data.take(keep), device="cpu")


def test_a_view_that_is_one_category_trains():
    labels = np.random.default_rng(0).integers(10, size=500)
    trained = train(dataset_of({"parity": np.eye(2)[labels % 2]}, labels), device="cpu")
    answer = trained.predictor().predict({"parity": np.eye(2)})
    assert not answer.ood.any()
    assert answer.probabilities[0, ::2].sum() > 0.95

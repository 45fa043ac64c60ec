"""The defaults on kinds of data that the public sets lack, beside a tuned linear model."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.support.synthetic import arrays, blobs, dataset_of, nll
from viewfuse_evaluation.metrics import measure
from viewfuse_training.pipeline import train
from viewfuse_training.settings import parse_settings

pytestmark = pytest.mark.slow


def twelve_views(rows, seed):
    widths = {f"v{index}": 2 + index for index in range(12)}
    return blobs(rows, seed=seed, widths=widths, classes=range(5), spread=3.5)


def hundred_classes(rows, seed):
    return blobs(rows, seed=seed, widths={"a": 20, "b": 12, "c": 8}, classes=range(100), spread=1.1)


def sparse_counts(rows, seed):
    fixed, random = np.random.default_rng(0), np.random.default_rng(seed + 1)
    labels = np.arange(rows) % 6
    views = {}
    for name, words in (("title", 2000), ("body", 3000)):
        rates = np.exp(0.45 * fixed.normal(size=(6, words))) / np.arange(10, words + 10)
        lengths = random.lognormal(4, 0.5, (rows, 1))
        views[name] = random.poisson(lengths * (rates / rates.sum(1, keepdims=True))[labels])
    return dataset_of(views, labels)


def uneven_classes(rows, seed):
    data = blobs(3 * rows, seed=seed, classes=range(3), spread=1.5)
    shares = np.array([0.8, 0.16, 0.04])
    return data.take(np.random.default_rng(seed).random(len(data)) < shares[data.labels])


def with_a_noise_view(rows, seed):
    data = blobs(rows, seed=seed, classes=range(4), spread=1.5)
    noise = np.random.default_rng(seed + 100).normal(size=(rows, 50))
    return dataset_of(arrays(data) | {"noise": noise}, data.labels)


@pytest.mark.parametrize(
    ("make", "rows"),
    [
        pytest.param(twelve_views, 400, marks=pytest.mark.slow),
        pytest.param(hundred_classes, 1200, marks=pytest.mark.slow),
        pytest.param(sparse_counts, 480, marks=pytest.mark.slow),
        (uneven_classes, 500),
        (with_a_noise_view, 400),
    ],
)
def test_the_defaults_carry_over(make, rows):
    training, test = make(rows, 0), make(1500, 1)
    predictor = train(training, device="cpu").predictor(threads=1)
    batch = predictor.decoder.from_views(arrays(test))
    answer, found = (
        predictor.predict_batch(batch),
        measure(predictor.run(batch), test.labels, batch.present),
    )

    seen, unseen = (np.hstack(list(arrays(data).values())) for data in (training, test))
    linear = [
        make_pipeline(StandardScaler(), LogisticRegression(C=c)).fit(seen, training.labels)
        for c in (0.01, 0.1, 1)
    ]
    chances = [model.predict_proba(unseen)[np.arange(len(test)), test.labels] for model in linear]
    # These classes are linear, and the rival's best C is picked on the test rows.
    assert found.accuracy > max(model.score(unseen, test.labels) for model in linear) - 0.03
    assert nll(answer, test.labels) < 1.25 * min(-np.log(p).mean() for p in chances) + 0.02
    assert found.ece < found.ece_floor + 0.025
    assert 0.02 < answer.ood.mean() < 0.08
    assert 0.02 < answer.conflict.mean() < 0.08
    assert answer.prediction_set[np.arange(len(test)), test.labels].mean() > 0.93
    if "noise" in answer.view_names:
        assert answer.view_weights[:, -1].mean() < 0.02


def test_the_order_of_views_and_rounding_of_features_do_not_matter():
    training, test = blobs(300, spread=1.3), arrays(blobs(200, seed=1, spread=1.3))
    other = {name: values.round(6) for name, values in reversed(arrays(training).items())}
    first, second = (
        train(data, device="cpu").predictor(threads=1).predict(test).probabilities
        for data in (training, dataset_of(other, training.labels))
    )
    np.testing.assert_allclose(first, second, atol=1e-3)


def test_a_class_that_only_two_views_together_reveal():
    def signs(rows, seed):
        left, right = np.random.default_rng(seed).normal(size=(2, rows, 2))
        return dataset_of(
            {"left": left, "right": right}, (left[:, 0] * right[:, 0] > 0).astype(int)
        )

    test = signs(500, 1)
    answer = train(signs(400, 0), device="cpu").predictor(threads=1).predict(arrays(test))
    assert (answer.label == test.labels).mean() > 0.85


@pytest.mark.parametrize("rows", [1500, pytest.param(20_000, marks=pytest.mark.slow)])
def test_few_features_and_much_overlap_do_not_amplify_rounding(rows):
    settings = parse_settings(
        {"sample_rows": 1500, "mgp": {"basis_points": 1500 if rows < 2000 else 300}}
    )
    trained = train(blobs(rows, spread=1.5), settings, device="cpu")
    predictor, test = trained.predictor(threads=1), arrays(blobs(300, seed=1, spread=1.5))
    for views in (test, *({name: values} for name, values in test.items())):
        batch = predictor.decoder.from_views(views)
        exported, expected = predictor.run(batch), trained.module.run(batch)
        np.testing.assert_allclose(exported["probabilities"], expected["probabilities"], atol=1e-4)
        np.testing.assert_allclose(exported["ood_score"], expected["ood_score"], atol=0.02)


def test_the_variance_shrinks_with_more_rows():
    test = arrays(blobs(500, seed=1, spread=1.5))
    few, many = (
        train(blobs(rows, spread=1.5), device="cpu").predictor().predict(test).uncertainty.mean()
        for rows in (100, 1200)
    )
    assert many < few / 2

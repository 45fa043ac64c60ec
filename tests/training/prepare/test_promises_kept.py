"""Through `Predictor`: data on which a held-out row would look easier than a new one."""

import numpy as np
import pytest
import torch
from scipy.stats import betabinom

from tests.support.cuda import nodes_on_cpu
from tests.support.synthetic import arrays, blobs, dataset_of
from viewfuse.artifact.store import GRAPH
from viewfuse.errors import TrainingError
from viewfuse_training import pipeline
from viewfuse_training.settings import Settings

pytestmark = pytest.mark.slow

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
each_method = pytest.mark.parametrize("method", ["mgp", "etp"])


def fitted(views, labels, method="mgp"):
    trained = pipeline.train(dataset_of(views, labels), Settings(method=method), device="cpu")
    return trained, trained.predictor(threads=1)


def assert_usual_rate(flags, calibrating):
    """A threshold from this many rows flags a share that has a known beta distribution."""
    above = round(0.05 * calibrating)
    low, high = betabinom.interval(0.998, len(flags), above, calibrating + 1 - above)
    assert low <= flags.sum() <= high


@each_method
def test_word_counts_keep_the_rates_and_unseen_words_have_no_effect(method):
    random, labels = np.random.default_rng(0), np.arange(1200) % 3
    rates = np.exp(0.8 * random.normal(size=(2, 3, 900))) / np.arange(5, 905)
    views = dict(zip("ab", random.poisson(2 * rates[:, labels]).astype(float), strict=True))
    trained, predictor = fitted({n: v[:200] for n, v in views.items()}, labels[:200], method)
    new = {name: values[200:] for name, values in views.items()}
    answer = predictor.predict(new)
    assert_usual_rate(answer.ood, 200)
    assert_usual_rate(answer.conflict, 200)

    wordy = predictor.predict({**new, "a": new["a"] + 9 * ~views["a"][:200].any(0)})
    np.testing.assert_array_equal(wordy.probabilities, answer.probabilities)
    assert predictor.predict({**new, "a": 1000 * new["a"]}).view_ood[:, 0].mean() > 0.9
    assert nodes_on_cpu(trained.files[GRAPH]) == []


def test_wide_heavy_tailed_features_keep_the_rate():
    random, labels = np.random.default_rng(0), np.arange(1150) % 3
    values = np.exp(random.normal(size=(1150, 400)) + 0.07 * random.normal(size=(3, 400))[labels])
    assert_usual_rate(
        fitted({"a": values[:150]}, labels[:150])[1].predict({"a": values[150:]}).ood, 150
    )


def test_copies_of_a_few_strange_rows_do_not_silence_the_flag():
    data, odd, new = blobs(300), blobs(6, seed=2, spread=4), blobs(1000, seed=1)
    jitter = np.random.default_rng(0).normal
    views = {}
    for name, values in arrays(odd).items():
        copies = np.repeat(values, 10, axis=0)
        views[name] = np.vstack([arrays(data)[name], jitter(copies, 1e-3)])
    predictor = fitted(views, np.r_[data.labels, np.repeat(odd.labels, 10)])[1]
    # The six rows take 2% of the 5%. As sixty they would take all of it.
    assert 0.01 < predictor.predict(arrays(new)).ood.mean() < 0.07


@each_method
def test_ten_copies_of_each_row_with_some_wrong_labels(method):
    data, new = blobs(100, spread=2.5), blobs(1000, seed=1, spread=2.5)
    labels = np.repeat(data.labels, 10)
    labels[::21] = np.roll(labels, 10)[::21]
    views = {name: np.repeat(values, 10, axis=0) for name, values in arrays(data).items()}
    trained, predictor = fitted(views, labels, method)
    answer = predictor.predict(arrays(new))
    assert_usual_rate(answer.ood, 100)
    assert_usual_rate(answer.conflict, 100)
    accuracy = (answer.label == new.labels).mean()
    error = np.sqrt(accuracy * (1 - accuracy) / 100)
    assert trained.manifest.figures["held_out_accuracy"] == pytest.approx(accuracy, abs=3 * error)


@pytest.mark.parametrize("allocate", [np.empty, torch.empty])
def test_running_out_of_memory_is_one_message(monkeypatch, allocate):
    monkeypatch.setattr(pipeline, "package", lambda *_, **__: allocate(2**55))
    with pytest.raises(TrainingError, match="ran out of memory"):
        pipeline.train(blobs(60), device="cpu")

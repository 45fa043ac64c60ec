"""Training sets that have broken other GP and evidential programs."""

import numpy as np
import pytest

from tests.support.cuda import nodes_on_cpu
from tests.support.synthetic import arrays, blobs, dataset_of
from viewfuse import ViewfuseError
from viewfuse.artifact.store import GRAPH
from viewfuse.data.dataset import Dataset

TRAINING, TEST = blobs(150), blobs(300, seed=1)

pytestmark = pytest.mark.filterwarnings("ignore:.*calibration rows", "ignore:.*combinations of")


def accuracy(trained, views):
    return (trained.predictor(threads=1).predict(views).label == TEST.labels).mean()


def test_two_points_repeated_with_a_constant_column_and_more_inducing_points_than_rows(fit):
    points = np.array([[0.0, 1.0, 7.0], [1.0, 0.0, 7.0]])
    views = {"a": np.tile(points, (10, 1)), "constant": np.ones((20, 1))}
    with pytest.warns(UserWarning, match="calibration rows"):
        trained = fit(dataset_of(views, [0, 1] * 10))
    answer = trained.predictor(threads=1).predict({name: v[:2] for name, v in views.items()})
    assert answer.label.tolist() == [0, 1]
    assert (answer.uncertainty > 0).all()
    assert not answer.ood.any()


def test_labels_come_back_as_given_and_a_class_may_have_one_row(fit):
    data = blobs(129, classes=(1, 5))
    labels = data.labels.copy()
    labels[0] = 9
    answer = fit(dataset_of(arrays(data), labels)).predictor(threads=1).predict(arrays(data))
    assert answer.classes == (1, 5, 9)
    assert (answer.label == labels).mean() > 0.85
    assert type(answer.to_records()[0]["label"]) is int


def test_as_many_rows_as_classes(fit):
    trained = fit(dataset_of({"a": np.eye(3)}, ["x", "y", "z"]))
    answer = trained.predictor(threads=1).predict({"a": np.eye(3)})
    assert np.isfinite(answer.probabilities).all()
    assert answer.prediction_set.all()


def test_uint8_large_and_offset_features_do_as_well_as_clean_ones(fit):
    def rough(dataset):
        views = arrays(dataset)
        return {
            "image": (views["image"] * 24 + 128).clip(0, 255).astype(np.uint8),
            "caption": views["caption"] * 1e4,
            "sound": views["sound"] / 100 + 1e6,
        }

    clean, awkward = fit(TRAINING), fit(dataset_of(rough(TRAINING), TRAINING.labels))
    for name, values in rough(TEST).items():
        expected = accuracy(clean, {name: arrays(TEST)[name]})
        assert accuracy(awkward, {name: values}) == pytest.approx(expected, abs=0.03)


def test_training_rows_may_lack_views(fit):
    views = arrays(blobs(300))
    for place, values in enumerate(views.values()):
        values[place::3] = np.nan  # No row is complete.
    assert accuracy(fit(dataset_of(views, blobs(300).labels)), arrays(TEST)) > 0.95


@pytest.mark.parametrize(
    ("views", "labels", "words"),
    [
        ({"a": np.eye(4)}, [7] * 4, "every label is 7"),
        ({"a": np.eye(2), "b": np.full((2, 2), np.nan)}, [0, 1], "view 'b' has no finite value"),
        ({"a": [[0, 1], [np.inf, 0], [1, 1]]}, [0, 1, 1], "row 2 of the data, view 'a'"),
        ({"a": np.empty((0, 2))}, [], "no rows"),
    ],
)
def test_data_that_cannot_be_learnt_is_named(fit, views, labels, words):
    with pytest.raises(ViewfuseError, match=words):
        fit(dataset_of(views, labels))


def test_copies_of_rows_count_once(fit):
    with pytest.warns(UserWarning, match="150 rows repeat others exactly"):
        doubled = fit(Dataset.join([TRAINING, TRAINING]))
    assert doubled.files[GRAPH] == fit(TRAINING).files[GRAPH]


def test_rows_that_are_equal_by_chance_keep_their_numbers(fit):
    answers = np.repeat([[0.0], [1.0]], 300, axis=0)
    trained = fit(dataset_of({"answer": answers}, [0] * 270 + [1] * 30 + [0] * 30 + [1] * 270))
    assert trained.manifest.figures["rows"] == 600
    assert trained.predictor().predict({"answer": [[0]]}).probabilities[0, 0] > 0.8


@pytest.mark.parametrize("extreme", [-9999, 1e36])
def test_one_extreme_cell_does_not_erase_its_feature(fit, extreme):
    def halves(rows, seed):
        values = np.random.default_rng(seed).normal(size=(rows, 3))
        return values, (values[:, 0] > 0).astype(int)

    values, labels = halves(300, 0)
    values[7, 0] = extreme
    with pytest.warns(UserWarning, match="view 'a' has extreme values in 1 of its features"):
        trained = fit(dataset_of({"a": values}, labels))
    values, labels = halves(300, 1)
    assert (trained.predictor().predict({"a": values}).label == labels).mean() > 0.9
    assert not nodes_on_cpu(trained.files[GRAPH])


def test_a_feature_that_spans_many_powers_of_ten(fit):
    def doses(rows, seed):
        labels = np.arange(rows) % 2
        return {"a": 10 ** np.random.default_rng(seed).normal(4 * labels - 6, 1)[:, None]}, labels

    with pytest.warns(UserWarning, match="taken as a logarithm"):
        predictor = fit(dataset_of(*doses(300, 0))).predictor()
    views, labels = doses(300, 1)
    assert (predictor.predict(views).label == labels).mean() > 0.93


def test_a_model_that_learnt_nothing_is_warned_of(fit):
    with pytest.warns(UserWarning, match="no better than a guess"):
        fit(dataset_of(arrays(blobs(400)), np.arange(400) % 2))

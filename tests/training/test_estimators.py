"""The classifiers in scikit-learn's own tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

from tests.support.synthetic import arrays, blobs
from viewfuse import Predictor, ViewfuseError
from viewfuse_training import ETPClassifier, MGPClassifier, Views

TRAINING, TEST = blobs(210), blobs(90, seed=1)


def frame(dataset):
    views = arrays(dataset).items()
    return pd.DataFrame({f"{name}.f{i}": c for name, v in views for i, c in enumerate(v.T)})


@pytest.mark.parametrize("kind", [MGPClassifier, ETPClassifier])
def test_fit_predict_and_save(kind, tmp_path):
    model = clone(kind(random_state=2, device="cpu"))
    with pytest.raises(NotFittedError):
        model.predict(arrays(TEST))
    assert model.fit(arrays(TRAINING), TRAINING.labels) is model
    assert model.classes_.tolist() == ["gull", "tern", "wren"]
    assert model.score(arrays(TEST), TEST.labels) > 0.95
    model.save(tmp_path)
    expected = Predictor.load(tmp_path, device="cpu").predict(arrays(TEST)).probabilities
    for copy in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.predict_proba(arrays(TEST)), expected, atol=1e-6)


def test_a_dict_a_list_and_a_frame_give_one_model():
    def probabilities(training, test):
        return MGPClassifier(device="cpu").fit(training, TRAINING.labels).predict_proba(test)

    expected = probabilities(arrays(TRAINING), arrays(TEST))
    lists = [list(arrays(data).values()) for data in (TRAINING, TEST)]
    np.testing.assert_allclose(probabilities(*lists), expected, atol=1e-6)
    backwards = frame(TEST).iloc[:, ::-1]
    np.testing.assert_allclose(probabilities(frame(TRAINING), backwards), expected, atol=1e-6)


@pytest.mark.parametrize("labels", [[True, False], [10, 9], [2.0, 1.0], ["10", "9"]], ids=str)
def test_labels_keep_their_type_and_scikit_learns_order(labels):
    data = blobs(120, classes=labels)
    model = MGPClassifier(device="cpu").fit(arrays(data), data.labels)
    assert model.classes_.tolist() == sorted(labels)
    assert model.predict(arrays(data)).dtype == data.labels.dtype
    assert model.score(arrays(data), data.labels) > 0.95


@pytest.mark.parametrize("kind", [MGPClassifier, ETPClassifier])
def test_cross_validation(kind):
    scores = cross_val_score(kind(device="cpu"), Views(arrays(TRAINING)), TRAINING.labels, cv=2)
    assert scores.min() > 0.9


def test_grid_search_on_a_frame():
    grid = {"settings": [{"mgp": {"basis_points": points}} for points in (2, 100)]}
    search = GridSearchCV(MGPClassifier(device="cpu"), grid, cv=2, scoring="neg_log_loss")
    search.fit(frame(TRAINING), TRAINING.labels)
    assert search.best_params_ == {"settings": {"mgp": {"basis_points": 100}}}
    assert search.predict_proba(frame(TEST)).shape == (90, 3)


def test_a_bad_setting_is_named():
    with pytest.raises(ViewfuseError, match="coverage"):
        MGPClassifier(coverage=95).fit(arrays(TRAINING), TRAINING.labels)


def test_filled_cells_are_warned_of():
    gappy = frame(TRAINING)
    gappy.iloc[3, 2] = gappy.iloc[9, 0] = np.nan
    with pytest.warns(UserWarning, match="^2 empty cells"):
        model = MGPClassifier(device="cpu").fit(gappy, TRAINING.labels)
    with pytest.warns(UserWarning, match="^2 empty cells"):
        model.predict(gappy)


def test_predictor_matches_a_frames_columns_by_name_or_refuses(tmp_path):
    MGPClassifier(device="cpu", random_state=None).fit(frame(TRAINING), TRAINING.labels).save(
        tmp_path
    )
    predictor, sound = Predictor.load(tmp_path, device="cpu"), arrays(TEST)["sound"]
    expected = predictor.predict({"sound": sound}).to_records()
    for names in (["f2", "f1", "f0"], ["F2", "F1", "F0"], ["sound.f2", "sound.f1", "sound.f0"]):
        backwards = pd.DataFrame(sound[:, ::-1], columns=names)
        assert predictor.predict({"sound": backwards}).to_records() == expected
    assert predictor.predict({"sound": pd.DataFrame(sound)}).to_records() == expected
    with pytest.raises(ViewfuseError, match="view 'sound' lacks 1 column"):
        predictor.predict({"sound": pd.DataFrame(sound, columns=["f1", "f0", "g2"])})


def test_a_setting_that_an_argument_would_override_is_refused():
    with pytest.raises(ViewfuseError, match="'ood_rate' is set by"):
        MGPClassifier(settings={"ood_rate": 0.01}).fit(arrays(TRAINING), TRAINING.labels)


def test_predictor_refuses_frames_whose_ids_come_in_different_orders(mgp_artifact):
    ids = [f"row{number}" for number in range(len(TEST))]
    frames = {name: pd.DataFrame(values, index=ids) for name, values in arrays(TEST).items()}
    with pytest.raises(ViewfuseError, match="same index in different orders"):
        Predictor.load(mgp_artifact).predict(frames | {"sound": frames["sound"][::-1]})

"""The classifiers in scikit-learn's own tools."""

import os
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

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
    with pytest.raises(ViewfuseError, match=r"unknown column 'sound.g2'.*'sound.f2'"):
        predictor.predict({"sound": pd.DataFrame(sound, columns=["f1", "f0", "g2"])})


def test_a_setting_that_an_argument_would_override_is_refused():
    with pytest.raises(ViewfuseError, match="'ood_rate' is set by"):
        MGPClassifier(settings={"ood_rate": 0.01}).fit(arrays(TRAINING), TRAINING.labels)


def test_predictor_refuses_frames_whose_ids_come_in_different_orders(mgp_artifact):
    ids = [f"row{number}" for number in range(len(TEST))]
    frames = {name: pd.DataFrame(values, index=ids) for name, values in arrays(TEST).items()}
    with pytest.raises(ViewfuseError, match="same index in different orders"):
        Predictor.load(mgp_artifact).predict(frames | {"sound": frames["sound"][::-1]})


@pytest.mark.parametrize("index", [range(len(TEST)), [f"s{n}" for n in range(len(TEST))]])
def test_views_or_labels_in_another_order_are_refused(index):
    X, y = frame(TEST).set_axis(index), pd.Series(TEST.labels, index=index)
    views = {
        "image": X.iloc[:, :8],
        "other": pd.DataFrame(index=X.index + X.index),
        "sound": X[::-1],
    }
    for fit in (
        lambda: MGPClassifier().fit(X, y.sort_values()),
        lambda: MGPClassifier().fit(X.sort_values("sound.f0"), y.to_frame()),
        lambda: MGPClassifier().fit(views, TEST.labels),
        lambda: Views(views),
    ):
        with pytest.raises(ViewfuseError, match="same index in different orders"):
            fit()


def test_a_pipeline_keeps_the_views_or_says_that_it_does_not():
    pipeline, X = make_pipeline(StandardScaler(), MGPClassifier(device="cpu")), frame(TEST)
    model = pipeline.set_output(transform="pandas").fit(X, TEST.labels)[-1]
    assert [view.name for view in model.manifest_.views] == list(TEST.views)
    assert (model.n_features_in_, model.feature_names_in_.tolist()) == (16, list(X.columns))
    model.predict(X)
    with pytest.raises(ViewfuseError, match="device: expected"):
        model.set_params(device="abacus").predict(X)
    with pytest.warns(UserWarning, match="all its columns form one view"):
        model.set_params(device="cpu").fit(X.to_numpy(), TEST.labels)
    assert not hasattr(model, "feature_names_in_")


def test_groups_reach_training_and_the_training_table_is_a_valid_request(tmp_path):
    table = frame(TEST).assign(subject=np.arange(len(TEST)) // 3, bird=TEST.labels)
    model = MGPClassifier(device="cpu").fit(table.drop(columns="bird"), table["bird"], "subject")
    assert (model.manifest_.columns.label, model.manifest_.columns.group) == ("bird", "subject")
    model.save(tmp_path)
    found = Predictor.load(tmp_path, device="cpu").predict(table.to_dict("records"))
    np.testing.assert_allclose(found.probabilities, model.predict_proba(frame(TEST)), atol=1e-5)
    with pytest.raises(ViewfuseError, match="in the groups"):
        model.fit(frame(TEST), TEST.labels, groups=[1, 2])


# An array of one dimension is a view, of texts or of one feature. The other check skips itself.
NOT_MET = ("check_fit1d", "check_array_api_input")
# The others fit many models, which takes half a minute: set VIEWFUSE_ALL_CHECKS to run them too.
QUICK = ("complex", "empty", "unfitted", "params", "tag", "1sample", "predict1d", "n_features_in")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "kind", [MGPClassifier, ETPClassifier][: 1 + ("VIEWFUSE_ALL_CHECKS" in os.environ)]
)
def test_scikit_learns_own_checks(kind):
    for estimator, check in estimator_checks_generator(kind(device="cpu")):
        name = check.func.__name__
        chosen = "VIEWFUSE_ALL_CHECKS" in os.environ or any(word in name for word in QUICK)
        if chosen and name not in NOT_MET:
            check(estimator)

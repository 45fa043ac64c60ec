"""New rows and new classes, folded into an MGP."""

import numpy as np
import pytest

from tests.support.gaps import answers, view_of
from tests.support.synthetic import arrays, blobs, dataset_of, nll
from viewfuse import ViewfuseError
from viewfuse.artifact.folder import state_folder
from viewfuse.artifact.store import STATE, Artifact
from viewfuse.artifact.versions import keep_versions
from viewfuse.data.dataset import Dataset
from viewfuse_training.pipeline import train, update
from viewfuse_training.settings import parse_settings

BIRDS = ("gull", "tern", "wren", "auk")
STREAMED = {"sample_rows": 400, "mgp": {"basis_points": 150}}


def fitted(data, folder, **fields):
    return train(data, parse_settings(fields), device="cpu").save(folder)


def answer(trained, data):
    return trained.predictor(threads=1).predict(arrays(data))


@pytest.mark.parametrize(("rows", "fields"), [(500, {}), (4000, STREAMED)], ids=["small", "large"])
def test_an_update_with_the_rest_is_as_good_as_training_on_all(tmp_path, rows, fields):
    data, test = blobs(rows, spread=1.8), blobs(3000, seed=1, spread=1.8)
    parent = fitted(data.take(slice(rows // 2)), tmp_path / "half", **fields)
    updated = update(parent, data.take(slice(rows // 2, None)), device="cpu")
    found = answer(updated, test)
    whole = answer(train(data, parse_settings(fields), device="cpu"), test)
    assert nll(found, test.labels) < nll(whole, test.labels) + 0.015
    assert 0.02 < found.ood.mean() < 0.09
    assert updated.manifest.parent == parent.manifest.version
    assert updated.manifest.figures["rows"] == rows


@pytest.mark.parametrize(("rows", "fields"), [(400, {}), (4000, STREAMED)], ids=["small", "large"])
def test_thirty_rows_teach_a_class_that_was_flagged_before(tmp_path, rows, fields):
    data, test = blobs(rows, classes=BIRDS), blobs(2000, seed=1, classes=BIRDS)
    new, is_new = data.take(np.flatnonzero(data.labels == "auk")[:30]), test.labels == "auk"
    old = train(data.take(data.labels != "auk"), parse_settings(fields), device="cpu")
    before, after = answer(old, test), answer(update(old.save(tmp_path), new, device="cpu"), test)
    assert before.ood[is_new].mean() > 0.5
    assert after.classes == BIRDS
    right_before, right = before.label == test.labels, after.label == test.labels
    assert right[is_new].mean() > 0.85
    assert right[~is_new].mean() > right_before[~is_new].mean() - 0.005
    assert 0.02 < after.ood.mean() < 0.09
    assert after.prediction_set[test.labels[:, None] == np.array(BIRDS)].mean() > 0.93


def test_the_state_stays_bounded_over_many_updates_in_place(tmp_path):
    fields = {"sample_rows": 200, "mgp": {"basis_points": 60}}
    artifact, sizes = fitted(blobs(500), tmp_path, **fields), set()
    for seed in range(1, 4):
        artifact = update(artifact, blobs(300, seed=seed), device="cpu").save(tmp_path)
        sizes.add(artifact.manifest.files[STATE].size)
    assert max(sizes) < 1.05 * min(sizes)
    assert artifact.manifest.figures["rows"] == 1400
    assert artifact.manifest.figures["held_out_accuracy"] > 0.95
    keep_versions(tmp_path, 1)
    assert len(list(state_folder(tmp_path).glob("state-*"))) == 1


@pytest.mark.parametrize("fields", [{}, STREAMED], ids=["small", "large"])
@pytest.mark.parametrize("factor", [1e3, 1e30])
def test_far_outliers_do_not_spoil_an_update(tmp_path, fields, factor):
    parent = fitted(blobs(500), tmp_path, **fields)
    new, test = blobs(40, seed=2), blobs(500, seed=1)
    new.views["sound"].values[:3, 0] *= factor
    assert (answer(update(parent, new, device="cpu"), test).label == test.labels).mean() > 0.96


@pytest.mark.parametrize("fields", [{}, STREAMED], ids=["small", "large"])
def test_a_new_category_is_learnt(tmp_path, fields):
    def sales(towns, rows, seed):
        random = np.random.default_rng(seed)
        town = random.choice(towns, rows)
        view = view_of([town, random.normal(size=rows)])
        return Dataset({"sale": view}, np.isin(town, ["Ayr", "Rye"]))

    parent = fitted(sales(["Ayr", "Bath", "Ely"], 500, 0), tmp_path, **fields)
    test = sales(["Ayr", "Bath", "Ely", "Rye", "Wem"], 400, 2)
    found = answers(update(parent, sales(["Rye", "Wem"], 120, 1), device="cpu").predictor(), test)
    assert (found.label == test.labels).all()
    assert not any(found.filled)


@pytest.mark.parametrize("label", ["wren.", "\uff57ren"])
def test_a_label_that_is_almost_a_known_one_makes_no_new_class(mgp_artifact, label):
    new = blobs(9, seed=2)
    new = dataset_of(arrays(new), [label if own == "wren" else own for own in new.labels])
    assert len(update(Artifact.open(mgp_artifact), new, device="cpu").manifest.classes) == 3


def test_a_rare_class_is_counted_and_not_estimated():
    data = blobs(1500, classes=BIRDS)
    data = data.take((data.labels != "auk") | (np.cumsum(data.labels == "auk") <= 17))
    manifest = train(data, parse_settings(STREAMED), device="cpu").manifest
    assert manifest.figures["class_counts"] == [(data.labels == c).sum() for c in manifest.classes]


def test_one_row_with_one_view_is_an_update(mgp_artifact):
    row = dataset_of({"image": arrays(blobs(1, seed=5))["image"]}, blobs(1, seed=5).labels)
    test = blobs(300, seed=1)
    found = answer(update(Artifact.open(mgp_artifact), row, device="cpu"), test)
    assert (found.label == test.labels).mean() > 0.96


def test_an_etp_and_a_model_with_no_state_must_be_retrained(etp_artifact, tmp_path):
    bare = fitted(blobs(), tmp_path, keep_state=False)
    for parent, words in ((Artifact.open(etp_artifact), "it is an ETP"), (bare, "no update state")):
        with pytest.raises(ViewfuseError, match=f"{words}.*Retrain"):
            update(parent, blobs(30), device="cpu")


def test_rows_of_another_width_are_refused(mgp_artifact):
    with pytest.raises(ViewfuseError, match="'sound'"):
        update(Artifact.open(mgp_artifact), blobs(30, widths={"sound": 4}), device="cpu")


def test_rows_that_the_model_has_are_not_learnt_again(mgp_artifact):
    parent = Artifact.open(mgp_artifact)
    with pytest.raises(ViewfuseError, match="already learnt every one"):
        update(parent, blobs(), device="cpu")
    with pytest.warns(UserWarning, match="240 rows repeat"):
        updated = update(parent, Dataset.join([blobs(), blobs(30, seed=4)]), device="cpu")
    assert updated.manifest.figures["rows"] == 270

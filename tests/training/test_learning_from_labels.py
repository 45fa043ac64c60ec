"""Rows that were picked for being strange, and labels that are spelt another way."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.synthetic import arrays, blobs
from viewfuse import Predictor, ViewfuseError
from viewfuse.artifact.store import Artifact
from viewfuse.data import read_dataset
from viewfuse.data.dataset import Dataset
from viewfuse.progress import Progress
from viewfuse_training.pipeline import update
from viewfuse_training.prepare.twins import warn_of_twins


def scattered(rows, seed):
    data, random = blobs(rows, seed=seed), np.random.default_rng(seed)
    views = {
        name: replace(view, values=view.values + random.normal(0, 4, view.values.shape))
        for name, view in data.views.items()
    }
    return replace(data, views=views)


def test_picked_rows_set_no_threshold_now_or_in_later_updates(mgp_artifact, tmp_path):
    parent, strange = Artifact.open(mgp_artifact), scattered(100, seed=1)
    picked = replace(strange, sampled=np.zeros(100, bool))
    child = update(parent, picked, device="cpu").save(tmp_path)
    later = update(child, blobs(10, seed=2), device="cpu")
    assert later.manifest.figures["rows"] == parent.manifest.figures["rows"] + 110
    assert later.manifest.calibration.rows == parent.manifest.calibration.rows + 10

    def flagged(predictor):
        return predictor.predict(arrays(scattered(500, seed=3))).ood.mean()

    naive = update(parent, strange, device="cpu").predictor()
    assert flagged(Predictor.load(tmp_path, device="cpu")) > flagged(naive) + 0.3


def test_the_mark_is_read_as_spreadsheets_save_it_and_is_no_feature(tmp_path):
    def read(*marks):
        lines = [f"{'ab'[n % 2]},{n}.5,{mark},0.01" for n, mark in enumerate(marks)]
        (tmp_path / "t.csv").write_text("\n".join(["label,x,random_draw,chance_kept", *lines]))
        return read_dataset(tmp_path / "t.csv", purpose="train")

    data = read("true", "FALSE", "1", "0", "")
    assert [view.features for view in data.views.values()] == [("x",)]
    joined = Dataset.join([data.take(slice(4, 0, -1)), replace(data, sampled=None).take([1])])
    assert joined.sampled.tolist() == [True, False, True, False, True]
    with pytest.raises(ViewfuseError, match=r"random_draw.*expected true or false, got 'maybe'"):
        read("true", "maybe")


def test_an_update_names_the_twins_of_its_new_classes(mgp_artifact):
    parent, rows = Artifact.open(mgp_artifact), blobs(60, seed=4)
    first, second, _ = parent.manifest.classes
    names = {first: f"{first}s.", second: "Sterna"}
    rows = replace(rows, labels=np.array([names.get(label, label) for label in rows.labels]))
    with pytest.warns(UserWarning, match="look like old ones") as caught:
        update(parent, rows, device="cpu")
    text = " ".join(str(warning.message) for warning in caught)
    assert f"'{first}s.' and '{first}' are spelt alike" in text
    assert f"'Sterna' and '{second}' are one class to the old model" in text


@pytest.mark.filterwarnings("error")
def test_a_class_that_is_really_new_is_no_twin(mgp_artifact):
    parent = Artifact.open(mgp_artifact)
    name = f"{parent.manifest.classes[0]}2"
    rows = replace(scattered(30, seed=5), labels=np.full(30, name))
    warn_of_twins(parent, rows, [name], Progress())

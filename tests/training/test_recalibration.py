"""`calibrate` gives a stored model new thresholds, and leaves its probabilities alone."""

from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest

from tests.formats.record import instances_of, rows
from tests.support.command import viewfuse
from tests.support.synthetic import CLASSES, arrays, blobs, dataset_of, save_npz
from viewfuse import Predictor
from viewfuse.artifact.store import Artifact, write_artifact
from viewfuse.data.source import Source
from viewfuse.errors import DataError, SettingsError
from viewfuse.progress import Progress
from viewfuse_training.pipeline import train, update
from viewfuse_training.recalibration import recalibrate
from viewfuse_training.settings import Settings

HOME = blobs(240)


@pytest.fixture(scope="module", params=["mgp", "etp"])
def model(request, tmp_path_factory):
    trained = train(HOME, Settings(method=request.param), device="cpu")
    return trained.save(tmp_path_factory.mktemp("model"))


def new_site(count, seed):
    return blobs(count, seed=seed, spread=1.6)


def shaken(rows, jitter):
    normal = np.random.default_rng(0).normal
    return dataset_of({name: normal(v, jitter) for name, v in arrays(rows).items()}, rows.labels)


def calibrated(parent, data, folder, **changes):
    return write_artifact(folder, *recalibrate(parent, Source.of(data), changes, "cpu", Progress()))


def test_rows_of_a_new_site_restore_the_promises_there(model, tmp_path):
    child, test = calibrated(model, new_site(1000, 1), tmp_path), new_site(3000, 2)
    before, after = (Predictor.load(a.path).predict(arrays(test)) for a in (model, child))
    truth = test.labels[:, None] == np.array(CLASSES)
    assert before.ood.mean() > 0.5
    for flags in (after.ood, after.conflict, after.view_ood):
        assert 0.025 < flags.mean() < 0.075
    assert ((after.prediction_set & truth).sum(0) / truth.sum(0)).min() > 0.91
    np.testing.assert_allclose(after.probabilities, before.probabilities, atol=1e-6)
    assert child.manifest.parent == model.manifest.version


def test_a_decision_can_be_set_and_changed_without_the_graph_growing(model, tmp_path):
    rows, test = new_site(1000, 1), new_site(3000, 2)
    strict = calibrated(model, rows, tmp_path / "a", max_error=0.1, min_recall={"tern": 0.95})
    answer = Predictor.load(strict.path).predict(arrays(test))
    wrong = answer.label != test.labels
    assert wrong[~answer.refer].mean() < 0.1 < wrong.mean()
    assert answer.refer[answer.ood].all()
    missed = wrong[test.labels == "tern"]
    assert binomtest(int(missed.sum()), len(missed), 0.05, "greater").pvalue > 0.05
    assert answer.prediction_set[answer.label[:, None] == np.array(CLASSES)].all()
    lax = calibrated(strict, rows, tmp_path / "b", max_error=0.9)  # Any one view meets this.
    answer = Predictor.load(lax.path).predict(arrays(test))
    trusted = ~answer.prediction_set.all(1)  # A row with no trusted view is referred in any case.
    assert (answer.refer == answer.ood)[trusted].all()
    assert len(lax.read("graph.onnx")) == len(strict.read("graph.onnx"))
    plain = calibrated(lax, rows, tmp_path / "c", max_error=False).manifest.calibration
    assert (plain.max_error, plain.min_recall) == (None, {"tern": 0.95})


def test_a_row_with_a_broken_view_is_referred_like_one_that_lacks_it(model, tmp_path):
    child = calibrated(model, blobs(300, seed=1), tmp_path, max_error=0.02)
    predictor, views = Predictor.load(child.path), arrays(blobs(300, seed=2))
    weak = {"sound": views["sound"]}
    alone = predictor.predict(weak)
    broken = predictor.predict({name: 1000 * values for name, values in views.items()} | weak)
    doubted = alone.refer & ~alone.ood & ~broken.ood
    assert (doubted & ~predictor.predict(views).refer).sum() > 10
    assert broken.refer[doubted].all()


def test_a_row_with_a_broken_view_keeps_the_recall_of_one_that_lacks_it(model, tmp_path):
    child = calibrated(model, blobs(600, seed=1), tmp_path, min_recall={"tern": 0.95})
    predictor, views = Predictor.load(child.path), arrays(blobs(600, seed=2))
    weak = {"sound": views["sound"]}
    alone = predictor.predict(weak)
    broken = predictor.predict({name: 1000 * values for name, values in views.items()} | weak)
    boosted = (alone.label == "tern") & (alone.probabilities.argmax(1) != CLASSES.index("tern"))
    boosted &= ~alone.ood
    assert boosted.sum() > 10
    assert (broken.label[boosted] == "tern").all()


@pytest.mark.parametrize(
    ("jitter", "words"), [(0, "540 rows repeat"), (1e-3, "540 rows are copies")]
)
def test_copies_among_the_new_rows_do_not_back_a_promise(model, tmp_path, jitter, words):
    rows = shaken(blobs(60, seed=1).take(np.arange(600) // 10), jitter)
    with pytest.warns(UserWarning, match=words):
        child = calibrated(model, rows, tmp_path, max_error=0.01)
    assert Predictor.load(child.path).predict(arrays(rows)).refer.all()


def test_a_view_that_the_new_rows_lack_is_named_and_keeps_a_usual_flag(model, tmp_path):
    rows = blobs(300, seed=1)
    views = arrays(rows) | {"sound": arrays(rows)["sound"] * np.nan}
    with pytest.warns(UserWarning, match="too few of these rows have the views 'sound'"):
        child = calibrated(model, dataset_of(views, rows.labels), tmp_path)
    flags = Predictor.load(child.path).predict(arrays(blobs(1000, seed=2))).view_ood
    assert 0.01 < flags[:, -1].mean() < 0.1


def test_balanced_costs_do_not_favour_a_class_that_the_new_rows_lack(model, tmp_path):
    rows = new_site(300, 1)
    with pytest.warns(UserWarning, match=r"'wren' \(0\)"):
        child = calibrated(model, rows.take(rows.labels != "wren"), tmp_path, costs="balanced")
    before, after = (Predictor.load(a.path).predict(arrays(rows)) for a in (model, child))
    assert (after.label == before.label).all()


def test_an_update_keeps_the_rates_of_a_site(tmp_path):
    site = calibrated(train(HOME, device="cpu").save(tmp_path), new_site(1000, 1), tmp_path)
    updated = update(site, blobs(9, seed=3), device="cpu").predictor()
    assert 0.03 < updated.predict(arrays(new_site(3000, 2))).ood.mean() < 0.075


def test_a_class_that_a_site_lacks_keeps_its_coverage_after_an_update(tmp_path):
    def twins(count, seed):
        rows = blobs(3 * count, seed=seed)
        return dataset_of(arrays(rows.take(rows.labels == "tern")), ["twin"] * count)

    site = calibrated(train(HOME, device="cpu").save(tmp_path), blobs(400, seed=1), tmp_path)
    with pytest.warns(UserWarning, match="twin"):
        updated = update(site, twins(40, 2), device="cpu").predictor()
    # 40 rows fix a class's coverage within about 3.5 points.
    assert updated.predict(arrays(twins(300, 3))).prediction_set[:, -1].mean() > 0.85


def test_the_printed_accuracy_is_that_of_the_labels_that_costs_give(model, tmp_path):
    rows = new_site(300, 1)
    child = calibrated(model, rows, tmp_path, costs={"wren": 1000})
    right = Predictor.load(child.path).predict(arrays(rows)).label == rows.labels
    assert child.manifest.figures["held_out_accuracy"] == pytest.approx(right.mean(), abs=1e-3)


def test_learnt_rows_too_few_rows_and_other_settings_are_refused(model, tmp_path):
    with pytest.raises(DataError, match="learnt 100% of these rows"):
        calibrated(model, HOME, tmp_path)
    with pytest.raises(DataError, match="learnt 100% of these rows"), pytest.warns(match="repeat"):
        calibrated(model, HOME.take(np.arange(480) // 2), tmp_path)
    with pytest.warns(UserWarning, match="rounded or saved again"):
        calibrated(model, shaken(HOME, 1e-4), tmp_path / "rounded")
    with pytest.raises(DataError, match=r"need 99 different rows or more .* there are 60"):
        calibrated(model, new_site(60, 1), tmp_path, coverage=0.99)
    with pytest.raises(SettingsError, match="cannot change 'mgp'"):
        calibrated(model, new_site(60, 1), tmp_path, mgp={"basis_points": 7})


@pytest.mark.parametrize("method", ["mgp", "etp"])
def test_an_artifact_of_format_1_takes_new_rates_twice(method, tmp_path):
    old = Artifact.open(Path(__file__).parents[1] / "formats" / "1" / method)
    first, second = (rows(method, 600, seed) for seed in (5, 6))
    with pytest.warns(UserWarning, match=r"\d+ rows are left out, since the model has no class"):
        child = calibrated(old, first, tmp_path / "a", ood_rate=0.3)
    child = calibrated(child, first.take(first.labels != "auk"), tmp_path / "b", ood_rate=0.2)
    asked = instances_of(second.take(second.labels != "auk"))
    before, after = (Predictor.load(a.path).predict(asked) for a in (old, child))
    assert 0.13 < after.ood.mean() < 0.27
    np.testing.assert_allclose(after.probabilities, before.probabilities, atol=1e-6)
    assert (after.view_label == before.view_label).all()
    if method == "mgp":
        assert "auk" in update(child, second.take(slice(60)), device="cpu").manifest.classes


def test_the_command_reads_a_config_and_inspect_states_the_decision(tmp_path):
    train(HOME, device="cpu").save(tmp_path / "model")
    (tmp_path / "c.toml").write_text("max_error = 0.2\n[min_recall]\nwren = 0.8\n")
    data, model = save_npz(tmp_path / "new.npz", new_site(300, 1)), tmp_path / "model"
    done = viewfuse("calibrate", model, data, "--out", model, "--config", tmp_path / "c.toml")
    assert "max_error of 0.2 refers" in done.stderr
    said = viewfuse("inspect", model).stdout
    assert "at most 20.0% errors" in said
    assert "at least 80.0% of the rows of class wren" in said

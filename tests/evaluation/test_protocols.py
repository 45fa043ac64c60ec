import numpy as np
import pytest
from scipy.special import softmax

from tests.support.schema import categories
from viewfuse.batch import Batch
from viewfuse.schema.views.image import ImageView
from viewfuse.schema.views.text import TextView
from viewfuse.schema.views.vector import VectorView
from viewfuse_evaluation.damage.perturbations import add_noise, drop_views, make_conflict
from viewfuse_evaluation.protocols import Protocols

CLASSES = 4


def generator():
    return np.random.default_rng(0)


def one_hot_rows(views, rows=400, present=None):
    """Every view shows the label exactly, so any damage can be seen."""
    labels = np.arange(rows) % CLASSES
    present = np.ones((rows, views), dtype=bool) if present is None else present
    specs = [
        VectorView(name=f"v{view}", width=CLASSES, low=(0,) * CLASSES, high=(1,) * CLASSES)
        for view in range(views)
    ]
    inputs = tuple(np.eye(CLASSES)[labels] * column[:, None] for column in present.T)
    return specs, Batch(inputs, present), labels


def some_missing(rows, views):
    present = np.random.default_rng(5).random((rows, views)) < 0.6
    present[~present.any(axis=1), 0] = True
    return present


def changed(before, after):
    pairs = zip(before.inputs, after.inputs, strict=True)
    return np.stack([(old != new).any(axis=1) for old, new in pairs], axis=1)


def voter(batch):
    votes = sum(batch.inputs)
    return {
        "probabilities": softmax(5 * votes, axis=1),
        "conflict_score": batch.present.sum(axis=1) - votes.max(axis=1),
        "ood_score": -np.hstack(batch.inputs).min(axis=1),
        "view_weights": batch.present / batch.present.sum(axis=1, keepdims=True),
    }


def noisy_view(spec, values, level):
    batch = Batch((values,), np.ones((len(values), 1), dtype=bool))
    return add_noise([spec], batch, True, level, generator()).inputs[0]


def test_noise_follows_each_training_range_and_is_not_clipped():
    spec = VectorView(name="v", width=3, low=(0, 1e6, 7), high=(1, 1e6 + 50, 7))
    clean = np.tile([0.5, 1e6, 7], (20_000, 1))
    noise = noisy_view(spec, clean, 2.0) - clean
    assert noise.std(axis=0) == pytest.approx([2, 100, 0], rel=0.03)
    assert noise.mean(axis=0) / [2, 100, 1] == pytest.approx(0, abs=0.03)


def test_noise_keeps_categories_valid():
    spec = VectorView(
        name="v", width=1, low=(0,), high=(3,), columns=categories({0: tuple("abcd")})
    )
    noisy = noisy_view(spec, np.zeros((20_000, 1)), 0.4)
    assert set(noisy.ravel()) == {0, 1, 2, 3}
    assert (noisy != 0).mean() == pytest.approx(0.4 * 3 / 4, abs=0.02)


def test_noise_keeps_images_valid():
    spec = ImageView(name="v", width=48, image_shape=(4, 4, 3))
    grey = np.full((200, 4, 4, 3), 128, dtype=np.uint8)
    assert noisy_view(spec, grey, 0.1).std() == pytest.approx(25.5, rel=0.05)
    strong = noisy_view(spec, grey, 10)
    assert strong.dtype == np.uint8
    assert np.isin(strong, (0, 255)).mean() > 0.9


def test_noise_keeps_the_padding_and_frame_of_texts():
    spec = TextView(name="v", width=5)
    texts = np.array([[101, 7, 8, 9, 102], [101, 5, 102, -1, -1]] * 100)
    noisy, words = noisy_view(spec, texts, 1.0), (texts >= 0) & (texts < 100)
    assert np.array_equal(noisy[~words], texts[~words])
    assert set(noisy[words]) == {5, 7, 8, 9}
    assert (noisy != texts)[words].mean() == pytest.approx(0.75, abs=0.07)


def test_noise_leaves_missing_views_and_the_callers_rows_alone():
    specs, batch, _ = one_hot_rows(3, present=some_missing(400, 3))
    noisy = add_noise(specs, batch, np.array([True, True, False]), 1.0, generator())
    assert np.array_equal(changed(batch, noisy), batch.present & [True, True, False])


def test_views_are_dropped_half_the_time_and_one_is_kept():
    _, batch, _ = one_hot_rows(2, rows=20_000)
    kept = drop_views(batch, generator()).present
    assert np.bincount(kept @ [1, 2]) / 20_000 == pytest.approx([0, 3 / 8, 3 / 8, 1 / 4], abs=0.015)


def test_dropping_never_brings_back_a_view_that_was_missing():
    _, batch, _ = one_hot_rows(3, present=some_missing(400, 3))
    dropped = drop_views(batch, generator())
    assert dropped.present.any(axis=1).all()
    assert not (dropped.present & ~batch.present).any()
    assert np.array_equal(np.stack(dropped.inputs, axis=1).any(axis=2), dropped.present)


@pytest.mark.parametrize("present", [None, some_missing(1000, 3)], ids=["whole", "some missing"])
def test_conflict_replaces_one_view_of_two_rows_in_five(present):
    specs, batch, labels = one_hot_rows(3, 1000, present)
    damaged = make_conflict(specs, batch, labels, generator())
    able = batch.present.sum(axis=1) > 1
    views = np.stack(damaged.batch.inputs, axis=1)
    noisy = ~np.isin(views, (0, 1)).all(axis=2)
    foreign = batch.present & ~noisy & (views.argmax(axis=2) != labels[:, None])
    assert damaged.replaced.sum() == round(0.4 * able.sum())
    assert np.array_equal(foreign.sum(axis=1), damaged.replaced & able)
    assert np.array_equal(views.any(axis=2), batch.present)
    assert 0.01 < noisy.any(axis=1).mean() <= 0.1
    assert (noisy.sum(axis=1) < batch.present.sum(axis=1)).all()
    assert not changed(batch, damaged.batch)[damaged.untouched].any()
    assert damaged.untouched.sum() > 0.5 * able.sum()


@pytest.mark.parametrize(
    ("views", "choices", "possible"), [(1, 1, 1), (3, 3, 3), (6, 20, 20), (12, 10, 924)]
)
def test_noise_hits_half_the_views_and_each_equally_often(views, choices, possible):
    specs, batch, labels = one_hot_rows(views)
    seen = []

    def model(noisy):
        seen.append(changed(batch, noisy))
        return voter(noisy)

    found = Protocols(model, specs, batch, labels).noise(levels=(0.01, 10))
    assert (found.choices, found.possible_choices, len(seen)) == (choices, possible, 2 * choices)
    assert set(np.sum(seen, axis=2).ravel()) == {max(views // 2, 1)}
    assert np.mean(seen, axis=(0, 1)) == pytest.approx(found.noisy_views / views, abs=0.02)
    assert found.accuracy_by_level[0] == pytest.approx(1)
    assert found.accuracy_by_level[1] < 0.5
    assert found.weight_by_level["v0"] == pytest.approx([1 / views] * 2)


def test_a_view_that_no_row_has_takes_no_share_of_the_noise():
    present = np.tile([True, True, False, False], (400, 1))
    run = Protocols(voter, *one_hot_rows(4, present=present))
    found = run.noise(levels=(1.0,))
    assert (found.noisy_views, found.choices, list(found.weight_by_level)) == (1, 2, ["v0", "v1"])
    assert run.ablation(3).alone is run.ablation(3).left_out is None


def test_a_voter_gets_the_figures_that_it_should():
    run = Protocols(voter, *one_hot_rows(3))
    assert run.clean().accuracy == run.missing(repeats=2).accuracy == 1
    assert run.conflict().auroc > 0.97
    assert run.conflict().accuracy > 0.95
    assert run.far_ood().auroc > 0.99
    assert run.conflict() == Protocols(voter, *one_hot_rows(3)).conflict()
    assert run.conflict() != Protocols(voter, *one_hot_rows(3), seed=1).conflict()


def test_ablation_finds_the_one_view_that_knows():
    specs, batch, labels = one_hot_rows(2)
    run = Protocols(
        voter, specs, Batch((batch.inputs[0], 0 * batch.inputs[1]), batch.present), labels
    )
    found = run.ablation(0)
    assert (found.alone.accuracy, found.left_out.accuracy) == (1, 1 / CLASSES)


def test_protocols_that_cannot_apply_give_none():
    single = Protocols(voter, *one_hot_rows(1))
    assert single.missing() is single.conflict() is single.ablation(0).left_out is None
    specs, batch, labels = one_hot_rows(3)
    assert Protocols(voter, specs, batch, 0 * labels).conflict() is None

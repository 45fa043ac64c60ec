"""The gates against their formula worked by hand, and what fitting them achieves."""

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from torch.testing import assert_close

from viewfuse_training.fusion.damage import add_noise, make_trials
from viewfuse_training.fusion.disagreement import disagreement
from viewfuse_training.fusion.fit import fit_gates
from viewfuse_training.fusion.gates import Gates, Opinions
from viewfuse_training.job import Rows

ROWS, CLASSES = 300, 3


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def sample(skills=(2.0, 2.0, 0.0)):
    """Each view is its class's corner times its skill, plus unit noise."""
    labels = torch.arange(ROWS) % CLASSES
    corners = torch.eye(CLASSES)[labels]
    features = [skill * corners + torch.randn(ROWS, CLASSES) for skill in skills]
    return Rows.without_gaps(
        features, torch.ones(ROWS, len(skills)), labels, torch.arange(ROWS), labels >= 0
    )


def experts(features, _picks=None):
    """The exact log-likelihoods for a skill of 2, and so overconfident for a view of noise."""
    stacked = torch.stack(features, dim=1)
    distance = (stacked.square().sum(2) + 10).log()
    return Opinions(2 * stacked, distance, torch.ones_like(distance))


def test_disagreement_gives_the_worked_bayes_factor():
    logits = torch.tensor([[[0.9, 0.1], [0.2, 0.8]], [[0.9, 0.1], [0.5, 0.5]]]).log()
    same = 0.9 * 0.2 + 0.1 * 0.8
    expected = torch.tensor([[(1 - same) / same] * 2, [1.0, 1.0]])
    assert_close(disagreement(logits, 1 - torch.eye(2), 2), expected)


def test_the_gates_follow_their_formula():
    rows = sample()
    labels = rows.labels.where(torch.arange(ROWS) % 2 == 0, 0)
    scores = torch.randn(ROWS, 4, CLASSES).double()
    opinions = Opinions(scores, torch.randn(ROWS, 3).double(), torch.rand(ROWS, 4).double())
    clean = Opinions(*(part.float() for part in opinions))
    gates = Gates(clean, rows.present, labels, torch.tensor([1.0, 1, 0])).double()
    for offset in gates.requires_grad_(False).offsets.values():
        offset.normal_(std=0.5)
    found = gates(opinions, rows.present.double())

    c = gates.coefficients()._make(value.numpy() for value in gates.coefficients())
    scores, distance, informed = (part[0].numpy() for part in opinions)
    prior = np.log(CLASSES * (np.bincount(labels) + 1) / (ROWS + CLASSES))
    e = scores - c.prior_power * informed[:, None] * prior
    z = (distance - gates.centre.numpy()) * gates.gain.numpy()
    near = expit(c.distance_slope * (c.distance_threshold - z))
    own = (c.sharpness * near)[:, None] * e[:3]
    rests = [sum(c.votes[u] * own[u] for u in range(3) if u != v) for v in range(3)]
    same = (softmax(own, axis=1) * softmax(rests, axis=1)).sum(1)
    d = np.log((1 - same) / same / (CLASSES - 1))
    w = c.reliability * near * expit(c.conflict_threshold - c.conflict_slope * d)
    read = near**c.joint_distance_power * expit(
        c.joint_conflict_threshold - c.joint_conflict_slope * d
    )
    w = np.append(w, np.exp(c.joint_log_reliability) * read[:2].prod())
    gamma = w / (c.prior_weight + w.sum()) ** c.redundancy
    logits = gamma @ e + prior * near.max()
    assert found.exponents[0].numpy() == pytest.approx(gamma, rel=1e-5)
    assert found.logits[0].numpy() == pytest.approx(logits, abs=1e-5)
    assert_close(found.view_weights.sum(1), torch.ones(ROWS).double())


@pytest.fixture(scope="module")
def fitted():
    torch.manual_seed(0)
    rows = sample()
    return fit_gates(rows, torch.arange(ROWS) % 5, experts(rows.features), experts, seed=0)


def test_fitting_finds_the_true_chances_and_ignores_a_view_of_noise(fitted):
    rows = sample()
    found = fitted(experts(rows.features), rows.present)
    truth = (2 * (rows.features[0] + rows.features[1])).softmax(1)
    assert (found.logits.softmax(1) - truth).abs().mean() < 0.03
    assert found.view_weights[:, 2].mean() < 0.02


def test_a_far_or_missing_view_has_no_weight_however_sure_it_is(fitted):
    rows = sample()
    far = experts([rows.features[0], 1000 * rows.features[1], rows.features[2]])
    without = rows.present * torch.tensor([1.0, 0, 1])
    broken, missing = fitted(far, rows.present), fitted(experts(rows.features), without)
    assert (missing.view_weights[:, 1] == 0).all()
    assert (missing.conflict_odds[:, 1] == 0).all()
    assert_close(broken.logits.softmax(1), missing.logits.softmax(1), atol=1e-3, rtol=0)


def test_a_swapped_view_comes_from_another_class_of_the_same_fold():
    rows, folds = sample(), torch.arange(ROWS) % 5
    rows = rows._replace(features=[torch.arange(ROWS)[:, None].expand(-1, 3).float()] * 3)
    swapped = make_trials(rows, folds, experts(rows.features), rows.present, experts, 0, cells=1)[
        -1
    ]
    sources = (swapped.opinions.scores[:, :, 0] / 2).long()
    assert (folds[sources] == folds[sources[:, :1]]).all()
    assert torch.equal(rows.labels[sources], swapped.view_labels)
    assert set((swapped.view_labels != swapped.labels[:, None]).sum(1).tolist()) == {0, 1}


def test_noise_keeps_pixels_pixels_and_leaves_tokens_whole():
    pixels, tokens = torch.randint(256, (20, 4, 4, 1)).byte(), torch.randint(50, (20, 6))
    noisy = add_noise(pixels, pixels, torch.ones(20), torch.Generator())
    assert (noisy.shape, noisy.dtype) == (pixels.shape, torch.uint8)
    assert (noisy != pixels).float().mean() > 0.9
    assert torch.equal(add_noise(tokens, tokens, torch.ones(20), torch.Generator()), tokens)

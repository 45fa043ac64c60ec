"""ETP's formulas against worked values, quadrature and plain Monte Carlo."""

import math

import numpy as np
import pytest
import torch
from scipy import integrate, special, stats
from scipy.spatial.distance import cdist

from viewfuse_training.experts.etp import dirichlet
from viewfuse_training.experts.etp.conditioning import Conditioner, Standardise
from viewfuse_training.experts.etp.distance import ANCHORS, Distance, choose_anchors, mahalanobis
from viewfuse_training.experts.etp.memory import Memory
from viewfuse_training.experts.etp.model import ETP, Dirichlets, ViewNetworks, fixed_draws
from viewfuse_training.experts.etp.network import Networks
from viewfuse_training.experts.etp.settings import ETPSettings
from viewfuse_training.experts.etp.variational import VariationalLinear
from viewfuse_training.fusion.gates import Gates, Opinions


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def two_cells():
    memory = Memory(views=1, members=1, cells=2, classes=2)
    memory.cells = torch.tensor([[[[0.5, 0.0], [0.0, 0.5]]]])
    return memory


def test_memory_write_gives_the_worked_value():
    # Row 1: v = (a, 0) with a/(2√2) = log 3, so φ = (3/4, 1/4), and its class is 0.
    # Row 2: v = (0, 0), so φ = softmax(v) = (1/2, 1/2), and its class is 1. Row 3 is no context.
    a = 2 * math.sqrt(2) * math.log(3)
    p = 1 / (1 + math.exp(-a))
    first, second = np.array([1 + p, 1 - p]), np.array([0.5, 1.5])
    added = np.array([0.75 * first + 0.5 * second, 0.25 * first + 0.5 * second])
    expected = np.tanh(0.99 * 0.5 * np.eye(2) + 0.01 * added)
    assert expected == pytest.approx(np.array([[0.47164, 0.00782], [0.00739, 0.46416]]), abs=1e-5)

    memory = two_cells()
    queries = torch.tensor([[[[a, 0.0], [0.0, 0.0], [9.0, -9.0]]]])
    context = torch.tensor([[[1.0, 1.0, 0.0]]])
    memory.write(queries, torch.tensor([0, 1, 1]), context, torch.zeros(1, 1, 1, 2, 2))
    assert memory.cells[0, 0].numpy() == pytest.approx(expected, abs=1e-6)


def test_memory_write_is_the_mean_over_draws_of_z():
    arguments = 3 * torch.randn(1, 1, 4, 2), torch.tensor([0, 1, 1, 0]), torch.ones(1, 1, 4)
    noises, (both, first, second) = torch.randn(2, 1, 1, 2, 2), (two_cells() for _ in range(3))
    both.write(*arguments, noises)
    first.write(*arguments, noises[:1])
    second.write(*arguments, noises[1:])
    assert not torch.allclose(first.cells, second.cells)
    assert torch.allclose(both.cells, (first.cells + second.cells) / 2)


def test_weight_kl_is_the_sum_over_single_weights():
    layer = VariationalLinear(members=2, inputs=3, outputs=4)
    for parameter in layer.parameters():
        parameter.data.normal_()
    normal = torch.distributions.Normal
    posterior = normal(torch.cat([layer.weight, layer.bias], dim=1), layer.log_std.exp())
    expected = torch.distributions.kl_divergence(posterior, normal(0.0, 10**-0.5)).sum()
    assert layer.divergence().item() == pytest.approx(expected.item(), rel=1e-5)


def test_evidential_loss_matches_quadrature():
    posterior, prior = stats.beta(3.0, 1.5), stats.beta(1.2, 0.8)
    nll = integrate.quad(lambda p: -posterior.pdf(p) * math.log(p), 0, 1)[0]
    kl = integrate.quad(lambda p: special.rel_entr(posterior.pdf(p), prior.pdf(p)), 0, 1)[0]
    alpha, base = (torch.tensor([pair] * 40) for pair in (posterior.args, prior.args))
    loss = dirichlet.evidential_loss(alpha, base, torch.zeros(40, dtype=torch.int64))
    assert loss.mean().item() == pytest.approx(nll + 1e-3 * kl, abs=2e-6)


def uncertain_networks(draws):
    example = torch.randn(50, 4)
    settings = ETPSettings(hidden=12, memory_cells=5, draws=draws)
    networks = Networks([Standardise(example)], [torch.nn.Identity()], 3, 1, settings)
    networks.requires_grad_(False)
    networks.memory.cells.normal_()
    networks.memory.key.normal_()
    networks.mix += 0.3 * torch.randn_like(networks.mix)
    for layer in networks.layers[0]:
        layer.log_std.uniform_(-1.7, -1.0)
    return networks, example[:3]


def monte_carlo_parts(networks, row, draws=40_000):
    """Draw every weight, then Z, then π, and measure the spread at each level."""
    random, values = np.random.default_rng(0), networks.encode([row])[0].numpy()
    for layer in networks.layers[0]:
        mean = torch.cat([layer.weight[0], layer.bias[0]]).numpy()
        weights = random.normal(mean, layer.log_std[0].exp().numpy(), (draws, *mean.shape))
        inputs = np.c_[np.broadcast_to(values, (draws, len(mean) - 1)), np.ones(draws)]
        queries = np.einsum("si,sio->so", inputs, weights)
        values = np.maximum(queries, 0)
    cells = random.normal(networks.memory.cells[0, 0].numpy(), 0.1, (draws, 5, 3))
    scores = np.einsum("sc,src->sr", queries, cells @ networks.memory.key[0, 0].numpy())
    read_out = np.einsum("sr,src->sc", special.softmax(scores / math.sqrt(3), axis=1), cells)
    logits = np.c_[queries, read_out] @ networks.mix[0, 0].numpy() + networks.bias[0, 0].numpy()
    alpha = np.exp(logits.clip(-5, 15))
    mean, pi = alpha / alpha.sum(1, keepdims=True), random.gamma(alpha)
    pi /= pi.sum(1, keepdims=True)
    parts = mean.var(0), ((pi - mean) ** 2).mean(0), (pi * (1 - pi)).mean(0)
    return pi.mean(0), np.array([part.sum() for part in parts])


@pytest.mark.parametrize(("draws", "tolerance"), [(4096, 0.006), (32, 0.04)])
def test_three_parts_match_monte_carlo(draws, tolerance):
    networks, rows = uncertain_networks(draws)
    experts = ViewNetworks(
        networks,
        [Distance(networks.encode([rows])[0])],
        lambda _, distance: distance,
        fixed_draws(networks),
    )
    fused = fuse(experts([rows]).log_alpha, torch.full((3, 1), -20.0), torch.ones(3, 1))
    for index, row in enumerate(rows):
        probabilities, parts = monte_carlo_parts(networks, row)
        assert parts.min() > 0.03
        assert fused.probabilities[index].numpy() == pytest.approx(probabilities, abs=tolerance)
        assert fused.variance_parts[index].numpy() == pytest.approx(parts, abs=tolerance)


def fuse(log_alpha, distance, present, log_prior=None):
    """With gates under which one view near its data keeps its Dirichlet, and κ = ½."""
    _, views, draws, classes = log_alpha.shape
    flat = Opinions(torch.zeros(classes, views, classes), torch.zeros(classes, views), None)
    gates = Gates(flat, torch.ones(classes, views), torch.arange(classes)).requires_grad_(False)
    gates.offsets["prior_weight"].fill_(-11)
    gates.offsets["conflict_threshold"].fill_(20)
    if log_prior is not None:
        gates.log_prior.copy_(log_prior)
    model = ETP(torch.nn.Identity(), torch.ones(views), gates, draws)
    return model.combine(*model.read(Dirichlets(log_alpha, distance)), present)


def test_parts_add_up_whatever_the_views_say():
    present = (torch.rand(200, 3) < 0.6).float().index_fill(1, torch.tensor(0), 1)
    fused = fuse(torch.empty(200, 3, 8, 5).uniform_(-5, 15), 30 * torch.randn(200, 3), present)
    p, parts = fused.probabilities, fused.variance_parts
    assert (parts >= 0).all()
    assert torch.allclose(parts.sum(1), (p * (1 - p)).sum(1), atol=1e-5)
    assert torch.allclose(parts[:, :2].sum(1), fused.variance.sum(1), atol=1e-6)
    assert torch.allclose(fused.view_weights.sum(1), torch.ones(200))
    assert (fused.view_weights[present == 0] == 0).all()


def test_two_equal_views_multiply_to_the_power_of_root_two():
    alpha = torch.tensor([6.0, 3.0, 1.0])
    fused = fuse(alpha.log().expand(1, 2, 4, 3), torch.full((1, 2), -20.0), torch.ones(1, 2))
    mean = alpha ** math.sqrt(2) / (alpha ** math.sqrt(2)).sum()
    assert fused.probabilities[0].numpy() == pytest.approx(mean.numpy(), abs=1e-5)
    assert fused.variance[0].numpy() == pytest.approx(stats.dirichlet.var(20 * mean), abs=1e-5)


def test_the_shares_of_the_classes_count_once_and_not_at_all_far_away():
    shares = torch.tensor([0.7, 0.2, 0.1])
    log_alpha, log_prior = (10 * shares).log().expand(1, 9, 4, 3), (3 * shares).log()
    near, far = (
        fuse(log_alpha, torch.full((1, 9), distance), torch.ones(1, 9), log_prior).probabilities[0]
        for distance in (-20.0, 20.0)
    )
    assert torch.allclose(near, shares, atol=1e-5)
    assert torch.allclose(far, torch.tensor(1 / 3), atol=1e-3)


def test_a_far_view_has_no_say_however_sure_it_is():
    log_alpha = torch.tensor([[2.0, 0.0, 0.0], [-5.0, 15.0, -5.0]]).view(1, 2, 1, 3)
    distance = torch.tensor([[0.0, 20.0]])
    both, near, far = (
        fuse(log_alpha, distance, torch.tensor([mask])) for mask in ([1.0, 1], [1.0, 0], [0.0, 1])
    )
    assert torch.allclose(both.probabilities, near.probabilities, atol=1e-3)
    assert torch.allclose(far.probabilities, torch.tensor(1 / 3), atol=1e-3)
    assert far.variance.sum() > 5 * near.variance.sum()


def test_distance_is_to_the_nearest_anchor_that_is_not_barred():
    anchors = torch.randn(20, 6)
    squared = cdist(anchors, anchors, "sqeuclidean") + np.diag([np.inf] * 20)
    found = Distance(anchors)(anchors, torch.eye(20, dtype=torch.bool))
    assert found.numpy() == pytest.approx(np.log(squared.min(1) / 6 + 0.01), abs=1e-4)


def test_mahalanobis_matches_scipy_but_for_its_shrinkage():
    labels = torch.arange(3000) % 2
    features = torch.randn(3000, 2) @ torch.tensor([[1.0, 0.6], [0.0, 0.8]]) + labels[:, None]
    groups, rows = [features[labels == c].numpy() for c in (0, 1)], 3 * torch.randn(10, 2)
    inverse = np.linalg.inv(sum(np.cov(group.T) for group in groups) / 2)
    nearest = cdist(rows, [group.mean(0) for group in groups], "mahalanobis", VI=inverse).min(1)
    found = mahalanobis(features, labels)(rows)
    assert found.numpy() == pytest.approx(np.log(nearest**2 / 2 + 0.01), abs=0.04)


def test_the_conditioner_shrinks_what_varies_within_a_class_and_keeps_the_rest():
    labels = torch.arange(2000) % 2
    features = torch.randn(2000, 8)
    features[:, 0] *= 10
    features[:, 1] += 20 * labels
    conditioner = Conditioner(features, labels, torch.ones(1, 2000))
    lengths = conditioner(1e-3 * torch.eye(8))[0].norm(dim=1)
    assert (lengths / lengths[1]).tolist() == pytest.approx([0.1] + [1] * 7, rel=0.1)
    assert conditioner(1e4 * torch.eye(8)).norm(dim=2).max() <= 8 * math.sqrt(1 + 18 / 8) + 1e-3


def test_a_member_is_conditioned_by_its_own_rows_alone():
    features, labels = torch.randn(60, 12) * torch.arange(12), torch.arange(60) % 3
    learns, answers = (torch.arange(60) < 40).float().unsqueeze(0), []
    for others in (features[40:], 9 * torch.randn(20, 12)):
        torch.manual_seed(0)
        answers.append(Conditioner(torch.cat([features[:40], others]), labels, learns)(features))
    assert torch.equal(*answers)


def test_anchors_are_bounded_and_hold_a_rare_class():
    labels = torch.tensor([0] * 3000 + [1] * 1000 + [2])
    counts = labels[choose_anchors(torch.arange(len(labels)), labels)].bincount()
    assert counts.sum() == ANCHORS
    assert counts.tolist() == pytest.approx([191, 64, 1], abs=1)
    assert counts[2] == 1

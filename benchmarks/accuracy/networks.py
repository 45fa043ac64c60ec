"""The neural baselines of the MGP paper.

Each `fit_*` takes standardised float32 views, labels from 0, the class count and a seed. It
returns `predict(views, present) -> (probabilities, ood_score)`, where a missing view is zeros.
"""

import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

HIDDEN, BATCH, EPOCHS, LEAST_STEPS = 128, 128, 50, 400
DROPOUT, DROPOUT_DRAWS = 0.2, 100
RANDOM_FEATURES = 512


def fit_mc_dropout(views, labels, classes, seed, *, rate, decay):
    """One network on the joined views, averaged over 100 dropout masks."""
    torch.manual_seed(seed)
    network = _fit_classifier(_joined(views), labels, classes, rate, decay, DROPOUT)
    first, _, _, last = network
    masks = functional.dropout(torch.ones(DROPOUT_DRAWS, 1, HIDDEN), DROPOUT)

    def predict(views, present):
        logits = (masks * last.weight) @ first(_joined(views)).relu().T + last.bias[:, None]
        return _with_entropy(logits.softmax(dim=1).mean(dim=0).T)

    return _for_numpy(predict)


def fit_early_ensemble(views, labels, classes, seed, *, rate, decay, members=5):
    """DE (EF): networks on the joined views, averaged."""
    torch.manual_seed(seed)
    joined = _joined(views)
    networks = [_fit_classifier(joined, labels, classes, rate, decay) for _ in range(members)]

    def predict(views, present):
        joined = _joined(views)
        return _with_entropy(torch.stack([n(joined).softmax(dim=1) for n in networks]).mean(dim=0))

    return _for_numpy(predict)


def fit_late_ensemble(views, labels, classes, seed, *, rate, decay):
    """DE (LF): one network per view, averaged over the views that are present."""
    torch.manual_seed(seed)
    networks = [_fit_classifier(torch.from_numpy(v), labels, classes, rate, decay) for v in views]

    def predict(views, present):
        each = _per_view(networks, map(torch.from_numpy, views)).softmax(dim=2)
        return _with_entropy((each * present.T[..., None]).sum(0) / present.sum(1, keepdim=True))

    return _for_numpy(predict)


def fit_sngp(views, labels, classes, seed, *, rate, lengthscale, decay=1e-4):
    """Liu et al. (2020), with one Laplace covariance for all classes and mean-field logits."""
    torch.manual_seed(seed)
    joined, target = _joined(views), torch.from_numpy(labels)
    features = _RandomFeatures(joined.shape[1], lengthscale * math.sqrt(joined.shape[1]))
    head = nn.Linear(RANDOM_FEATURES, classes)
    network = nn.Sequential(features, head)

    def loss(rows, progress):
        return functional.cross_entropy(network(joined[rows]), target[rows])

    _minimise(loss, network, len(labels), rate, decay)
    with torch.no_grad():
        phi = features(joined)
        top = head(phi).softmax(dim=1).amax(dim=1, keepdim=True)
        precision = (phi * top * (1 - top)).T.double() @ phi.double() + torch.eye(RANDOM_FEATURES)
        covariance = torch.linalg.inv(precision).float()

    def predict(views, present):
        phi = features(_joined(views))
        variance = (phi @ covariance * phi).sum(dim=1, keepdim=True)
        return _with_entropy((head(phi) / (1 + math.pi / 8 * variance).sqrt()).softmax(dim=1))

    return _for_numpy(predict)


def fit_tmc(views, labels, classes, seed, *, rate, kl, decay=1e-4):
    """Han et al. (2021). The KL term's weight rises to `kl` over the first half of training.

    The OOD score is the log of the fused uncertainty mass u = C / Σα.
    """
    torch.manual_seed(seed)
    tensors = [torch.from_numpy(view) for view in views]
    networks = nn.ModuleList(_network(view.shape[1], classes) for view in views)
    truth = functional.one_hot(torch.from_numpy(labels), classes).double()

    def evidence(views):
        return functional.softplus(_per_view(networks, views)).double()

    def loss(rows, progress):
        each = evidence(view[rows] for view in tensors)
        alpha = torch.cat([each, dempster(each)[None]]) + 1
        return _evidential_loss(alpha, truth[rows], kl * min(1, 2 * progress)).mean(dim=1).sum()

    _minimise(loss, networks, len(labels), rate, decay)

    def predict(views, present):
        alpha = dempster(evidence(map(torch.from_numpy, views)) * present.T[..., None]) + 1
        strength = alpha.sum(dim=1)
        return alpha / strength[:, None], (classes / strength).log()

    return _for_numpy(predict)


def dempster(evidence):
    """Dempster's rule on V × rows × C evidence: 1 + e/C = Π_v (1 + e_v/C).

    This is TMC's rule for beliefs b = e/S and uncertainty u = C/S, written for e = C·b/u.
    """
    classes = evidence.shape[-1]
    return classes * (evidence / classes).log1p().sum(dim=0).expm1()


def _evidential_loss(alpha, truth, weight):
    """ψ(Σα) − ψ(α_y) + weight · KL(Dir(α, with α_y set to 1) ‖ Dir(1))."""
    fit = alpha.sum(dim=-1).digamma() - (alpha * truth).sum(dim=-1).digamma()
    wrong = truth + (1 - truth) * alpha
    total = wrong.sum(dim=-1, keepdim=True)
    terms = (wrong - 1) * (wrong.digamma() - total.digamma()) - wrong.lgamma()
    divergence = total.lgamma()[..., 0] - math.lgamma(alpha.shape[-1]) + terms.sum(dim=-1)
    return fit + weight * divergence


class _RandomFeatures(nn.Module):
    """A spectrally normalised residual network, then random Fourier features of an RBF kernel."""

    def __init__(self, width, lengthscale):
        super().__init__()
        self.first = spectral_norm(nn.Linear(width, HIDDEN))
        self.block = spectral_norm(nn.Linear(HIDDEN, HIDDEN))
        self.frequencies = torch.randn(HIDDEN, RANDOM_FEATURES) / lengthscale
        self.phases = 2 * math.pi * torch.rand(RANDOM_FEATURES)

    def forward(self, rows):
        hidden = self.first(rows)
        hidden = hidden + 0.95 * self.block(hidden).relu()
        return math.sqrt(2) * torch.cos(hidden @ self.frequencies + self.phases)


def _network(width, classes, dropout=0.0):
    return nn.Sequential(
        nn.Linear(width, HIDDEN), nn.ReLU(), nn.Dropout(dropout), nn.Linear(HIDDEN, classes)
    )


def _fit_classifier(inputs, labels, classes, rate, decay, dropout=0.0):
    network, target = _network(inputs.shape[1], classes, dropout), torch.from_numpy(labels)

    def loss(rows, progress):
        return functional.cross_entropy(network(inputs[rows]), target[rows])

    _minimise(loss, network, len(labels), rate, decay)
    return network


def _minimise(loss, network, rows, rate, decay):
    """Adam with an L2 penalty, a short warm-up and cosine decay."""
    steps = max(LEAST_STEPS, EPOCHS * rows // BATCH)
    order = torch.cat([torch.randperm(rows) for _ in range(math.ceil(steps * BATCH / rows))])
    optimiser = torch.optim.Adam(network.parameters(), rate, weight_decay=decay, fused=True)
    # The weights of dead units decay into denormal numbers, which are many times slower.
    torch.set_flush_denormal(True)
    try:
        for step, batch in enumerate(order[: steps * BATCH].view(steps, BATCH)):
            progress = (step + 1) / steps
            share = min(1, 20 * progress) * (1 + math.cos(math.pi * progress)) / 2
            optimiser.param_groups[0]["lr"] = rate * share
            optimiser.zero_grad()
            loss(batch, progress).backward()
            optimiser.step()
    finally:
        torch.set_flush_denormal(False)
    for weights in network.parameters():
        weights.data[weights.abs() < 1e-15] = 0
    network.eval().requires_grad_(False)


def _joined(views):
    return torch.from_numpy(np.hstack(views))


def _per_view(networks, views):
    return torch.stack([network(view) for network, view in zip(networks, views, strict=True)])


def _with_entropy(probabilities):
    return probabilities, torch.special.entr(probabilities.double()).sum(dim=1)


def _for_numpy(predict):
    def wrapped(views, present):
        return tuple(t.numpy() for t in predict(views, torch.tensor(present, dtype=torch.float32)))

    return wrapped

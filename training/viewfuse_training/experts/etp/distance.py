"""How far a view lies from its training rows, which a ReLU network cannot tell by itself."""

import torch
from torch import Tensor, nn

from viewfuse_training.experts.etp.conditioning import class_means

ANCHORS = 256
SHRINKAGE = 0.01


class Distance(nn.Module):
    """log(ε + min_a ‖T·x − a‖² / D) for D features, anchors a and an optional whitening T."""

    anchors: Tensor
    lengths: Tensor
    whitening: Tensor | None
    width: Tensor

    def __init__(self, anchors: Tensor, whitening: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("anchors", -2 * anchors.T.contiguous())
        self.register_buffer("lengths", anchors.square().sum(1))
        self.register_buffer("whitening", whitening)
        self.register_buffer("width", anchors.new_tensor(anchors.shape[1]))

    def forward(self, features: Tensor, barred: Tensor | None = None) -> Tensor:
        """`barred` is a B × A mask of anchors that a row may not use, such as blends of itself."""
        if self.whitening is not None:
            features = features @ self.whitening
        partial = features @ self.anchors + self.lengths
        if barred is not None:
            partial = partial.masked_fill(barred & ~barred.all(1, keepdim=True), torch.inf)
        squared = partial.amin(-1, keepdim=True) + (features * features).sum(-1, keepdim=True)
        # The floor is well above the rounding of this difference, so a duplicate row is stable.
        return (squared.relu() / self.width + 1e-2).log().squeeze(-1)


def choose_anchors(rows: Tensor, labels: Tensor) -> Tensor:
    """At most `ANCHORS` of `rows` at random, in the shares of their classes, rare ones included."""
    shuffled = rows[torch.randperm(len(rows))]
    ordered = shuffled[labels[shuffled].argsort(stable=True)]
    counts = labels[ordered].unique_consecutive(return_counts=True)[1]
    turn = torch.cat([torch.arange(count) / count for count in counts.tolist()])
    return ordered[turn.argsort(stable=True)[:ANCHORS]]


def mahalanobis(features: Tensor, labels: Tensor) -> Distance:
    """The distance to the nearest class mean under the shared covariance (Lee et al., 2018)."""
    features = features.double()
    means, own = class_means(features, labels)
    apart = features - own
    variances, axes = torch.linalg.eigh(apart.T @ apart / len(apart))
    # With few rows per feature the small variances are mostly chance, so they count for less.
    floor = (SHRINKAGE + len(variances) / len(apart) / 10) * features.var(0, correction=0).mean()
    whitening = axes * (variances.relu() + floor + 1e-10).rsqrt()
    return Distance((means @ whitening).float(), whitening.float())

"""Decide, row by row, how much weight each expert has in the fused answer."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from viewfuse_training.fusion.disagreement import disagreement
from viewfuse_training.fusion.standardise import centre_and_gain
from viewfuse_training.method import Fused

LEAST_LOG_GATE = -30.0
"""A closed gate stays above 0, so that the weights can always be scaled to add up to 1."""
LEAST_LOG_PRIOR = -3.0
"""However rare a class is, evidence of e³ to 1 brings it level with an average one."""
LEAST_SKILL = 1e-3
_ABSENT = 1e6
"""A missing view counts as this far. Every gate is then exactly 0, whatever its power."""


class Opinions(NamedTuple):
    """What the experts say about B rows. E is V, or V + 1 with a joint expert, which is last."""

    scores: Tensor
    """B × E × C: logits, already at about the right temperature for each expert alone."""
    distance: Tensor
    """B × V: how far each view lies from its training rows, on a log scale."""
    informed: Tensor
    """B × E, at most 1: the share of its usual scores that an expert has left at this row. A
    Gaussian process falls back to 0 away from its data, and a network does not."""


class Coefficients(NamedTuple):
    """The fitted numbers in the formulas of `Gates`. Some have one entry per view."""

    distance_threshold: Tensor  # z₀
    distance_slope: Tensor  # k
    sharpness: Tensor  # t
    votes: Tensor  # of each view, in the "rest" that another is compared with
    conflict_slope: Tensor  # a
    conflict_threshold: Tensor  # b
    reliability: Tensor  # r
    prior_weight: Tensor  # c
    redundancy: Tensor  # κ
    prior_power: Tensor  # β
    joint_log_reliability: Tensor  # log r_J
    joint_distance_power: Tensor  # f
    joint_conflict_slope: Tensor  # a_J
    joint_conflict_threshold: Tensor  # b_J


_PER_VIEW = ("view_distance_threshold", "view_votes", "view_reliability", "sharpness")


class Weights(NamedTuple):
    logits: Tensor
    """B × C: the fused scores."""
    exponents: Tensor
    """B × E: γ, which is 0 for an expert that is absent."""
    shares: Tensor
    """B × E: each expert's part in the answer. They add up to 1."""
    view_weights: Tensor
    """B × V: the same, with the joint expert's part split among its views."""
    near: Tensor
    """B × V: the distance gates times what gaps have kept, and 0 for a missing view."""
    evidence: Tensor
    """B × V × C: t·near·e."""
    conflict_odds: Tensor
    support: Tensor

    def fused(
        self, opinions: Opinions, mean: Tensor, variance: Tensor, parts: Tensor | None = None
    ) -> Fused:
        """The answer, given the `mean` and `variance` of π by a method's own rule."""
        return Fused(
            probabilities=mean,
            variance=variance,
            view_weights=self.view_weights,
            view_logits=opinions.scores,
            distance=opinions.distance,
            conflict_odds=self.conflict_odds,
            near=self.near,
            support=self.support,
            variance_parts=parts,
        )


class Gates(nn.Module):
    """A weighted product of experts, with weights that depend on the row. See `Coefficients`.

        e_v     = scores_v − β·informed_v·log p     p: how common each class is
        near_v  = σ(k·(z₀ − z_v))                   z_v: the view's standardised distance
        agree_v = σ(b − a·D_v)                      D_v: log `disagreement` of t·near·e
        w_v     = r_v·near_v·agree_v
        w_J     = r_J·Π_v near_v^f·σ(b_J − a_J·D_v)     over the views that the joint expert reads
        γ       = w / (c + Σ w)^κ
        logits  = Σ γ·e + log p·max near

    Every expert has learnt p, and it counts once. With κ = 0 the experts count as independent,
    and with κ = 1 as copies of one another. Where every view is far the logits return to 0.

    Where gaps have kept a share k of an expert's evidence, its w and its part in D are times k,
    and Σ w is divided by the mean k, weighted by w. So a lone expert's γ is times k too, and one
    among others goes as if its view were missing. The logits then return to log p.
    """

    centre: Tensor
    gain: Tensor
    skill: Tensor
    log_prior: Tensor
    others: Tensor
    reads: Tensor | None

    def __init__(
        self, clean: Opinions, present: Tensor, labels: Tensor, reads: Tensor | None = None
    ) -> None:
        """`clean` sets the scale of distances. `reads` marks the joint expert's views."""
        super().__init__()
        self.views, self.classes = present.shape[1], clean.scores.shape[2]
        centre, gain = centre_and_gain(clean.distance, present)
        self.register_buffer("centre", centre)
        self.register_buffer("gain", gain)
        self.register_buffer("skill", relative_skill(clean.scores, present, labels))
        self.register_buffer("log_prior", log_prior(labels, self.classes))
        self.register_buffer("others", 1 - torch.eye(self.views))
        self.register_buffer("reads", reads)
        self.offsets = nn.ParameterDict(
            {name: torch.zeros(()) for name in Coefficients._fields}
            | {name: torch.zeros(self.views) for name in _PER_VIEW}
        )

    def coefficients(self) -> Coefficients:
        """Each is a start that suits most data, moved by an offset that the fit draws back to 0.

        The bounds on z₀ (1 to 9 spreads) and on k close the gate on a far view, whatever the fit
        would prefer. A view's own offset counts half, as it is fitted on that view alone.
        """
        o = self.offsets
        threshold = o["distance_threshold"] + o["view_distance_threshold"] / 2
        return Coefficients(
            distance_threshold=5 + 4 * threshold.tanh(),
            distance_slope=0.3 + 0.5 * o["distance_slope"].exp(),
            sharpness=(o["sharpness"] / 2).exp(),
            votes=(o["votes"] + o["view_votes"] / 2).exp(),
            conflict_slope=0.7 * o["conflict_slope"].exp(),
            conflict_threshold=2 + 2 * o["conflict_threshold"],
            reliability=self.skill * (o["reliability"] + o["view_reliability"]).exp(),
            prior_weight=0.2 * o["prior_weight"].exp(),
            redundancy=(2 * o["redundancy"]).sigmoid(),
            prior_power=o["prior_power"].exp(),
            joint_log_reliability=2 * o["joint_log_reliability"],
            joint_distance_power=o["joint_distance_power"].exp(),
            joint_conflict_slope=o["joint_conflict_slope"].exp(),
            joint_conflict_threshold=2 + 2 * o["joint_conflict_threshold"],
        )

    def forward(
        self,
        opinions: Opinions,
        present: Tensor,
        kept: Tensor | None = None,
        shifts: Tensor | None = None,
    ) -> Weights:
        """`kept` and `shifts` are those of a `Discount`."""
        scores, distance, informed = opinions
        c = self.coefficients()
        evidence = scores - informed.unsqueeze(2) * (c.prior_power * self.log_prior)
        # Gates are kept as −log σ(x) = softplus(−x), which stays finite however far a view lies.
        slope = self.gain * c.distance_slope
        start = self.centre * slope + c.distance_threshold * c.distance_slope
        far = functional.softplus(distance * slope - start) + (1 - present) * _ABSENT
        near = far.neg().exp()
        sound = near if kept is None else near * kept[:, : self.views]
        own = evidence[:, : self.views] * (sound * c.sharpness).unsqueeze(2)
        odds = disagreement(own, self.others * c.votes, self.classes)
        log_odds = odds.log()
        at_odds = functional.softplus(log_odds * c.conflict_slope - c.conflict_threshold)
        gates = (far + at_odds).neg().clamp(min=LEAST_LOG_GATE).exp() * present
        weights = gates * c.reliability
        if self.reads is not None:
            doubt = functional.softplus(
                log_odds * c.joint_conflict_slope - c.joint_conflict_threshold
            )
            faults = far * c.joint_distance_power + doubt
            joint = (c.joint_log_reliability - faults @ self.reads[:, None]).exp()
            weights = torch.cat([weights, joint], dim=1)
        if kept is None:
            total = weights.sum(1, keepdim=True)
        else:
            weights = weights * kept
            total = weights.sum(1, keepdim=True)
            total = total * (total / (weights * kept).sum(1, keepdim=True))
        exponents = weights / (c.prior_weight + total) ** c.redundancy
        pooled = (exponents.unsqueeze(2) * evidence).sum(1)
        if shifts is not None:
            pooled = pooled + (near.unsqueeze(2) * shifts).sum(1)
        shares = weights * informed
        shares = shares / shares.sum(1, keepdim=True)
        # A view can only conflict if it is near its data, and so is another.
        others = (sound @ self.others).clamp(max=1)
        return Weights(
            logits=pooled + near.amax(1, keepdim=True) * self.log_prior,
            exponents=exponents,
            shares=shares,
            view_weights=self._by_view(shares),
            near=sound,
            evidence=own,
            conflict_odds=odds * sound * others,
            support=pooled.amax(1, keepdim=True),
        )

    def _by_view(self, shares: Tensor) -> Tensor:
        if self.reads is None:
            return shares
        own, joint = shares.split([self.views, 1], dim=1)
        read = own * self.reads
        return own + read * (joint / read.sum(1, keepdim=True).clamp(min=1e-30))


def log_prior(labels: Tensor, classes: int) -> Tensor:
    """log(C × each class's share), which is 0 for even classes."""
    counts = labels.bincount(minlength=classes) + 1.0
    return (counts / counts.mean()).log().clamp(min=LEAST_LOG_PRIOR)


def relative_skill(scores: Tensor, present: Tensor, labels: Tensor) -> Tensor:
    """How much each view alone beats a guess, relative to the best: where r_v starts.

    A view of pure noise gives flat scores, so the fit could not tell that its weight should be 0.
    """
    views = present.shape[1]
    logits = scores[:, :views].log_softmax(2)
    truth = logits.gather(2, labels[:, None, None].expand(-1, views, 1))[:, :, 0]
    gains = ((truth + math.log(logits.shape[2])) * present).sum(0)
    # Knowing how common each class is beats a uniform guess, and takes no skill.
    free = math.log(logits.shape[2]) - torch.special.entr(labels.bincount() / len(labels)).sum()
    skill = (gains / present.sum(0).clamp(min=1) - free).clamp(min=LEAST_SKILL)
    return skill / skill.max()

"""Decide, row by row, how much say each expert has in the fused answer."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from scipy.optimize import minimize
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from viewfuse.errors import TrainingError
from viewfuse.inputs.batch import Array
from viewfuse_training.fusion.disagreement import disagreement
from viewfuse_training.fusion.robust import centre_and_gain

_SHARED = (
    *("reach", "steepness", "voice", "strictness", "patience", "reliability", "prior"),
    *("redundancy", "joint_reliability", "joint_frailty", "joint_strictness", "joint_patience"),
)
_PER_VIEW = ("view_reliability", "view_reach", "view_voice", "sharpness")


class Opinions(NamedTuple):
    """What the experts say about B rows. E is V, or V + 1 with a joint expert, which is last."""

    scores: Tensor
    """B × E × C: logits, already at about the right temperature for each expert alone."""
    distance: Tensor
    """B × V, on a log scale."""
    present: Tensor
    """B × V."""
    grip: Tensor
    """B × V: the root of the share of its prior variance that a view's data explains at the row.
    The view's scores have already shrunk towards 0 by about this factor."""


class Verdict(NamedTuple):
    logits: Tensor
    """B × C."""
    say: Tensor
    """B × E: each expert's weight, 0 for one that is absent."""
    view_weights: Tensor
    view_logits: Tensor
    disagreement: Tensor


class Trust(nn.Module):
    """A weighted product of experts, with weights that depend on the row.

        health_v = σ(k·(z₀ − z_v))        z_v: the view's standardised distance from its data
        accord_v = σ(b − a·D_v)           D_v: its log odds of showing another class than the rest
        say_v    = r_v · health_v · accord_v
        logits   = Σ_v say_v·scores_v / (c + Σ_v say_v)^κ

    With κ = 0 the experts count as independent, and with κ = 1 as copies of one another. The
    joint expert's say is r_J times a health and an accord for every view it reads, so it steps
    aside with any of them. Where no view is healthy the logits return to 0.
    """

    centre: Tensor
    gain: Tensor
    log_skill: Tensor
    reads: Tensor | None

    def __init__(self, clean: Opinions, labels: Tensor, reads: Tensor | None = None) -> None:
        """`clean` sets the scale of distances. `reads` marks the joint expert's views."""
        super().__init__()
        self.views = clean.present.shape[1]
        centre, gain = centre_and_gain(clean.distance, clean.present)
        self.register_buffer("centre", centre)
        self.register_buffer("gain", gain)
        self.register_buffer("log_skill", _relative_skill(clean, labels).log())
        self.register_buffer("reads", None if reads is None else reads[:, None])
        # Every parameter is an offset from a sensible start, and a prior draws it back to 0.
        self.offsets = nn.ParameterDict(
            {name: torch.zeros(()) for name in _SHARED}
            | {name: torch.zeros(self.views) for name in _PER_VIEW}
        )

    def forward(self, opinions: Opinions) -> Verdict:
        scores, distance, present, _ = opinions
        o = self.offsets
        # The bounds on z₀ and k close the gate on a far view, whatever the fit would prefer.
        reach = 5 + 4 * (o["reach"] + o["view_reach"] / 2).tanh()
        steepness = 0.3 + 0.5 * o["steepness"].exp()
        slope = self.gain * steepness
        sickness = functional.softplus(distance * slope - (self.centre * slope + reach * steepness))
        health = sickness.neg().exp()
        own = scores[:, : self.views] * (health * (o["sharpness"] / 2).exp()).unsqueeze(2)
        view_logits = own.log_softmax(2)
        odds = disagreement(view_logits, present * (o["voice"] + o["view_voice"] / 2).exp())
        discord = functional.softplus(
            odds * (0.7 * o["strictness"].exp()) - (2 + 2 * o["patience"])
        )
        log_say = self.log_skill + o["reliability"] + o["view_reliability"] - sickness - discord
        say = shares = log_say.clamp(min=-30).exp() * present
        if self.reads is not None:
            doubt = functional.softplus(
                odds * o["joint_strictness"].exp() - (2 + 2 * o["joint_patience"])
            )
            faults = sickness * o["joint_frailty"].exp() + doubt + (1 - present) * 200
            joint = (2 * o["joint_reliability"] - faults @ self.reads).exp()
            read = say * self.reads.T
            shares = say + read * (joint / (read.sum(1, keepdim=True) + 1e-20))
            say = torch.cat([say, joint], dim=1)
        total = say.sum(1, keepdim=True)
        redundancy = (0.2 * o["prior"].exp() + total) ** (2 * o["redundancy"]).sigmoid()
        logits = (say.unsqueeze(1) @ scores).squeeze(1) / redundancy
        # A view can only conflict if it is healthy, and so is another.
        healthy = health * present
        others = (healthy.sum(1, keepdim=True) - healthy).clamp(1e-6, 1)
        return Verdict(logits, say, shares / total, view_logits, odds - sickness + others.log())


def _relative_skill(clean: Opinions, labels: Tensor) -> Tensor:
    """How much each view alone beats a guess, relative to the best: where r_v starts.

    A view of pure noise gives flat scores, so the fit could not tell that its weight should be 0.
    """
    views = clean.present.shape[1]
    logits = clean.scores[:, :views].log_softmax(2)
    truth = logits.gather(2, labels[:, None, None].expand(-1, views, 1))[:, :, 0]
    gains = ((truth + math.log(logits.shape[2])) * clean.present).sum(0)
    # Knowing how common each class is beats a uniform guess, and takes no skill.
    free = math.log(logits.shape[2]) - torch.special.entr(labels.bincount() / len(labels)).sum()
    skill = (gains / clean.present.sum(0).clamp(min=1) - free).clamp(min=1e-3)
    return skill / skill.max()


class Trial(NamedTuple):
    """Held-out opinions on rows in one condition, such as clean or with a view swapped."""

    opinions: Opinions
    labels: Tensor
    weight: float
    view_labels: Tensor
    """B × V: the class that each view really shows."""


@torch.enable_grad()
def fit_trust(trust: Trust, trials: Sequence[Trial], steps: int = 50) -> None:
    """Minimise the weighted NLL of the fused answer and of each view alone, then freeze."""
    # In float32 the search would amplify rounding, and a cluster would not repeat one process.
    parts = zip(*(trial.opinions for trial in trials), strict=True)
    opinions = Opinions(*(torch.cat(part).double() for part in parts))
    labels = torch.cat([trial.labels for trial in trials])
    view_labels = torch.cat([trial.view_labels for trial in trials]).unsqueeze(2)
    weights = torch.cat([torch.full(t.labels.shape, t.weight / len(t.labels)) for t in trials])
    weights = (weights / weights.sum()).to(opinions.scores)
    rows = len(trials[0].labels)
    parameters = list(trust.double().requires_grad_(True).parameters())

    def objective(point: Array) -> tuple[float, Array]:
        vector_to_parameters(torch.tensor(point).to(weights), parameters)
        verdict = trust(opinions)
        fused = smoothed_nll(verdict.logits, labels, rows)
        alone = -(verdict.view_logits.gather(2, view_labels)[:, :, 0] * opinions.present).mean(1)
        # A view's own offsets are many, and overfit sooner than the shared ones.
        prior = sum(p.square().sum() * (3 if p.dim() else 0.25) for p in parameters) / rows
        loss = weights @ (fused + 0.2 * alone) + prior
        if not loss.isfinite():
            raise TrainingError("the loss of the fusion weights is not finite")
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        return loss.item(), parameters_to_vector(gradients).cpu().numpy()

    start = parameters_to_vector(parameters).detach().cpu().numpy()
    options = {"maxiter": steps, "maxcor": 30, "ftol": 1e-9, "gtol": 1e-6}
    bounds = [(-6, 6)] * len(start)
    best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    vector_to_parameters(torch.tensor(best.x).to(weights), parameters)
    trust.float().requires_grad_(False)


def smoothed_nll(logits: Tensor, labels: Tensor, rows: int) -> Tensor:
    """Each row's NLL, as if a fraction of one more row had been wrong.

    Without that, rows that are all classified correctly would drive the temperature to zero.
    """
    return functional.cross_entropy(
        logits, labels, reduction="none", label_smoothing=0.2 / (rows + 1)
    )

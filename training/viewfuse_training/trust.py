"""Decide, row by row, how much say each expert has in the fused answer."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from scipy.optimize import minimize
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from viewfuse.batch import Array
from viewfuse.errors import TrainingError
from viewfuse_training.disagreement import disagreement
from viewfuse_training.robust import centre_and_gain


class Opinions(NamedTuple):
    """What the experts say about B rows. E is V, or V + 1 with a joint expert, which is last."""

    scores: Tensor
    """B × E × C: logits, already at about the right temperature for each expert alone."""
    distance: Tensor
    """B × V, on a log scale."""
    present: Tensor
    """B × V."""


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
    joint expert's say is r_J times the health and accord of every view it reads, so it steps
    aside with any of them. Where no view is healthy the logits return to 0.
    """

    centre: Tensor
    gain: Tensor
    reads: Tensor

    def __init__(self, clean: Opinions, joint_reads: Tensor | None = None) -> None:
        """`clean` sets the scale of distances. `joint_reads` marks the joint expert's views."""
        super().__init__()
        views = clean.present.shape[1]
        centre, gain = centre_and_gain(clean.distance, clean.present)
        self.register_buffer("centre", centre)
        self.register_buffer("gain", gain)
        self.views, self.has_joint = views, joint_reads is not None
        self.register_buffer("reads", torch.zeros(views) if joint_reads is None else joint_reads)
        # All parameters are offsets from a sensible start, and a prior draws them back to 0.
        self.shared = nn.Parameter(torch.zeros(12))
        self.by_view = nn.Parameter(torch.zeros(4, views))

    def forward(self, opinions: Opinions) -> Verdict:
        scores, distance, present = opinions
        views = self.views
        s, (reliability, reach, sharpness, voice) = self.shared, self.by_view.unbind()
        z = (distance - self.centre) * self.gain
        log_health = functional.logsigmoid(
            (4 * (s[0] + reach / 2).tanh() * 1.5 + 6 - z) * (0.2 + 0.6 * s[1].exp())
        )
        health = log_health.exp()
        own = scores[:, :views] * (health * (sharpness / 2).exp()).unsqueeze(2)
        view_logits = own.log_softmax(2)
        odds = disagreement(view_logits, present * (s[2] + voice / 2).exp() * 0.7)
        log_accord = functional.logsigmoid(2 + 2 * s[3] - s[4].exp() * odds)
        log_say = reliability + s[5] + log_health + log_accord
        say = log_say.clamp(min=-30).exp() * present
        shares = say
        if self.has_joint:
            steady = (
                s[6].exp() * log_health
                + functional.logsigmoid(2 + 2 * s[10] - s[11].exp() * odds)
                + (present - 1) * 200
            )
            joint = ((steady * self.reads).sum(1, keepdim=True) + 2 * s[7]).exp()
            read = say * self.reads
            shares = say + joint * read / (read.sum(1, keepdim=True) + 1e-20)
            say = torch.cat([say, joint], dim=1)
        total = say.sum(1, keepdim=True)
        logits = (say.unsqueeze(2) * scores).sum(1) / (0.2 * s[8].exp() + total) ** (
            s[9] * 2
        ).sigmoid()
        # A view can only conflict if it is healthy, and so is another.
        healthy = health * present
        others = (healthy.sum(1, keepdim=True) - healthy).clamp(1e-6, 1)
        conflict = odds + log_health + others.log()
        return Verdict(logits, say, shares / total, view_logits, conflict)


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
    opinions = Opinions(*map(torch.cat, zip(*(trial.opinions for trial in trials), strict=True)))
    labels = torch.cat([trial.labels for trial in trials])
    view_labels = torch.cat([trial.view_labels for trial in trials]).unsqueeze(2)
    weights = torch.cat([torch.full(t.labels.shape, t.weight / len(t.labels)) for t in trials])
    weights = (weights / weights.sum()).to(labels.device)
    rows = len(trials[0].labels)
    parameters = list(trust.requires_grad_(True).parameters())

    def objective(point: Array) -> tuple[float, Array]:
        vector_to_parameters(torch.tensor(point).to(weights), parameters)
        verdict = trust(opinions)
        fused = smoothed_nll(verdict.logits, labels, rows)
        alone = -(verdict.view_logits.gather(2, view_labels)[:, :, 0] * opinions.present).mean(1)
        prior = parameters_to_vector(parameters).square().sum() / (4 * rows)
        loss = weights.double() @ (fused + 0.2 * alone).double() + prior
        if not loss.isfinite():
            raise TrainingError("the loss of the fusion weights is not finite")
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        return loss.item(), parameters_to_vector(gradients).double().cpu().numpy()

    start = parameters_to_vector(parameters).detach().double().cpu().numpy()
    options = {"maxiter": steps, "maxcor": 30, "ftol": 1e-9, "gtol": 1e-6}
    bounds = [(-6, 6)] * len(start)
    best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    vector_to_parameters(torch.tensor(best.x).to(weights), parameters)
    trust.requires_grad_(False)


def smoothed_nll(logits: Tensor, labels: Tensor, rows: int) -> Tensor:
    """Each row's NLL, as if a fraction of one more row had been wrong.

    Without that, rows that are all classified correctly would drive the temperature to zero.
    """
    return functional.cross_entropy(
        logits, labels, reduction="none", label_smoothing=0.2 / (rows + 1)
    )

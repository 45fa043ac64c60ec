"""The kernels of a closed-form MGP: chosen once, and kept by updates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from viewfuse.progress import Progress
from viewfuse.schema.views.base import ViewSpec
from viewfuse_training.experts.gp.closed_form.design.search import (
    Choice,
    choose_for_view,
    choose_joint,
    pairwise,
)
from viewfuse_training.experts.gp.kernel import Metric, Shape
from viewfuse_training.job import Rows

SEARCH_ROWS = (1000, 2000)
"""Kernels are compared on half of the rows, within these bounds. The cost grows as the cube."""
LEAST_JOINT_ROWS = 30
LEAST_SKILL = 0.02
CLEAR_GAIN = 0.1
"""The share of the NLL that views with no skill must save, for the joint expert to read them."""


@dataclass(frozen=True)
class Design:
    """`shapes` and `noises` have one entry per view, and one more if there is a joint expert."""

    metrics: list[Metric]
    """Scaled so that distances are in lengthscales."""
    shapes: list[Shape]
    noises: list[float]
    mix: Tensor | None
    """The joint expert's d² is Σ mix_v·d²_v; a view that it does not read has 0."""
    learnt_groups: Tensor | None = None
    """The groups whose labels a metric has learnt. Left out, they would still look too easy."""

    def has_experts(self, present: Tensor) -> Tensor:
        """Rows × experts: whether a row has every view that an expert reads."""
        has = present > 0
        if self.mix is None:
            return has
        return torch.cat([has, has[:, self.mix.to(has.device) > 0].all(1, keepdim=True)], dim=1)

    def figures(self) -> dict[str, Any]:
        kernels = [
            {"kernel": shape, "noise": round(noise, 4)}
            for shape, noise in zip(self.shapes, self.noises, strict=True)
        ]
        for entry, metric in zip(kernels, self.metrics, strict=False):
            entry.update(root=metric.root, whitened=metric.gain.dim() == 2)
            entry.update(learnt=metric.pieces is not None)
        views = len(self.metrics)
        return {"experts": kernels[:views], "joint_expert": next(iter(kernels[views:]), None)}


def choose_design(rows: Rows, views: Sequence[ViewSpec], progress: Progress) -> Design:
    """`rows` are in random order, on the device to train on."""
    choices, skills = [], []
    for view in progress.track(range(len(rows.features)), "choosing kernels"):
        has = rows.present[:, view] > 0
        features, labels = rows.features[view][has], rows.labels[has]
        compared = search_rows(labels)
        sparse = views[view].is_sparse and views[view].encoder is None
        choices.append(choose_for_view(features, labels, rows.groups[has], compared, sparse))
        skills.append(_skill(choices[-1].loss, labels[compared]))
    metrics = [choice.space.scaled(choice.rate) for choice in choices]
    shapes, noises = [c.shape for c in choices], [c.noise for c in choices]

    skill = torch.tensor(skills, device=rows.labels.device)
    skill[skill < LEAST_SKILL] = 0
    joint, best = _joint(rows, choices, skill)
    if not skill.all():
        # A view that is useless alone may still tell the class together with another.
        even, own = _joint(rows, choices, torch.ones_like(skill))
        if 1 - own < (1 - CLEAR_GAIN) * (1 - max(best, *skills, 0)):
            joint = even
    if joint is None:
        return Design(metrics, shapes, noises, None)
    rates = torch.tensor([choice.rate for choice in choices], device=skill.device)
    mix = joint.space * joint.rate / rates
    return Design(metrics, [*shapes, joint.shape], [*noises, joint.noise], mix)


def _joint(
    rows: Rows, choices: list[Choice[Metric]], start: Tensor
) -> tuple[Choice[Tensor] | None, float]:
    """The best joint expert on the views with a weight in `start`, and its skill."""
    complete = rows.take((rows.present[:, start > 0] > 0).all(1))
    # An expert that most rows cannot use, or that would learn from few, is not worth its cost.
    needed = max(LEAST_JOINT_ROWS, len(rows.labels) / 4)
    if start.count_nonzero() < 2 or len(complete.labels) < needed:
        return None, 0.0
    complete = complete.take(search_rows(complete.labels))
    squared = [pairwise(c.space, f) for c, f in zip(choices, complete.features, strict=True)]
    joint = choose_joint(squared, start, complete.labels, complete.groups)
    return joint, _skill(joint.loss, complete.labels)


def _skill(loss: float, labels: Tensor) -> float:
    """The share of the labels' entropy that an expert with this NLL explains."""
    return 1 - loss / max(float(torch.special.entr(labels.bincount() / len(labels)).sum()), 1e-6)


def search_rows(labels: Tensor) -> Tensor:
    """The rows to compare kernels on. Among very many classes, a dozen rows each of some."""
    most = min(max(len(labels) // 2, SEARCH_ROWS[0]), SEARCH_ROWS[1])
    classes = labels[:most].unique()
    kept = classes[torch.linspace(0, len(classes) - 1, min(len(classes), most // 12)).long()]
    rows = torch.arange(len(labels), device=labels.device)
    return (rows if len(rows) <= most else rows[torch.isin(labels, kept)])[:most]

"""The kernels of a closed-form MGP: chosen once, and kept by updates."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from viewfuse_training.job import Rows
from viewfuse_training.mgp.kernel import Metric, Shape
from viewfuse_training.mgp.search import choose_for_view, choose_joint, pairwise
from viewfuse_training.progress import Progress

SEARCH_ROWS = 1000
LEAST_JOINT_ROWS = 30
LEAST_SKILL = 0.02


@dataclass(frozen=True)
class Design:
    """`shapes` and `noises` have one entry per view, and one more if there is a joint expert."""

    metrics: list[Metric]
    """Scaled so that distances are in lengthscales."""
    shapes: list[Shape]
    noises: list[float]
    mix: Tensor | None
    """The joint expert's d² is Σ mix_v·d²_v; a view that it does not read has 0."""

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
        views = len(self.metrics)
        return {"experts": kernels[:views], "joint_expert": next(iter(kernels[views:]), None)}


def choose_design(rows: Rows, progress: Progress) -> Design:
    """`rows` are in random order, on the device to train on."""
    choices, skills = [], []
    for view in progress.track(range(len(rows.features)), "choosing kernels"):
        has = rows.present[:, view] > 0
        features, labels = rows.features[view][has], rows.labels[has]
        compared = _search_rows(labels)
        choices.append(choose_for_view(features, labels, compared))
        entropy = float(torch.special.entr(labels[compared].bincount() / len(compared)).sum())
        skills.append(1 - choices[-1].loss / max(entropy, 1e-6))
    metrics = [choice.space.scaled(choice.rate) for choice in choices]
    shapes, noises = [c.shape for c in choices], [c.noise for c in choices]

    skill = torch.tensor(skills, device=rows.labels.device)
    skill[skill < LEAST_SKILL] = 0
    complete = rows.take((rows.present[:, skill > 0] > 0).all(1))
    # An expert that most rows cannot use, or that would learn from few, is not worth its cost.
    if skill.count_nonzero() < 2 or len(complete.labels) < max(LEAST_JOINT_ROWS, len(has) / 4):
        return Design(metrics, shapes, noises, None)
    complete = complete.take(_search_rows(complete.labels))
    squared = [pairwise(c.space, f) for c, f in zip(choices, complete.features, strict=True)]
    joint = choose_joint(squared, skill, complete.labels)
    rates = torch.tensor([choice.rate for choice in choices], device=skill.device)
    mix = joint.space * joint.rate / rates
    return Design(metrics, [*shapes, joint.shape], [*noises, joint.noise], mix)


def _search_rows(labels: Tensor) -> Tensor:
    """Up to `SEARCH_ROWS` rows. Among very many classes, a dozen rows each of some of them."""
    classes = labels[:SEARCH_ROWS].unique()
    kept = classes[torch.linspace(0, len(classes) - 1, min(len(classes), SEARCH_ROWS // 12)).long()]
    rows = torch.arange(len(labels), device=labels.device)
    return (rows if len(rows) <= SEARCH_ROWS else rows[torch.isin(labels, kept)])[:SEARCH_ROWS]

"""Blend neighbouring rows, so that a model can store points among its rows and no row itself."""

from collections.abc import Sequence

import torch
from torch import Tensor

from viewfuse_training.job import Rows
from viewfuse_training.prepare.groups import NAMED, once_each

MEMBERS = 3
"""The rows in one blend, which weigh alike."""
CHOICES = 4
"""A row's partners are drawn from this many nearest, or mutual neighbours would give one point."""
_STEP_ROWS = 512


def blend_rows(rows: Rows, mapped: Sequence[Tensor], anchors: Tensor) -> Rows:
    """For each of `anchors`, its mean with rows that lie near it in the views' `mapped` spaces.

    A blend has its anchor's views and label. Its `groups` are those of all its members, since it
    must be left out with any of them. Partners have the anchor's views if they can, and then its
    named group, so that a group takes few blends along. Copies count once. Partners may be of any
    class: blends within a class would draw back from its border, where points matter most.
    """
    spaces = [
        own * has[:, None] / own[has > 0].var(0, correction=0).sum().nan_to_num().sqrt().clamp(1e-6)
        for own, has in zip(mapped, rows.present.T, strict=True)
    ]
    points, spare = torch.cat(spaces, dim=1), ~once_each(rows.groups)
    norms, found = points.square().sum(1), []
    for own in anchors.split(_STEP_ROWS):
        squared = torch.addmm(norms, points[own], points.T, alpha=-2) + norms[own, None]
        same = rows.groups[own, None] == rows.groups
        named = rows.groups[own, None] >= NAMED
        faults = 2 * (rows.present[own] @ (1 - rows.present).T) + (named & ~same)
        faults += 2 * len(mapped) * (spare | (same & ~named))
        faults[torch.arange(len(own)), own] = torch.inf
        # Each distance is brought below 1, so that it only orders rows with the same faults.
        costs = faults + 1 - 1 / (1.01 + squared.relu())
        nearest, partners = costs.topk(min(CHOICES, len(points)), largest=False)
        drawn = (nearest.floor() + torch.rand(nearest.shape).to(nearest)).argsort(1)
        found.append(torch.cat([own[:, None], partners.gather(1, drawn[:, : MEMBERS - 1])], dim=1))
    members = torch.cat(found)
    shares = rows.present[members] / rows.present[members].sum(1, keepdim=True).clamp(min=1)
    features = [
        sum(
            values[row] * share[:, view, None]
            for row, share in zip(members.T, shares.unbind(1), strict=True)
        )
        for view, values in enumerate(rows.features)
    ]
    return rows.take(anchors)._replace(features=features, groups=rows.groups[members])  # type: ignore[arg-type]


def blend_view(rows: Rows, view: int, mapped: Tensor, anchors: Tensor) -> Rows:
    """As `blend_rows`, for one view alone."""
    own = rows._replace(features=[rows.features[view]], present=rows.present[:, view : view + 1])
    return blend_rows(own, [mapped], anchors)

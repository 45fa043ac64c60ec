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
MANY_GROUPS = 30
"""With this many named groups, a blend takes each row from another, or it would show what is
constant in one. With fewer, leaving a group out would then take too many blends along."""
_STEP_ROWS = 512


def blend_rows(rows: Rows, mapped: Sequence[Tensor], anchors: Tensor) -> Rows:
    """For each of `anchors`, its mean with rows that lie near it in the views' `mapped` spaces.

    A blend has its anchor's views and label. Its `groups` are those of all its members, since it
    must be left out with any of them. Partners have the anchor's views if they can, and copies
    count once. They may be of any class: blends within a class would draw back from its border,
    where points matter most.
    """
    spaces = [
        own * has[:, None] / own[has > 0].var(0, correction=0).sum().nan_to_num().sqrt().clamp(1e-6)
        for own, has in zip(mapped, rows.present.T, strict=True)
    ]
    points, spare = torch.cat(spaces, dim=1), ~once_each(rows.groups)
    norms, found = points.square().sum(1), []
    few = len(rows.groups[rows.groups >= NAMED].unique()) < MANY_GROUPS
    joined, barred = (rows.groups >= NAMED) & few, 2 * len(mapped)
    for own in anchors.split(_STEP_ROWS):
        squared = torch.addmm(norms, points[own], points.T, alpha=-2) + norms[own, None]
        same = rows.groups[own, None] == rows.groups
        faults = 2 * (rows.present[own] @ (1 - rows.present).T) + (joined[own, None] & ~same)
        faults += barred * (spare | (same & ~joined))
        faults[torch.arange(len(own)), own] = torch.inf
        # Each distance is brought below 1, so that it only orders rows with the same faults.
        costs = faults + 1 - 1 / (1.01 + squared.relu())
        nearest, partners = costs.topk(min(CHOICES, len(points)), largest=False)
        drawn = (nearest.floor() + torch.rand(nearest.shape).to(nearest)).argsort(1)
        partners = partners.gather(1, drawn[:, : MEMBERS - 1])
        if not few:
            taken = rows.groups[partners[:, :1]] == rows.groups
            partners[:, -1] = (costs + barred * taken).argmin(1)
        found.append(torch.cat([own[:, None], partners], dim=1))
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

"""Trees as plain tensor operators, since onnxruntime's own has no CUDA kernel."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from viewfuse_training.experts.trees.grow import Tree, TreeEnsemble
from viewfuse_training.fusion.gates import Opinions

LEAST_CHANCE = 0.004
"""Added to a forest's probabilities, which are often exactly 0."""


class Walk(nn.Module):
    """From B × D features to B × trees × C: the value of the leaf that each tree leads to.

    All nodes are in one table, in which a node's two children are neighbours, and a leaf is its
    own first child. So one step serves every tree, and the deepest sets the number of steps.
    """

    roots: Tensor
    children_at: Tensor
    features: Tensor
    thresholds: Tensor
    values: Tensor
    ones: Tensor

    def __init__(self, trees: Sequence[Tree]) -> None:
        super().__init__()
        self.count = len(trees)
        self.depth, tables, start, roots = max(1, *(tree.depth for tree in trees)), [], 0, []
        for tree in trees:
            inner = tree.left >= 0
            order = np.r_[0, np.column_stack([tree.left, tree.right])[inner].ravel()]
            place = start + order.argsort()
            # The float32 at or below a threshold parts float32 features as it does.
            cut = tree.threshold.astype(np.float32)
            cut = np.where(cut > tree.threshold, np.nextafter(cut, np.float32("-inf")), cut)
            columns = (
                np.where(inner, place[tree.left], place),
                np.where(inner, tree.feature, 0),
                np.where(inner, cut, np.finfo(np.float32).max),
                (tree.values * ~inner[:, None]).astype(np.float32),
            )
            tables.append([column[order] for column in columns])
            roots.append(start)
            start += len(order)
        names = "children_at", "features", "thresholds", "values"
        for name, parts in zip(names, zip(*tables, strict=True), strict=True):
            self.register_buffer(name, torch.tensor(np.concatenate(parts)))
        self.register_buffer("roots", torch.tensor(roots))
        self.register_buffer("ones", torch.ones(1, len(roots)))

    def forward(self, x: Tensor) -> Tensor:
        # onnxruntime gathers single numbers several times faster from a flat list of places.
        found = x.index_select(1, self.features[self.roots]) > self.thresholds[self.roots]
        nodes = (self.children_at[self.roots] + found.long()).view(-1)
        for _ in range(self.depth - 1):
            found = x.gather(1, self.features.gather(0, nodes).view(-1, self.count)).view(-1)
            right = found > self.thresholds.gather(0, nodes)
            nodes = self.children_at.gather(0, nodes) + right.long()
        return functional.embedding(nodes.view(-1, self.count), self.values)


class Trees(nn.Module):
    """One expert's scores become a·scores + informed·(b·log forest + c·boosted + d·log prior).

    A tree is as sure far from its data as near it, so its part fades as the expert's own does.
    """

    slopes: Tensor
    offset: Tensor
    place: Tensor

    def __init__(self, ensembles: Sequence[TreeEnsemble], views: list[int], place: Tensor) -> None:
        """The forest comes first. `place` marks the expert."""
        super().__init__()
        self.walks, self.views = nn.ModuleList(Walk(own.trees) for own in ensembles), views
        self.members = [own.members for own in ensembles]
        self.register_buffer("place", place)

    def set_slopes(self, slopes: Tensor, log_prior: Tensor) -> None:
        self.register_buffer("own", (1 + (slopes[0] - 1) * self.place)[:, None])
        self.register_buffer("slopes", slopes[1:3, None].clone())
        self.register_buffer("offset", slopes[3] * log_prior)

    def terms(self, features: Sequence[Tensor], unseen: Sequence[Tensor] = ()) -> Tensor:
        """B × ensembles × C, centred. `unseen` marks, for each ensemble, the trees for each row."""
        x, means = torch.cat([features[view] for view in self.views], dim=1), []
        walks = cast(Sequence[Walk], self.walks)
        for number, (walk, members) in enumerate(zip(walks, self.members, strict=True)):
            shares = unseen[number][:, None].float() if unseen else walk.ones
            means.append(shares * (walk.count / members / shares.sum(-1, True)) @ walk(x))
        both = torch.cat([(means[0] + LEAST_CHANCE).log(), *means[1:]], dim=1)
        return both - both.mean(2, keepdim=True)

    def forward(
        self, opinions: Opinions, features: Sequence[Tensor], unseen: Sequence[Tensor] = ()
    ) -> Opinions:
        added = (self.terms(features, unseen) * self.slopes).sum(1, keepdim=True) + self.offset
        weights = (opinions.informed * self.place).unsqueeze(2)
        return opinions._replace(scores=opinions.scores * self.get_buffer("own") + weights * added)

"""An ETP's networks as they are served: views of like width run as one."""

import copy
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from viewfuse_training.experts.batching import PaddedColumns, by_width, padded_stack
from viewfuse_training.experts.etp.conditioning import Standardise
from viewfuse_training.experts.etp.model import Dirichlets, ViewNetworks

_PADDING = {"units": 1.0, "lengths": 1e30}
"""All else is padded with 0. An anchor that is only padding is never the nearest."""


class ViewGroup(nn.Module):
    """From the features of G views to their hidden units, G × S × B × H, and distances, G × B."""

    noise: Tensor

    def __init__(self, whole: ViewNetworks, views: list[int], encoders: list[nn.Module]) -> None:
        super().__init__()
        networks, noise = whole.networks, whole.draws().hidden[views]
        widths = [cast(int, networks.encoders[view].width) for view in views]
        self.views, self.columns = views, PaddedColumns(widths) if len(views) > 1 else None
        self.shape = (*noise.shape[:2], -1, noise.shape[3])
        self.encoder, self.conditioner, self.hidden, self.distance = (
            _stacked([modules[view] for view in views])
            for modules in (encoders, networks.conditioners, networks.hidden, whole.distances)
        )
        self.register_buffer("noise", noise)

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        encoded = self.encoder(self.columns(features).unsqueeze(1) if self.columns else features[0])
        hidden = self.hidden(self.conditioner(encoded), self.noise)
        return hidden.view(self.shape), self.distance(encoded).view(len(self.views), -1)


class ServedNetworks(nn.Module):
    """It gives what `ViewNetworks` does. Only a trained encoder still runs for its view alone."""

    order: Tensor

    def __init__(self, whole: ViewNetworks) -> None:
        super().__init__()
        self.whole, encoders = whole, list(whole.networks.encoders)
        plain = [isinstance(own, Standardise) for own in encoders]
        kinds = [own.units is None if isinstance(own, Standardise) else None for own in encoders]
        pairs = [
            (nn.Identity(), e) if p else (e, nn.Identity())
            for e, p in zip(encoders, plain, strict=True)
        ]
        self.trained = nn.ModuleList(first for first, _ in pairs)
        groups = by_width([cast(int, own.width) for own in encoders], kinds)
        self.groups = nn.ModuleList(ViewGroup(whole, g, [e for _, e in pairs]) for g in groups)
        self.views = [view for group in groups for view in group]
        self.output = _stacked([whole.networks.output[view] for view in self.views])
        self.register_buffer("order", torch.tensor(self.views).argsort())

    def forward(self, features: Sequence[Tensor]) -> Dirichlets:
        networks, draws = self.whole.networks, self.whole.draws()
        encoded = [encoder(own) for encoder, own in zip(self.trained, features, strict=True)]
        found = [g([encoded[v] for v in g.views]) for g in cast(Sequence[ViewGroup], self.groups)]
        hidden, distance = (torch.cat(own) for own in zip(*found, strict=True))
        queries = self.output(hidden.relu(), draws.output[self.views]).index_select(0, self.order)
        log_alpha = networks.log_alpha(queries, networks.read(queries, draws))
        distance = self.whole.faintness(features, distance.index_select(0, self.order).T)
        return Dirichlets(log_alpha.permute(2, 0, 1, 3), distance)


def _stacked(modules: Sequence[nn.Module]) -> nn.Module:
    """One module of that class, whose tensors have four axes, with those of `modules` first."""
    if len(modules) == 1:
        return modules[0]
    stacked, states = copy.deepcopy(modules[0]), [own.state_dict() for own in modules]
    for name, tensor in (*stacked.named_parameters(), *stacked.named_buffers()):
        own = [state[name][(None,) * (3 - tensor.dim())] for state in states]
        tensor.data = padded_stack(own, _PADDING.get(name, 0))
    return stacked

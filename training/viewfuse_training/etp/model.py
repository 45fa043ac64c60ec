"""A trained multi-view ETP, as it is exported."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from viewfuse_training.etp.distance import Distance
from viewfuse_training.etp.fusion import Fusion, Opinions
from viewfuse_training.etp.network import Networks, Noise
from viewfuse_training.method import Fused


class Experts(nn.Module):
    """Each view's opinion, from one member of the networks and fixed draws of θ = (w, Z)."""

    def __init__(self, networks: Networks, distances: Sequence[Distance], draws: Noise) -> None:
        super().__init__()
        self.networks, self.distances = networks, nn.ModuleList(distances)
        for name, numbers in draws._asdict().items():
            self.register_buffer(name, numbers)

    def forward(
        self, features: Sequence[Tensor], barred: Sequence[Tensor | None] | None = None
    ) -> Opinions:
        """`barred` holds, for each view, the anchors that a row's distance may not use."""
        encoded = self.networks.encode(features)
        log_alpha = self.networks(encoded, Noise(*map(self.get_buffer, Noise._fields)))
        distances = [
            distance(encoded[view], barred[view] if barred else None)
            for view, distance in enumerate(self.distances)
        ]
        return Opinions.of(log_alpha.permute(2, 0, 1, 3), torch.stack(distances, dim=1))


class ETP(nn.Module):
    def __init__(self, experts: Experts, fusion: Fusion) -> None:
        super().__init__()
        self.experts, self.fusion = experts, fusion

    def forward(self, features: Sequence[Tensor], present: Tensor) -> Fused:
        return self.fusion(self.experts(features), present)


def fixed_draws(networks: Networks) -> Noise:
    """Draws in which every number has exactly mean 0 and variance 1, so that a few go further."""
    centred = (
        noise - noise.mean(1, keepdim=True) for noise in networks.noise(networks.settings.draws)
    )
    return Noise(*(noise / noise.square().mean(1, keepdim=True).sqrt() for noise in centred))

"""Tell a view that reads all zeros, or far too little, from an ordinary one.

Zero often lies among the training rows: a sensor at rest reads almost that. So a dead sensor, or
one in too large a unit, can be near the data in every single feature, and its distance stays small.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from viewfuse.schema.views.base import ViewSpec
from viewfuse.schema.views.vector import VectorView
from viewfuse_training.job import Rows
from viewfuse_training.prepare.scaler import Scaler, number_columns

OUTLIER_SHARE = 0.002
"""This share of the training rows may be faint themselves without lowering the floor."""
FLOOR_SHARE = 0.5
"""Of the least energy in training. A new row falls below that itself once in n times."""
LEAST_FLOOR = 1e-3
"""Where training rows come this close to zero, in scaled units, zero is an ordinary reading."""
DEEPEST = 1e-4
GAIN = 2.0
"""The log distance that one unit of log energy is worth: a tenth of the amplitude adds about 8."""


class Faintness(nn.Module):
    """GAIN·log(floor / energy) for a view whose energy is below its floor, and otherwise 0.

    The energy is the squared distance, in scaled units, from the reading in which every number is
    0. The floor comes from the training rows alone. The result is added to the view's distance.
    """

    zero: Tensor
    weights: Tensor
    exempt: Tensor

    def __init__(self, views: Sequence[ViewSpec], sample: Rows) -> None:
        super().__init__()
        self.judged: list[int] = []
        zeros, columns = [], []
        for view, spec in enumerate(views):
            seen = sample.features[view][sample.present[:, view] > 0].cpu()
            if not isinstance(spec, VectorView) or spec.encoder or spec.sparse or not len(seen):
                continue
            zero = Scaler(spec)(torch.zeros(1, spec.width, dtype=torch.float64))[0]
            # The scaler puts the numbers first.
            numeric = (torch.arange(len(zero)) < len(number_columns(spec))).float()
            floor = FLOOR_SHARE * ((seen - zero).square() @ numeric).quantile(OUTLIER_SHARE)
            if floor > LEAST_FLOOR:
                self.judged.append(view)
                zeros.append(zero)
                columns.append(torch.outer(numeric / floor, torch.eye(len(views))[view]))
        exempt = torch.tensor([float(view not in self.judged) for view in range(len(views))])
        self.register_buffer("zero", torch.cat([torch.zeros(0), *zeros]))
        self.register_buffer("weights", torch.cat([torch.zeros(0, len(views)), *columns]))
        self.register_buffer("exempt", exempt)

    def forward(self, features: Sequence[Tensor], distance: Tensor) -> Tensor:
        if not self.judged:
            return distance
        apart = torch.cat([features[view] for view in self.judged], dim=1) - self.zero
        energy = torch.addmm(self.exempt, apart * apart, self.weights)
        return distance - GAIN * energy.clamp(DEEPEST, 1).log()

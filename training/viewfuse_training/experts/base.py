"""What a family of experts is, and the one step that puts any of them under the fusion."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from viewfuse.batch import Array
from viewfuse_training.experts.trees.fit import fit_trees
from viewfuse_training.fusion.fit import fit_gates
from viewfuse_training.fusion.gaps import fit_gaps, held_out_with
from viewfuse_training.fusion.gates import Gates, Opinions
from viewfuse_training.job import Job, Rows
from viewfuse_training.method import Fit, Fused

Spread = tuple[Tensor, ...]
"""What a family needs for its variance, beside the opinions. Each has its rows first."""


class Model(nn.Module, ABC):
    """A family's experts as they are served."""

    def __init__(self) -> None:
        super().__init__()
        self.trees = nn.ModuleList()

    def forward(self, features: Sequence[Tensor], present: Tensor, *costs: Tensor | None) -> Fused:
        opinions, spread = self.read(features)
        for trees in self.trees:
            opinions = trees(opinions, features)
        return self.combine(opinions, spread, present, *costs)

    @abstractmethod
    def read(self, features: Sequence[Tensor]) -> tuple[Opinions, Spread]:
        """From the stems' outputs, whichever views are present."""

    @abstractmethod
    def combine(
        self, opinions: Opinions, spread: Spread, present: Tensor, *costs: Tensor | None
    ) -> Fused:
        """`costs` are the `kept` and `shifts` of a `Discount`."""


class Family(ABC):
    """Trained experts: one for each view, and perhaps a joint one, which is last."""

    rows: Rows
    """Those that can be answered as if the experts had never seen their groups."""
    folds: Tensor
    """Of `rows`. One set of experts has seen no row of a fold."""
    clean: Opinions
    spread: Spread
    """With `clean`, those answers."""
    figures: dict[str, Any]
    reads: Tensor | None = None
    """Marks the joint expert's views."""
    encoded: Mapping[int, tuple[nn.Module, Tensor]] | None = None
    """For each vector that has passed an encoder: that, and its inputs for `rows`."""
    start: Mapping[str, Tensor] | None = None
    """A parent's `Gates.offsets`, from which the gates need only a few steps."""
    sample: Rows | None = None
    """The rows that trees may learn from, if they may join these experts."""
    gated = True

    @abstractmethod
    def ask(self, features: list[Tensor], picks: Tensor) -> Opinions:
        """Held-out opinions on features that derive from the rows `picks` of `rows`."""

    @abstractmethod
    def model(self, gates: Gates, clean: Opinions) -> Model:
        """`clean` is what the gates were fitted on."""

    def state(self, gates: Gates) -> dict[str, Array] | None:
        """What `update` needs, if the family can be updated."""
        return None


@torch.no_grad()
def assemble(family: Family, job: Job) -> Fit:
    """Add trees where held-out rows favour them, and fit what gaps cost, and the gates."""
    rows, reads, clean, trees = family.rows, family.reads, family.clean, []
    if family.sample is not None and job.settings.mgp.trees:
        trees = fit_trees(job, family.sample, rows, clean, reads)

    def with_trees(opinions: Opinions, features: list[Tensor], picks: Tensor) -> Opinions:
        for own in trees:
            opinions = own.held_out(opinions, features, picks)
        return opinions

    def ask(features: list[Tensor], picks: Tensor) -> Opinions:
        return with_trees(family.ask(features, picks), features, picks)

    clean = with_trees(clean, rows.features, torch.arange(len(rows.labels)))
    for _ in job.progress.track([None], "weighing the views"):
        gaps, kept = fit_gaps(job, rows, clean, ask, reads, family.encoded)
        if family.gated:
            seed = job.settings.seed
            gates = fit_gates(rows, family.folds, clean, ask, seed, reads, family.start, kept)
        else:
            gates = Gates(clean, rows.present, rows.labels)
    model, state = family.model(gates, clean), family.state(gates)
    model.trees.extend(own.served for own in trees)
    spread = tuple(own.cpu() for own in family.spread)
    fuse = partial(model.cpu().eval().combine, Opinions(*(own.cpu() for own in clean)), spread)
    figures = family.figures | ({"trees": [own.figures for own in trees]} if trees else {})
    return Fit(model, gaps, held_out_with(gaps, fuse, rows), figures, state)

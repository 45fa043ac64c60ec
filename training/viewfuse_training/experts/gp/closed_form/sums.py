"""The sums over rows that a posterior needs. They add over chunks, parts and updates."""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor
from torch.nn import functional

from viewfuse_training.experts.gp.closed_form.design.choice import Design
from viewfuse_training.experts.gp.closed_form.posterior import Sums, add_upper_gram, mirrored
from viewfuse_training.experts.gp.expert import Basis
from viewfuse_training.experts.gp.kernel import kernel
from viewfuse_training.job import Job, RestPart, Rows

STEP_ROWS = 512
"""Few enough for their kernel with the basis to stay in the cache."""
GRID = 2.0**16
"""Kernels are rounded to this many steps. Their products then add exactly, in any order, for two
million rows. Otherwise the last digit depends on the parts, and the gates' fit amplifies it."""


@dataclass(frozen=True)
class Kernels:
    """A design with its basis points: all that is needed to compare any row with the basis."""

    design: Design
    points: Rows
    """Blends of rows; see `blend_rows`."""
    bases: Sequence[Basis]
    columns: Sequence[Tensor]
    """For each expert, the points that have its views."""

    @classmethod
    def of(cls, design: Design, basis: Rows) -> "Kernels":
        bases = [
            Basis(metric, points, has)
            for metric, points, has in zip(
                design.metrics, basis.features, basis.present.T, strict=True
            )
        ]
        columns = [has.nonzero()[:, 0] for has in design.has_experts(basis.present).T]
        return cls(design, basis, bases, columns)

    @cached_property
    def _precise_bases(self) -> list[Basis]:
        # In float32, the sums would depend on how rows are split among threads and chunks.
        return [deepcopy(basis).double() for basis in self.bases]

    def of_rows(self, rows: Rows) -> Iterator[tuple[Tensor, Tensor]]:
        """Per expert: which rows have its views, and their float64 kernel with its basis."""
        design, shape = self.design, (len(rows.labels), len(self.bases[0].norms))
        joint = torch.zeros(shape, dtype=torch.float64, device=rows.labels.device)
        for expert, has in enumerate(design.has_experts(rows.present).T):
            if expert == len(self.bases):
                squared = joint
            else:
                basis, steps = self._precise_bases[expert], rows.features[expert].split(STEP_ROWS)
                found = [basis(step.double()) for step in steps]
                squared = found[0] if len(found) == 1 else torch.cat(found)
                if design.mix is not None:
                    joint.add_(squared, alpha=float(design.mix[expert]))
            if not has.all():
                squared = squared[has]
            if len(self.columns[expert]) < squared.shape[1]:
                squared = squared[:, self.columns[expert]]
            yield has, kernel(design.shapes[expert], squared)


def sum_rows(kernels: Kernels, classes: int, chunks: Iterable[Rows]) -> list[Sums]:
    device = kernels.columns[0].device
    sums = [
        Sums(
            *(torch.zeros(len(c), n, dtype=torch.float64, device=device) for n in (len(c), classes))
        )
        for c in kernels.columns
    ]
    for chunk in chunks:
        for start in range(0, len(chunk.labels), STEP_ROWS):
            rows = chunk.take(slice(start, start + STEP_ROWS)).to(device)
            for total, (has, similar) in zip(sums, kernels.of_rows(rows), strict=True):
                add_upper_gram(total.gram, similar.mul_(GRID).round_().div_(GRID))
                total.moment.add_(
                    similar.T @ functional.one_hot(rows.labels[has], classes).double()
                )
    return [Sums(mirrored(total.gram), total.moment) for total in sums]


def sum_rest(kernels: Kernels, job: Job, parts: Sequence[RestPart]) -> list[Sums] | None:
    """The sums over `parts`, added in their order so that a cluster gives the same result."""
    results = job.runner(partial(_sum_part, kernels, job.classes), parts)
    total = None
    for packed in job.progress.track(results, "summing rows", len(parts)) if parts else ():
        total = add_sums(total, [unpack(upper, moment) for upper, moment in packed])
    return total


def add_sums(left: list[Sums] | None, right: list[Sums] | None) -> list[Sums] | None:
    if left is None or right is None:
        return left or right
    return [Sums(a.gram + b.gram, a.moment + b.moment) for a, b in zip(left, right, strict=True)]


def pack(sums: Sums) -> tuple[Tensor, Tensor]:
    """The upper triangle of the symmetric gram matrix, and the moment."""
    return sums.gram[torch.ones_like(sums.gram, dtype=torch.bool).triu()], sums.moment


def unpack(upper: Tensor, moment: Tensor) -> Sums:
    full = upper.new_zeros(len(moment), len(moment))
    full[torch.ones_like(full, dtype=torch.bool).triu()] = upper
    return Sums(mirrored(full), moment)


@torch.no_grad()
def _sum_part(kernels: Kernels, classes: int, part: RestPart) -> list[tuple[Tensor, Tensor]]:
    return [pack(sums) for sums in sum_rows(kernels, classes, part())]

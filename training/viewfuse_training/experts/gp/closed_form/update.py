"""Fold new rows into an MGP's posterior, with its kernels unchanged."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from viewfuse.batch import Array
from viewfuse_training.experts.gp.closed_form.basis import basis_size, covering_order
from viewfuse_training.experts.gp.closed_form.fit import finish
from viewfuse_training.experts.gp.closed_form.posterior import JITTER, Sums
from viewfuse_training.experts.gp.closed_form.state import State
from viewfuse_training.experts.gp.closed_form.sums import Kernels, add_sums, sum_rest, sum_rows
from viewfuse_training.job import Job, Rows
from viewfuse_training.method import Fit

GROWTH = 0.25
"""Where the budget allows no more points, the basis still grows by up to this share."""


@torch.no_grad()
def update_mgp(job: Job, arrays: Mapping[str, Array], sample: Rows, old_rows: int) -> Fit:
    """`job` holds the new rows, and the state, with its `sample`, stands for `old_rows` more."""
    state = State.from_arrays(arrays, sample, job.device)
    pool = Rows.join([state.sample, job.sample.to(job.device)])
    old, everything = len(state.sample.labels), len(pool.labels)
    before = Kernels.of(state.design, state.sample.take(slice(state.points)))
    basis = _grown_basis(pool, old, before, job, old_rows + job.rows)

    # Each row's chance to stay follows the number of rows that it stands for.
    stands_for = torch.full((everything,), job.rows / (everything - old))
    stands_for[:old] = old_rows / old
    keys = (torch.rand(everything).log() / stands_for).to(job.device)
    keys[basis] = -torch.inf
    others = keys.argsort(descending=True)[: everything - len(basis)]
    room = max(max(job.settings.sample_rows, old) - len(basis), 0)
    sample = pool.take(torch.cat([basis, others[:room]]))

    kernels = Kernels.of(state.design, pool.take(basis))
    sums = state.others and carry_over(state.others, before, pool, basis, job.classes)
    if len(others) > room:
        sums = add_sums(sums, sum_rows(kernels, job.classes, [pool.take(others[room:])]))
    sums = add_sums(sums, sum_rest(kernels, job, job.rest))
    judged = torch.randperm(len(sample.labels)).to(job.device)
    job = replace(job, grouped=job.grouped or state.grouped)
    encoders = [nn.Identity() for _ in job.views]
    fit = finish(job, encoders, {}, kernels, sample, sums, judged, state.gates)
    return replace(fit, figures={**fit.figures, "rows": old_rows + job.rows})


def _grown_basis(pool: Rows, old: int, before: Kernels, job: Job, rows: int) -> Tensor:
    """Rows of `pool`: the old basis, and the new rows that it covers worst, new classes first."""
    points, most = len(before.bases[0].norms), job.settings.mgp.basis_points
    new = pool.take(slice(old, None))
    gaps = [
        basis(features).amin(1) / basis.norms[columns].median().clamp(min=1e-6)
        for basis, features, columns in zip(
            before.bases, new.features, before.columns, strict=False
        )
    ]
    novelty = (torch.stack(gaps, dim=1) * new.present).amax(1)
    kept = torch.arange(points, device=job.device)
    candidates = torch.cat([kept, old + novelty.argsort(descending=True)])
    candidates = candidates[covering_order(pool.take(candidates))]
    size = basis_size(rows, len(pool.labels), len(before.columns), most)
    wanted = max(size - points, int(GROWTH * points), 1)
    is_new = candidates >= old
    basis = candidates[~is_new | (is_new.cumsum(0) <= wanted)]
    # Shuffling lets new rows among the leading ones, on which the variance rests.
    basis = basis[torch.randperm(len(basis))]
    return basis[covering_order(pool.take(basis))][:most]


def carry_over(
    sums: list[Sums], before: Kernels, pool: Rows, basis: Tensor, classes: int
) -> list[Sums]:
    """Old sums on the new basis Z′, through k(x, Z′) ≈ k(x, Z)·k(Z, Z)⁻¹k(Z, Z′).

    That is exact for the points that stay. For added ones it is the Nyström approximation, as in
    Bui, Nguyen and Turner (2017), since the summed rows are gone.
    """
    own = before.of_rows(pool.take(slice(len(before.bases[0].norms))))
    crossed = before.of_rows(pool.take(basis))
    carried = []
    for old, columns, (_, similar), (has, cross) in zip(
        sums, before.columns, own, crossed, strict=True
    ):
        similar.diagonal().add_(10 * JITTER)
        change = torch.linalg.solve(similar, cross.T)
        same = columns[:, None] == basis[has]
        change = torch.where(same.any(0), same.double(), change)
        moment = nn.functional.pad(old.moment, (0, classes - old.moment.shape[1]))
        carried.append(Sums(change.T @ old.gram @ change, change.T @ moment))
    return carried

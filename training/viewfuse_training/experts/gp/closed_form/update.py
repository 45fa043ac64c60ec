"""Fold new rows into an MGP's posterior, with its kernels unchanged."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import nn

from viewfuse.batch import Array
from viewfuse_training.experts.base import assemble
from viewfuse_training.experts.gp.closed_form.basis import basis_size, choose_points, covering_order
from viewfuse_training.experts.gp.closed_form.fit import ClosedForm
from viewfuse_training.experts.gp.closed_form.posterior import JITTER, Sums
from viewfuse_training.experts.gp.closed_form.state import POINTS, State
from viewfuse_training.experts.gp.closed_form.sums import Kernels, add_sums, sum_rest, sum_rows
from viewfuse_training.experts.gp.kernel import Metric, Pieces
from viewfuse_training.job import Job, Rows
from viewfuse_training.method import Fit
from viewfuse_training.prepare.duplicates import row_keys
from viewfuse_training.prepare.growth import Growth, Known
from viewfuse_training.prepare.sample import RARE_ROWS

GROWTH = 0.25
"""Where the budget allows no more points, the basis still grows by up to this share."""


@torch.no_grad()
def update_mgp(job: Job, arrays: Mapping[str, Array], known: Known, old_rows: int) -> Fit:
    """`job` holds the new rows, and the state's `arrays` stand for `old_rows` more."""
    points = Rows.from_arrays(arrays, len(job.views), known.sample.gaps.shape[1], POINTS)
    state = State.from_arrays(arrays, known.sample, known.widened(points), job.device)
    metrics = [
        _widened(metric, known.growth[view]) if view in known.growth else metric
        for view, metric in enumerate(state.design.metrics)
    ]
    design, pool = (
        replace(state.design, metrics=metrics),
        Rows.join([state.sample, job.sample.to(job.device)]),
    )
    old, everything = len(state.sample.labels), len(pool.labels)
    before, most = Kernels.of(design, state.points), job.settings.mgp.basis_points
    count = basis_size(design, pool, old_rows + job.rows, most)
    # Sums carry over exactly only to the points that stay. Those of earlier formats were rows.
    if state.others and state.points.groups.shape[1] > 1:
        points = _grown_basis(pool, old, before, count).take(slice(most))
    else:
        shuffled = torch.randperm(everything).to(job.device)
        points = choose_points(design, pool, shuffled[covering_order(pool.take(shuffled))], count)

    # Each row's chance to stay follows the number of rows that it stands for.
    stands_for = torch.full((everything,), job.rows / (everything - old))
    stands_for[:old] = old_rows / old
    order = (torch.rand(everything).log() / stands_for).argsort(descending=True).to(job.device)
    # A few rows of every class stay, to calibrate on.
    scarce = order[covering_order(pool.take(order))[: RARE_ROWS * job.classes]]
    order = torch.cat([scarce, order[~torch.isin(order, scarce)]])
    room = max(job.settings.sample_rows, old)

    kernels = Kernels.of(design, points)
    sums = state.others and carry_over(state.others, before, kernels, job.classes)
    if everything > room:
        sums = add_sums(sums, sum_rows(kernels, job.classes, [pool.take(order[room:])]))
    sums = add_sums(sums, sum_rest(kernels, job, job.rest))
    sample, job = pool.take(order[:room]), replace(job, grouped=job.grouped or state.grouped)
    judged = torch.randperm(len(sample.labels)).to(job.device)
    family = ClosedForm(job, kernels, sample, sums, judged, [nn.Identity() for _ in job.views], {})
    family.start = state.gates
    fit = assemble(family, job)
    return replace(fit, figures={**fit.figures, "rows": old_rows + job.rows})


def _grown_basis(pool: Rows, old: int, before: Kernels, count: int) -> Rows:
    """The old points, and blends around the new rows that they cover worst, new classes first."""
    new, kept = pool.take(slice(old, None)), before.points
    gaps = [
        basis(features).amin(1) / basis.norms[columns].median().clamp(min=1e-6)
        for basis, features, columns in zip(
            before.bases, new.features, before.columns, strict=False
        )
    ]
    novel = (torch.stack(gaps, dim=1) * new.present).amax(1).argsort(descending=True)
    size = len(kept.labels)
    order = covering_order(Rows.join([kept._replace(groups=kept.labels), new.take(novel)]))
    wanted = max(count - size, int(GROWTH * size), 1)
    added = choose_points(before.design, pool, old + novel[order[order >= size] - size], wanted)
    # Shuffling lets new points among the leading ones, on which the variance rests.
    points = Rows.join([kept, added])
    points = points.take(torch.randperm(len(points.labels)))
    return points.take(covering_order(points))


def _widened(metric: Metric, growth: Growth) -> Metric:
    """A new category's feature counts as much as the weightiest of its column."""
    places, added = (~growth.added).nonzero()[:, 0], growth.added.nonzero()[:, 0]
    places, added, columns = (own.to(metric.gain.device) for own in (places, added, growth.columns))
    reads = places if metric.pieces is None else places[metric.pieces.columns]
    sizes = metric.gain.norm(dim=1) if metric.gain.dim() == 2 else metric.gain
    gains = ((columns[added, None] == columns[reads]) * sizes).amax(1)
    gains = gains.where(gains > 0, sizes.median())
    centre = torch.cat([metric.centre, torch.zeros_like(gains)])
    order = torch.cat([places, added]).argsort()
    if metric.gain.dim() == 2:
        return Metric(
            centre[order], torch.block_diag(metric.gain, gains.diag())[order], metric.root
        )
    gain = torch.cat([metric.gain, gains])
    if metric.pieces is None:
        return Metric(centre[order], gain[order], metric.root)
    ends = gains.new_tensor([-Pieces.UNBOUNDED, Pieces.UNBOUNDED]).expand(len(added), 2)
    table = torch.column_stack(
        [torch.cat([reads, added]), torch.cat([metric.pieces.table[:, 1:], ends])]
    )
    return Metric(centre, gain, metric.root, Pieces(table))


def carry_over(sums: list[Sums], before: Kernels, after: Kernels, classes: int) -> list[Sums]:
    """Old sums on the new basis Z′, through k(x, Z′) ≈ k(x, Z)·k(Z, Z)⁻¹k(Z, Z′).

    That is exact for the points that stay. For added ones it is the Nyström approximation, as in
    Bui, Nguyen and Turner (2017), since the summed rows are gone.
    """
    keys = [
        row_keys(own.points.to(torch.device("cpu"))).to(own.points.labels)
        for own in (before, after)
    ]
    each = before.of_rows(before.points), before.of_rows(after.points)
    carried = []
    for old, columns, (_, among), (has, cross) in zip(sums, before.columns, *each, strict=True):
        among.diagonal().add_(10 * JITTER)
        change = torch.linalg.solve(among, cross.T)
        same = (keys[0][columns, None] == keys[1][has]).double()
        change = torch.where(same.any(0), same / same.sum(0), change)
        moment = nn.functional.pad(old.moment, (0, classes - old.moment.shape[1]))
        carried.append(Sums(change.T @ old.gram @ change, change.T @ moment))
    return carried

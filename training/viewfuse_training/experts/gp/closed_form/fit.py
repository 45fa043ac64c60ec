"""Fit the default MGP: kernels by held-out NLL, the posteriors in closed form, then the gates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from viewfuse_training.experts.gp.closed_form.basis import basis_size, covering_order
from viewfuse_training.experts.gp.closed_form.design.choice import choose_design
from viewfuse_training.experts.gp.closed_form.design.narrow import refine_narrow
from viewfuse_training.experts.gp.closed_form.model import MGP, Interpreter
from viewfuse_training.experts.gp.closed_form.posterior import Sums
from viewfuse_training.experts.gp.closed_form.solve import solve
from viewfuse_training.experts.gp.closed_form.state import State
from viewfuse_training.experts.gp.closed_form.sums import Kernels, sum_rest
from viewfuse_training.experts.gp.encoding import encode
from viewfuse_training.fusion.faintness import Faintness
from viewfuse_training.fusion.fit import fit_gates
from viewfuse_training.fusion.gaps import fit_gaps, held_out_with
from viewfuse_training.fusion.gates import Opinions
from viewfuse_training.job import Job, Rows
from viewfuse_training.method import Fit
from viewfuse_training.prepare.unseen import unseen_rows

CALIBRATION_CELLS = 200_000
"""The most rows × classes that calibrate, since every pattern of views is fused on them."""
FEWEST_CALIBRATION_ROWS = 1000


def fit_mgp(job: Job) -> Fit:
    encoded = encode(job)
    job, shuffled = encoded.job, encoded.job.sample.to(job.device)
    with torch.no_grad():
        # A view that the unseen rows lack has only the encoder's own rows to go by.
        lacking = shuffled.present[encoded.unseen].sum(0) == 0
        judged = encoded.unseen.to(job.device) | shuffled.present[:, lacking].any(1)
        compared = shuffled.take(judged)
        design = refine_narrow(choose_design(compared, job.views, job.progress), compared)
        order = covering_order(shuffled)
        sample = shuffled.take(order)
        points = basis_size(job.rows, len(order), len(design.shapes), job.settings.mgp.basis_points)
        kernels = Kernels.of(design, sample.take(slice(points)))
        others = sum_rest(kernels, job, job.rest)
    inputs = {view: values[order.cpu()] for view, values in encoded.inputs.items()}
    fit = finish(job, encoded.encoders, inputs, kernels, sample, others, order.argsort()[judged])
    # A deep kernel's encoder cannot be rebuilt from the state, so it is not updated.
    return replace(fit, state=None) if encoded.is_deep else fit


@torch.no_grad()
def finish(
    job: Job,
    encoders: Sequence[nn.Module],
    inputs: Mapping[int, Tensor],
    kernels: Kernels,
    sample: Rows,
    others: list[Sums] | None,
    judged: Tensor,
    start: Mapping[str, Tensor] | None = None,
) -> Fit:
    """Solve the posteriors and fit the gates, on the rows `judged`, which are in random order.

    `inputs` are those of `Encoded`, in the order of `sample`.
    An update passes its parent's gates as `start`, from which they need only a few steps.
    """
    queries = unseen_rows(sample, job.views)
    design, solution = kernels.design, solve(kernels, sample, queries, others, job)
    if design.learnt_groups is not None:
        judged = judged[~torch.isin(sample.groups[judged], design.learnt_groups)]
    judged = judged[: max(CALIBRATION_CELLS // job.classes, FEWEST_CALIBRATION_ROWS)]
    rows = queries.take(judged)
    latents = solution.held_out(rows.features, judged)
    faintness = Faintness(job.views, sample).to(job.device)
    interpreter = Interpreter(kernels, faintness, latents, solution.ratios[judged], rows)
    clean = interpreter(latents, rows.features)

    def ask(features: list[Tensor], picks: Tensor) -> Opinions:
        return interpreter(solution.held_out(features, judged[picks]), features)

    reads = None if design.mix is None else (design.mix > 0).float()
    for _ in job.progress.track([None], "weighing the views"):
        deep = {view: (encoders[view], values[judged.cpu()]) for view, values in inputs.items()}
        gaps, kept = fit_gaps(job, rows, clean, ask, reads, deep)
        folds, seed = solution.folds[judged], job.settings.seed
        gates = fit_gates(rows, folds, clean, ask, seed, reads, start, kept)
    points = solution.experts.points
    state = State(design, sample, points, others, dict(gates.offsets), job.grouped).to_arrays()
    model = MGP(encoders, solution.experts, interpreter, gates)
    model.fit_variance(clean, latents.means, rows.present)
    model.cpu().eval()
    answer = partial(model.combine, Opinions(*(t.cpu() for t in clean)), latents.variances.cpu())
    held_out = held_out_with(gaps, answer, rows)
    return Fit(model, gaps, held_out, {"basis_points": points, **design.figures()}, state)

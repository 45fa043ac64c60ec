"""Fit the default MGP: kernels by leave-one-out, q(u) in closed form, then the fusion."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from viewfuse_training.fusion.gates import Opinions, Trust, fit_trust
from viewfuse_training.job import Job, Rows
from viewfuse_training.method import Fit, HeldOut
from viewfuse_training.mgp.closed_form.basis import basis_size, covering_order
from viewfuse_training.mgp.closed_form.damage import make_trials
from viewfuse_training.mgp.closed_form.design import choose_design
from viewfuse_training.mgp.closed_form.link import fit_link
from viewfuse_training.mgp.closed_form.model import MGP, Fusion
from viewfuse_training.mgp.closed_form.narrow import refine_narrow
from viewfuse_training.mgp.closed_form.posterior import Sums
from viewfuse_training.mgp.closed_form.solve import solve
from viewfuse_training.mgp.closed_form.state import State
from viewfuse_training.mgp.closed_form.sums import Layout, sum_rest
from viewfuse_training.mgp.draws import SoftmaxMoments
from viewfuse_training.mgp.encoding import encode

CALIBRATION_ROWS = 4096
CALIBRATION_CELLS = 200_000
"""Rows × classes: every pattern of views draws from the softmax of each."""
FIRST_EFFORT, UPDATE_EFFORT = (150_000, 50), (30_000, 5)
"""For fitting the fusion: the size of its trials, and its steps."""


def fit_mgp(job: Job) -> Fit:
    encoded = encode(job)
    job, shuffled = encoded.job, encoded.job.sample.to(job.device)
    with torch.no_grad():
        # A view that the unseen rows lack has only the encoder's own rows to go by.
        lacking = shuffled.present[encoded.unseen].sum(0) == 0
        judged = encoded.unseen.to(job.device) | shuffled.present[:, lacking].any(1)
        compared = shuffled.take(judged)
        design = refine_narrow(choose_design(compared, job.progress), compared)
        order = covering_order(shuffled)
        sample = shuffled.take(order)
        points = basis_size(job.rows, len(order), len(design.shapes), job.settings.mgp.basis_points)
        layout = Layout.of(design, sample.take(slice(points)))
        others = sum_rest(layout, job, job.rest)
    fit = finish(job, encoded.encoders, layout, sample, others, order.argsort()[judged])
    # A deep kernel's encoder cannot be rebuilt from the state, so it is not updated.
    return replace(fit, state=None) if encoded.is_deep else fit


@torch.no_grad()
def finish(
    job: Job,
    encoders: Sequence[nn.Module],
    layout: Layout,
    sample: Rows,
    others: list[Sums] | None,
    judged: Tensor,
    start: State | None = None,
) -> Fit:
    """Solve the posteriors and fit the fusion, on the rows `judged`, which are in random order.

    An update passes its parent's state, from which the fusion needs only a few steps.
    """
    design, seed = layout.design, job.settings.seed
    solution = solve(layout, sample, others, job)
    panel = solution.panel
    if design.learnt_groups is not None:
        judged = judged[~torch.isin(sample.groups[judged], design.learnt_groups)]
    judged = judged[: min(CALIBRATION_ROWS, max(CALIBRATION_CELLS // job.classes, 1000))]
    rows = sample.take(judged)
    readings = solution.left_out(rows.features, judged[:, None].expand_as(rows.present))
    for expert, has in enumerate(design.has_experts(rows.present).T):
        if has.any():
            means = readings.means[has, expert].double()
            panel.slopes[expert] = fit_link(means, rows.labels[has])[0]
    clean = panel.opinions(readings, rows.present)

    reads = None if design.mix is None else (design.mix > 0).float()
    trust = Trust(clean, rows.labels, reads).to(job.device)
    if start is not None:
        trust.load_state_dict(start.trust, strict=False)
    for _ in job.progress.track([None], "weighing the views"):
        cells, steps = UPDATE_EFFORT if start else FIRST_EFFORT
        fit_trust(trust, make_trials(solution, sample, judged, clean, seed, cells), steps)
    draws = SoftmaxMoments(job.settings.mgp.draws, job.classes, seed)
    fusion = Fusion(trust, draws).to(job.device)
    fusion.fit(clean, panel.logit_variances(readings, rows, design.noises), rows.labels)

    points = len(layout.bases[0].norms)
    state = State(design, sample, points, others, dict(trust.named_parameters())).to_arrays()
    model = MGP(encoders, panel, fusion).cpu().eval()
    stored = Opinions(*(tensor.cpu() for tensor in clean))
    held_out = HeldOut(
        lambda mask: fusion(stored._replace(present=mask)), stored.present, rows.labels.cpu()
    )
    return Fit(model, held_out, {"basis_points": points, **design.figures()}, state)

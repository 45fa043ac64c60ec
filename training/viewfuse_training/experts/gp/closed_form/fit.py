"""Fit the default MGP: kernels by held-out NLL, and then the posteriors in closed form."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from viewfuse.batch import Array
from viewfuse_training.experts.base import Family, Model, assemble
from viewfuse_training.experts.gp.closed_form.basis import basis_size, choose_points, covering_order
from viewfuse_training.experts.gp.closed_form.design.choice import choose_design
from viewfuse_training.experts.gp.closed_form.design.narrow import refine_narrow
from viewfuse_training.experts.gp.closed_form.model import MGP, Interpreter
from viewfuse_training.experts.gp.closed_form.posterior import Sums
from viewfuse_training.experts.gp.closed_form.solve import solve
from viewfuse_training.experts.gp.closed_form.state import State
from viewfuse_training.experts.gp.closed_form.sums import Kernels, sum_rest
from viewfuse_training.experts.gp.encoding import encode
from viewfuse_training.fusion.faintness import Faintness
from viewfuse_training.fusion.gates import Gates, Opinions
from viewfuse_training.job import Job, Rows
from viewfuse_training.method import Fit
from viewfuse_training.prepare.unseen import unseen_rows

CALIBRATION_CELLS = 200_000
"""The most rows × classes that calibrate, since every pattern of views is fused on them."""
FEWEST_CALIBRATION_ROWS = 1000


def fit_mgp(job: Job) -> Fit:
    encoded = encode(job)
    job, sample = encoded.job, encoded.job.sample.to(job.device)
    with torch.no_grad():
        # A view that the unseen rows lack has only the encoder's own rows to go by.
        lacking = sample.present[encoded.unseen].sum(0) == 0
        judged = encoded.unseen.to(job.device) | sample.present[:, lacking].any(1)
        compared = sample.take(judged)
        design = refine_narrow(choose_design(compared, job.views, job.progress), compared)
        count = basis_size(design, sample, job.rows, job.settings.mgp.basis_points)
        kernels = Kernels.of(design, choose_points(design, sample, covering_order(sample), count))
        others = sum_rest(kernels, job, job.rest)
        rows = judged.nonzero()[:, 0]
        family = ClosedForm(job, kernels, sample, others, rows, encoded.encoders, encoded.inputs)
    fit = assemble(family, job)
    # A deep kernel's encoder cannot be rebuilt from the state, so it is not updated.
    return replace(fit, state=None) if encoded.is_deep else fit


class ClosedForm(Family):
    def __init__(
        self,
        job: Job,
        kernels: Kernels,
        sample: Rows,
        others: list[Sums] | None,
        judged: Tensor,
        encoders: Sequence[nn.Module],
        inputs: Mapping[int, Tensor],
    ) -> None:
        """Solve the posteriors. The rows `judged` of `sample` are in random order.

        `encoders` and `inputs` are those of `Encoded`.
        """
        queries, design = unseen_rows(sample, job.views), kernels.design
        self._solution = solve(kernels, sample, queries, others, job)
        if design.learnt_groups is not None:
            judged = judged[~torch.isin(sample.groups[judged], design.learnt_groups)]
        self._judged = judged[: max(CALIBRATION_CELLS // job.classes, FEWEST_CALIBRATION_ROWS)]
        self.sample, self.rows = sample, queries.take(self._judged)
        self.folds, ratios = self._solution.folds[self._judged], self._solution.ratios[self._judged]
        self._latents = self._solution.held_out(self.rows.features, self._judged)
        faintness = Faintness(job.views, sample).to(job.device)
        self._interpreter = Interpreter(kernels, faintness, self._latents, ratios, self.rows)
        self.clean = self._interpreter(self._latents, self.rows.features)
        self.spread = (self._latents.variances,)
        self.reads = None if design.mix is None else (design.mix > 0).float()
        self.encoded = {v: (encoders[v], own[self._judged.cpu()]) for v, own in inputs.items()}
        self.figures = {"basis_points": self._solution.experts.points, **design.figures()}
        self._encoders = encoders
        self._state = State(design, sample, kernels.points, others, {}, job.grouped)

    def ask(self, features: list[Tensor], picks: Tensor) -> Opinions:
        return self._interpreter(self._solution.held_out(features, self._judged[picks]), features)

    def model(self, gates: Gates, clean: Opinions) -> Model:
        model = MGP(self._encoders, self._solution.experts, self._interpreter, gates)
        model.fit_variance(clean, self._latents.means, self.rows.present)
        return model

    def state(self, gates: Gates) -> dict[str, Array]:
        return replace(self._state, gates=dict(gates.offsets)).to_arrays()

"""The recipe of Jung et al. (2022): sparse variational GPs trained by minibatch ELBO."""

from collections.abc import Sequence
from functools import partial

import gpytorch
import torch
from torch import Tensor, nn
from torch.nn import functional

from viewfuse.errors import SettingsError, TrainingError
from viewfuse_training.experts.gp.encoding import encode
from viewfuse_training.experts.gp.paper.draws import SoftmaxMoments
from viewfuse_training.experts.gp.paper.expert import Expert
from viewfuse_training.experts.gp.paper.svgp import negative_elbo
from viewfuse_training.experts.gp.settings import FusionRule, PaperSettings
from viewfuse_training.experts.gp.sparse_gp import SparseGP, dirichlet_targets
from viewfuse_training.folds import leading_groups
from viewfuse_training.fusion.disagreement import disagreement
from viewfuse_training.fusion.gaps import fit_gaps, held_out_with
from viewfuse_training.fusion.gates import Opinions, log_prior
from viewfuse_training.job import Job
from viewfuse_training.method import Fit, Fused
from viewfuse_training.prepare.unseen import unseen_rows

CALIBRATION_SHARE = 0.1


class PaperMGP(nn.Module):
    """A weighted product of experts, per class: 1/σ² = Σ γ_v/σ_v², μ = σ²·Σ γ_v·μ_v/σ_v².

    The rule sets the weights γ over the views that are present:

    - "entropy": the softmax of minus the entropy, which is γ_v = (1/σ_v) / Σ 1/σ_w;
    - "product": γ_v = 1;
    - "mean": γ_v = σ_v² / Σ σ_w², which makes μ the mean of the μ_v and σ² the mean of the σ_v².

    Where gaps have kept a share k of a view's evidence, γ_v is times k, and μ_v is that share of
    its way from the classes' log frequencies.
    """

    amplitudes: Tensor
    others: Tensor
    log_prior: Tensor

    def __init__(
        self,
        encoders: Sequence[nn.Module],
        experts: Sequence[Expert],
        amplitudes: Tensor,
        moments: SoftmaxMoments,
        rule: FusionRule,
        prior: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.encoders, self.experts = nn.ModuleList(encoders), nn.ModuleList(experts)
        self.moments, self.rule = moments, rule
        self.register_buffer("amplitudes", amplitudes[:, None])
        self.register_buffer("others", 1 - torch.eye(len(amplitudes)))
        self.classes = len(moments.draws)
        self.register_buffer("log_prior", prior)

    def forward(self, features: Sequence[Tensor], present: Tensor, *costs: Tensor | None) -> Fused:
        encoded = [encoder(f) for encoder, f in zip(self.encoders, features, strict=True)]
        return self.fuse(*self.read(encoded), present, *costs)

    def read(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Means and variances, B × V × C, and distances, B × V."""
        moments = [expert(f) for expert, f in zip(self.experts, features, strict=True)]
        variances = torch.stack([view.variance for view in moments], dim=1)
        nearest = torch.stack([view.squared.amin(1) for view in moments], dim=1)
        distance = (variances.mean(2) * (1 + nearest.relu())).log()
        means = torch.stack([view.mean for view in moments], dim=1)
        return means, variances * self.amplitudes, distance

    def fuse(
        self,
        means: Tensor,
        variances: Tensor,
        distance: Tensor,
        present: Tensor,
        kept: Tensor | None = None,
        shifts: Tensor | None = None,
    ) -> Fused:
        gamma = present.unsqueeze(2)
        if kept is not None:
            share = kept.unsqueeze(2)
            gamma, means = gamma * share, self.log_prior + (means - self.log_prior) * share
        if self.rule != "product":
            gamma = gamma * variances if self.rule == "mean" else gamma / variances.sqrt()
            gamma = gamma / gamma.sum(1, keepdim=True)
        precisions = gamma / variances
        total = precisions.sum(1)
        shares = precisions / total.unsqueeze(1)
        mean = (shares * means).sum(1)
        if shifts is not None:
            mean = mean + (present.unsqueeze(2) * shifts).sum(1)
        view_logits = (means / (1 + variances / 3).sqrt()).log_softmax(2)
        probabilities, variance = self.moments(mean, 1 / total.sqrt())
        return Fused(
            probabilities,
            variance,
            shares.mean(2),
            view_logits,
            distance,
            disagreement(view_logits * present.unsqueeze(2), self.others, self.classes) * present,
            present,
            (mean.amax(1) - mean.mean(1)).unsqueeze(1),
        )


def fit_paper(job: Job) -> Fit:
    """A tenth of the rows is set aside to calibrate flags and sets, which the paper lacks."""
    if job.rest:
        raise SettingsError(
            f"the paper's fitter holds every row in memory: set sample_rows to {job.rows} or more"
        )
    encoded, settings = encode(job), job.settings.mgp.paper
    sample = encoded.job.sample
    aside = leading_groups(sample.groups, max(round(CALIBRATION_SHARE * len(sample.labels)), 1))
    held, used = unseen_rows(sample, job.views).take(aside), sample.take(~aside)
    experts, amplitudes = [], []
    for view, spec in enumerate(job.views):
        rows = used if used.present[:, view].any() else sample
        has = rows.present[:, view] > 0
        gp = train_gp(rows.features[view][has], rows.labels[has], job, spec.name)
        experts.append(Expert(gp))
        amplitudes.append(gp.covariance.outputscale.item())
    moments = SoftmaxMoments(job.settings.mgp.draws, job.classes, job.settings.seed)
    prior, scales = log_prior(sample.labels, job.classes), torch.tensor(amplitudes)
    model = (
        PaperMGP(encoded.encoders, experts, scales, moments, settings.fusion, prior).cpu().eval()
    )

    def ask(features: list[Tensor], _: Tensor | None = None) -> Opinions:
        fused = model.fuse(*model.read(features), torch.ones(len(features[0]), len(experts)))
        return Opinions(fused.view_logits, fused.distance, fused.near)

    with torch.no_grad():
        deep = {view: (encoded.encoders[view], x[aside]) for view, x in encoded.inputs.items()}
        gaps = fit_gaps(job, held, ask(held.features), ask, deep=deep)[0]
        fuse = partial(model.fuse, *model.read(held.features))
    return Fit(model, gaps, held_out_with(gaps, fuse, held))


def train_gp(features: Tensor, labels: Tensor, job: Job, name: str) -> SparseGP:
    """Adam on the ELBO, over lengthscales, amplitude, inducing points and q(u).

    As in the authors' program, every batch is full and the rate falls linearly, step by step.
    """
    settings: PaperSettings = job.settings.mgp.paper
    features = features.to(job.device)
    member = functional.one_hot(labels, job.classes).to(features)
    targets, noises = dirichlet_targets(member, settings.alpha_epsilon)
    inducing = features[torch.randperm(len(features))[: settings.inducing_points]]
    lengthscale = settings.lengthscale or _first_lengthscales(features).cpu()
    gp = SparseGP(inducing, job.classes, lengthscale).to(job.device)
    optimiser = torch.optim.Adam(gp.parameters(), lr=settings.learning_rate, fused=True)
    steps = max(len(features) // settings.batch_size, 1)
    share = settings.final_learning_rate / settings.learning_rate
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: 1 + (share - 1) * step / (settings.epochs * steps)
    )
    for epoch in job.progress.track(range(settings.epochs), f"training {name}"):
        for rows in torch.randperm(len(features)).split(settings.batch_size)[:steps]:
            optimiser.zero_grad()
            try:
                loss = negative_elbo(
                    gp, features[rows], targets[rows], noises[rows], settings.beta / len(features)
                )
            except (gpytorch.utils.errors.NanError, gpytorch.utils.errors.NotPSDError):
                loss = torch.tensor(torch.nan)
            if not loss.isfinite():
                raise TrainingError(
                    f"the loss of view '{name}' is not finite in epoch {epoch + 1}: "
                    "lower mgp.paper.learning_rate"
                )
            loss.backward()
            optimiser.step()
            schedule.step()
    return gp.eval()


def _first_lengthscales(features: Tensor) -> Tensor:
    """Each feature's std·√D. A feature that hardly varies gets a tenth of the largest."""
    spread = features.std(0, correction=0) * features.shape[1] ** 0.5
    return spread.clamp(min=max(float(spread.max()) / 10, 1e-2))

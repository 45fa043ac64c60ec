"""The recipe of Jung et al. (2022): sparse variational GPs trained by minibatch ELBO."""

from collections.abc import Sequence

import gpytorch
import torch
from torch import Tensor, nn
from torch.nn import functional

from viewfuse.errors import SettingsError, TrainingError
from viewfuse_training.experts.base import Family, Model, Spread, assemble
from viewfuse_training.experts.gp.encoding import encode
from viewfuse_training.experts.gp.paper.draws import SoftmaxMoments
from viewfuse_training.experts.gp.paper.expert import Expert
from viewfuse_training.experts.gp.paper.svgp import negative_elbo
from viewfuse_training.experts.gp.settings import FusionRule, PaperSettings
from viewfuse_training.experts.gp.sparse_gp import SparseGP, dirichlet_targets
from viewfuse_training.folds import leading_groups
from viewfuse_training.fusion.disagreement import disagreement
from viewfuse_training.fusion.gates import Gates, Opinions, log_prior
from viewfuse_training.job import Job, Rows
from viewfuse_training.method import Fit, Fused
from viewfuse_training.prepare.blends import blend_view
from viewfuse_training.prepare.unseen import unseen_rows

CALIBRATION_SHARE = 0.1


class PaperMGP(Model):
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

    def read(self, features: Sequence[Tensor]) -> tuple[Opinions, Spread]:
        return self.read_encoded([own(f) for own, f in zip(self.encoders, features, strict=True)])

    def read_encoded(self, features: Sequence[Tensor]) -> tuple[Opinions, Spread]:
        """The spread is the latent means and variances, each B × V × C."""
        moments = [expert(f) for expert, f in zip(self.experts, features, strict=True)]
        variances = torch.stack([view.variance for view in moments], dim=1)
        nearest = torch.stack([view.squared.amin(1) for view in moments], dim=1)
        distance = (variances.mean(2) * (1 + nearest.relu())).log()
        means = torch.stack([view.mean for view in moments], dim=1)
        variances = variances * self.amplitudes
        scores = (means / (1 + variances / 3).sqrt()).log_softmax(2)
        return Opinions(scores, distance, distance * 0 + 1), (means, variances)

    def combine(
        self, opinions: Opinions, spread: Spread, present: Tensor, *costs: Tensor | None
    ) -> Fused:
        (means, variances), (kept, shifts) = spread, (*costs, None, None)[:2]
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
            opinions.distance,
            disagreement(view_logits * present.unsqueeze(2), self.others, self.classes) * present,
            present,
            (mean.amax(1) - mean.mean(1)).unsqueeze(1),
        )


def fit_paper(job: Job) -> Fit:
    if job.rest:
        raise SettingsError(
            f"the paper's fitter holds every row in memory: set sample_rows to {job.rows} or more"
        )
    return assemble(Variational(job), job)


class Variational(Family):
    """A tenth of the rows is set aside to calibrate flags and sets, which the paper lacks."""

    gated = False

    def __init__(self, job: Job) -> None:
        encoded, settings = encode(job), job.settings.mgp.paper
        sample = encoded.job.sample
        aside = leading_groups(sample.groups, max(round(CALIBRATION_SHARE * len(sample.labels)), 1))
        self.rows, used = unseen_rows(sample, job.views).take(aside), sample.take(~aside)
        experts, amplitudes = [], []
        for view, spec in enumerate(job.views):
            rows = used if used.present[:, view].any() else sample
            gp = train_gp(rows.take(rows.present[:, view] > 0), view, job, spec.name)
            experts.append(Expert(gp))
            amplitudes.append(gp.covariance.outputscale.item())
        moments = SoftmaxMoments(job.settings.mgp.draws, job.classes, job.settings.seed)
        prior, scales = log_prior(sample.labels, job.classes), torch.tensor(amplitudes)
        self._model = PaperMGP(
            encoded.encoders, experts, scales, moments, settings.fusion, prior
        ).cpu()
        with torch.no_grad():
            self.clean, self.spread = self._model.read_encoded(self.rows.features)
        self.encoded = {v: (encoded.encoders[v], x[aside]) for v, x in encoded.inputs.items()}
        self.folds, self.figures = torch.zeros_like(self.rows.labels), {}

    def ask(self, features: list[Tensor], picks: Tensor) -> Opinions:
        return self._model.read_encoded(features)[0]

    def model(self, gates: Gates, clean: Opinions) -> Model:
        return self._model


def train_gp(sample: Rows, view: int, job: Job, name: str) -> SparseGP:
    """Adam on the ELBO, over lengthscales, amplitude, inducing points and q(u).

    As in the authors' program, every batch is full and the rate falls linearly, step by step.
    """
    settings: PaperSettings = job.settings.mgp.paper
    features = sample.features[view].to(job.device)
    member = functional.one_hot(sample.labels, job.classes).to(features)
    targets, noises = dirichlet_targets(member, settings.alpha_epsilon)
    # Adam may hardly move a point, so none starts at a row.
    anchors = torch.randperm(len(features))[: settings.inducing_points]
    inducing = blend_view(sample, view, sample.features[view], anchors).features[0].to(job.device)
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

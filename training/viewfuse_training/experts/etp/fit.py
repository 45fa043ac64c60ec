"""Train one Evidential Turing Process per view, and fit their fusion."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from viewfuse.errors import TrainingError
from viewfuse_training.encoders.encoder import Encoder
from viewfuse_training.encoders.trainable import build_encoder
from viewfuse_training.experts.base import Family, Model, assemble
from viewfuse_training.experts.etp.conditioning import Conditioner, Standardise
from viewfuse_training.experts.etp.distance import Distance, choose_anchors, mahalanobis
from viewfuse_training.experts.etp.members import Ensemble, cross_fit, hold_out
from viewfuse_training.experts.etp.model import ETP, Dirichlets, ViewNetworks, fixed_draws
from viewfuse_training.experts.etp.network import Networks
from viewfuse_training.experts.etp.optimise import CHUNK_ROWS, optimise
from viewfuse_training.experts.etp.served import ServedNetworks
from viewfuse_training.folds import positions_by_key
from viewfuse_training.fusion.faintness import Faintness
from viewfuse_training.fusion.fit import smoothed_nll
from viewfuse_training.fusion.gates import Gates, Opinions, log_prior
from viewfuse_training.job import Job, Rows
from viewfuse_training.method import Fit
from viewfuse_training.prepare.blends import blend_view
from viewfuse_training.prepare.unseen import unseen_rows

MOST_CROSS_FITTED = 2500
"""With more groups than this, setting some aside costs less than five more networks."""
COVARIANCE_ROWS = 8192
SELECTION_ROWS = 10
"""The held-out rows also chose when to stop, so about this many of them flatter by luck."""


def fit_etp(job: Job) -> Fit:
    with torch.random.fork_rng([job.device] if job.device.type == "cuda" else []):
        torch.manual_seed(job.settings.seed)
        networks, members = build_networks(job)
        figures = optimise(networks, members, job)
        return assemble(Evidential(networks, members, job, figures), job)


def build_networks(job: Job, kind: type[Networks] = Networks) -> tuple[Networks, Ensemble]:
    """Untrained networks on the job's device. A baseline gives its own `kind`."""
    encoders = [_encoder(job, view) for view in range(len(job.views))]
    members = _members(job, encoders)
    conditioners = [_conditioner(job, view, e, members) for view, e in enumerate(encoders)]
    networks = kind(encoders, conditioners, job.classes, len(members.barred), job.settings.etp)
    with torch.no_grad():
        networks.bias.add_(log_prior(job.sample.labels, job.classes))
    return networks.to(job.device), members


class Evidential(Family):
    def __init__(
        self, networks: Networks, members: Ensemble, job: Job, figures: dict[str, Any]
    ) -> None:
        """Freeze trained networks, and give them distances, fixed draws and temperatures."""
        networks.eval().requires_grad_(False).zero_grad()
        fitted = [_distance(job, view, own, members) for view, own in enumerate(networks.encoders)]
        distances, anchors = zip(*fitted, strict=True)
        draws, faintness = fixed_draws(networks), Faintness(job.views, job.sample).to(job.device)
        each = [
            ViewNetworks(networks.member(m), distances, faintness, draws)
            for m in range(len(members.barred))
        ]
        self.rows = rows = unseen_rows(job.sample, job.views).take(members.held_out)
        self._held_out = partial(_held_out, each, members.judge, rows.groups, anchors, job.device)
        found = self._held_out(rows.features, torch.arange(len(rows.labels)))
        prior = log_prior(rows.labels, job.classes)
        self._scales = _temperatures(found, prior, rows), prior
        self.folds, self.clean, self.spread = (
            members.judge,
            found.opinions(*self._scales),
            found.spread(),
        )
        self.figures = {**figures, "cross_fitted": len(each) > 1}
        self._served, self._draws = each[0], job.settings.etp.draws

    def ask(self, features: list[Tensor], picks: Tensor) -> Opinions:
        return self._held_out(features, picks).opinions(*self._scales)

    def model(self, gates: Gates, clean: Opinions) -> Model:
        caution = 1 / (1 + SELECTION_ROWS / len(self.rows.labels))
        return ETP(ServedNetworks(self._served), self._scales[0], gates, self._draws, caution)


def _temperatures(clean: Dirichlets, prior: Tensor, rows: Rows) -> Tensor:
    """The posterior mean of each view's log temperature, which moves smoothly with the data."""
    grid, views = torch.linspace(-1.5, 3, 46), rows.present.shape[1]
    labels = rows.labels[:, None].expand(-1, views)
    losses = [
        smoothed_nll(clean.opinions(step.exp()[None], prior).scores.mT, labels, len(labels))
        for step in grid
    ]
    return (grid @ (-(torch.stack(losses) * rows.present).sum(1)).softmax(0)).exp()


def _encoder(job: Job, view: int) -> Encoder:
    example = job.sample.features[view][_rows_with(job.sample, view)]
    spec = job.views[view]
    return build_encoder(spec, example, job.settings.encoders) or Standardise(
        example, spec.is_sparse
    )


def _conditioner(job: Job, view: int, encoder: Encoder, members: Ensemble) -> nn.Module:
    if not isinstance(encoder, Standardise):
        return nn.Identity()
    features, present, labels, groups, *_ = job.sample
    return Conditioner(encoder(features[view]), labels, members.learns(groups) * present[:, view])


def _rows_with(sample: Rows, view: int) -> Tensor:
    """The rows that have the view. A sample of large data may have none: then any row will do."""
    rows = sample.present[:, view].nonzero()[:, 0]
    return rows if len(rows) else torch.arange(1)


def _members(job: Job, encoders: Sequence[Encoder]) -> Ensemble:
    """Cross-fit where rows are few and networks cheap. A trained encoder would see every fold."""
    cheap = all(isinstance(encoder, Standardise) for encoder in encoders)
    groups = len(job.sample.groups.unique())
    if cheap and groups <= MOST_CROSS_FITTED and (job.grouped or not job.rest):
        return cross_fit(job.sample)
    members = hold_out(job.sample, job.rows)
    if not len(members.held_out):
        raise TrainingError(
            "this ETP sets rows aside to calibrate, but no class has two rows, or two groups, in "
            "the sample: add rows, or raise sample_rows"
        )
    return members


def _distance(
    job: Job, view: int, encoder: nn.Module, members: Ensemble
) -> tuple[Distance, Tensor | None]:
    """The view's distance, and each anchor's groups, since no row is measured against its own."""
    features, labels = job.sample.features[view], job.sample.labels
    rows = _rows_with(job.sample, view)
    learnt = rows[members.learns(job.sample.groups[rows])[0] > 0]
    rows = learnt if len(learnt) else rows
    if isinstance(encoder, Standardise):
        own = job.sample.take(rows)
        mapped = encoder(own.features[view].to(job.device)).cpu()
        anchors = blend_view(own, view, mapped, choose_anchors(torch.arange(len(rows)), own.labels))
        return Distance(encoder(anchors.features[0].to(job.device))), anchors.groups
    rows = rows[torch.randperm(len(rows))[:COVARIANCE_ROWS]]
    encoded = [encoder(features[chunk].to(job.device)).cpu() for chunk in rows.split(CHUNK_ROWS)]
    return mahalanobis(torch.cat(encoded), labels[rows]).to(job.device), None


def _held_out(
    each: Sequence[ViewNetworks],
    judge: Tensor,
    groups: Tensor,
    anchors: Sequence[Tensor | None],
    device: torch.device,
    features: Sequence[Tensor],
    picks: Tensor,
) -> Dirichlets:
    """For features that derive from the held-out rows `picks`, their judges' answers on the CPU."""
    steps = [step for same in positions_by_key(judge[picks]) for step in same.split(CHUNK_ROWS)]
    pieces = []
    for step in steps:
        own = groups[picks[step], None, None]
        barred = [None if keys is None else (own == keys).any(2).to(device) for keys in anchors]
        member = each[int(judge[picks[step[0]]])]
        pieces.append(member([values[step].to(device) for values in features], barred))
    back = torch.cat(steps).argsort()
    return Dirichlets(*(torch.cat(column).cpu()[back] for column in zip(*pieces, strict=True)))

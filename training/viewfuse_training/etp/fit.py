"""Train one Evidential Turing Process per view, and fit their fusion."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from viewfuse.errors import TrainingError
from viewfuse_training.encoders.trainable import Encoder, build_encoder
from viewfuse_training.etp.calibrate import add_noise, fit_fusion
from viewfuse_training.etp.conditioning import Conditioner, Standardise
from viewfuse_training.etp.distance import Distance, choose_anchors, mahalanobis
from viewfuse_training.etp.folds import Folds, cross_fit, hold_out
from viewfuse_training.etp.fusion import Opinions
from viewfuse_training.etp.model import ETP, Experts, fixed_draws
from viewfuse_training.etp.network import Networks
from viewfuse_training.etp.optimise import CHUNK_ROWS, optimise
from viewfuse_training.job import Job, Rows
from viewfuse_training.method import Fit, HeldOut

MOST_CROSS_FITTED = 2500
COVARIANCE_ROWS = 8192
LEAST_LOG_PRIOR = -3.0


def fit_etp(job: Job) -> Fit:
    with torch.random.fork_rng([job.device] if job.device.type == "cuda" else []):
        torch.manual_seed(job.settings.seed)
        networks, folds = build_networks(job)
        figures = optimise(networks, folds, job)
        return assemble(networks, folds, job, figures)


def build_networks(job: Job, kind: type[Networks] = Networks) -> tuple[Networks, Folds]:
    """Untrained networks on the job's device. A baseline gives its own `kind`."""
    encoders = [_encoder(job, view) for view in range(len(job.views))]
    folds = _folds(job, encoders)
    conditioners = [_conditioner(job, view, e, folds) for view, e in enumerate(encoders)]
    networks = kind(encoders, conditioners, job.classes, len(folds.learns), job.settings.etp)
    with torch.no_grad():
        networks.bias.add_(_log_prior(job))
    return networks.to(job.device), folds


def assemble(networks: Networks, folds: Folds, job: Job, figures: dict[str, Any]) -> Fit:
    """Freeze trained networks, and give them distances, fixed draws and a fitted fusion."""
    networks.eval().requires_grad_(False).zero_grad()
    fitted = [
        _distance(job, view, encoder, folds) for view, encoder in enumerate(networks.encoders)
    ]
    distances, barred = zip(*fitted, strict=True)
    draws = fixed_draws(networks)
    members = [Experts(networks.member(m), distances, draws) for m in range(len(folds.learns))]
    rows = job.sample.take(folds.held_out)
    clean, noisy = (
        _opinions(members, features, folds.judge, barred, job.device)
        for features in (rows.features, list(map(add_noise, rows.features, rows.present.T)))
    )
    fusion = fit_fusion(clean, noisy, rows.present, rows.labels, _log_prior(job))
    held_out = HeldOut(partial(fusion, clean), rows.present, rows.labels)
    figures = {**figures, "cross_fitted": len(members) > 1}
    return Fit(ETP(members[0], fusion).cpu().eval(), held_out, figures)


def _encoder(job: Job, view: int) -> Encoder:
    example = job.sample.features[view][_rows_with(job.sample, view)]
    return build_encoder(job.views[view], example, job.settings.encoders) or Standardise(example)


def _conditioner(job: Job, view: int, encoder: Encoder, folds: Folds) -> nn.Module:
    if not isinstance(encoder, Standardise):
        return nn.Identity()
    features, present, labels, _ = job.sample
    return Conditioner(encoder(features[view]), labels, folds.learns * present[:, view])


def _log_prior(job: Job) -> Tensor:
    """log(C × each class's share), which is 0 for even classes. A rare class stays within reach."""
    counts = job.sample.labels.bincount(minlength=job.classes) + 1.0
    return (counts / counts.mean()).log().clamp(min=LEAST_LOG_PRIOR)


def _rows_with(sample: Rows, view: int) -> Tensor:
    """The rows that have the view. A sample of large data may have none: then any row will do."""
    rows = sample.present[:, view].nonzero()[:, 0]
    return rows if len(rows) else torch.arange(1)


def _folds(job: Job, encoders: Sequence[Encoder]) -> Folds:
    """Cross-fit where rows are few and networks cheap. A trained encoder would see every fold."""
    cheap = all(isinstance(encoder, Standardise) for encoder in encoders)
    if cheap and not job.rest and job.rows <= MOST_CROSS_FITTED:
        return cross_fit(job.sample.labels)
    folds = hold_out(job.sample.labels, job.rows)
    if not len(folds.held_out):
        raise TrainingError(
            "this ETP sets rows aside to calibrate, but no class has two rows in the sample: "
            "add rows, or raise sample_rows"
        )
    return folds


def _distance(
    job: Job, view: int, encoder: nn.Module, folds: Folds
) -> tuple[Distance, Tensor | None]:
    """The view's distance, and a mask of the held-out rows against the anchors that they are."""
    features, labels = job.sample.features[view], job.sample.labels
    rows = _rows_with(job.sample, view)
    learnt = rows[folds.learns[0, rows] > 0]
    rows = learnt if len(learnt) else rows
    if isinstance(encoder, Standardise):
        anchors = choose_anchors(rows, labels)
        barred = folds.held_out.unsqueeze(1) == anchors if len(anchors) > 1 else None
        return Distance(encoder(features[anchors].to(job.device))), barred
    rows = rows[torch.randperm(len(rows))[:COVARIANCE_ROWS]]
    encoded = [encoder(features[chunk].to(job.device)).cpu() for chunk in rows.split(CHUNK_ROWS)]
    return mahalanobis(torch.cat(encoded), labels[rows]).to(job.device), None


def _opinions(
    members: Sequence[Experts],
    features: Sequence[Tensor],
    judge: Tensor,
    barred: Sequence[Tensor | None],
    device: torch.device,
) -> Opinions:
    """Each row's opinions from its judge, on the CPU."""
    order, pieces = [], []
    for member in judge.unique().tolist():
        for rows in (judge == member).nonzero()[:, 0].split(CHUNK_ROWS):
            masks = [None if mask is None else mask[rows].to(device) for mask in barred]
            pieces.append(members[member]([x[rows].to(device) for x in features], masks))
            order.append(rows)
    back = torch.cat(order).argsort()
    return Opinions(*(torch.cat(column).cpu()[back] for column in zip(*pieces, strict=True)))

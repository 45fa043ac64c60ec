"""Train an encoder through a sparse GP, so that it becomes part of the kernel."""

import math

import gpytorch
import torch
from linear_operator.utils.errors import NanError, NotPSDError
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from viewfuse.errors import TrainingError
from viewfuse_training.encoders.encoder import Encoder
from viewfuse_training.experts.gp.sparse_gp import SparseGP, dirichlet_targets
from viewfuse_training.job import Job

ALPHA_EPSILON = 0.01
BATCH_ROWS = 64
LEARNING_RATE = 3e-3
WIDTH = 32
"""Of the features that the kernel sees."""
INDUCING_POINTS = 32
"""Rounded up to as many for each class. The GP only guides the encoder, so few are enough."""
MIN_EPOCHS, MIN_STEPS = 12, 100
"""A small set makes few steps in an epoch, so it gets more epochs."""
_DIVERGED = "the deep kernel's loss is no longer finite: check the view for extreme values"


def train_deep_kernel(encoder: Encoder, inputs: Tensor, labels: Tensor, job: Job) -> nn.Module:
    """A frozen module on the CPU, from a stem's output to `WIDTH` features.

    It maximises Σ_i E_q[log N(ỹ_i | f(g(x_i)), σ_i²)] − KL(q(u) ‖ p(u)) over the encoder and
    projection g, the kernel and q(u) together (Wilson et al., 2016). The GP is then dropped.
    """
    with torch.random.fork_rng(devices=[job.device] if job.device.type == "cuda" else []):
        torch.manual_seed(job.settings.seed)
        network = nn.Sequential(encoder, nn.Linear(encoder.width, WIDTH)).to(job.device)
        try:
            _maximise_bound(network, inputs, labels, job)
        except (NanError, NotPSDError) as error:
            raise TrainingError(_DIVERGED) from error
        # Batch norm's running averages lag behind the weights, and far behind after few steps.
        rows = inputs[torch.randperm(len(inputs))[:512]]
        update_bn(rows.tensor_split(math.ceil(len(rows) / BATCH_ROWS)), network, job.device)
    return network.cpu().eval().requires_grad_(False)


@torch.no_grad()
def _initial_gp(classes: int, target: float) -> SparseGP:
    """Each inducing point lies far from the others, with the value `target` for one class.

    The encoder then has a gradient towards its row's class from the first step; with q(u) at the
    prior it would have none.
    """
    per_class = math.ceil(INDUCING_POINTS / classes)
    inducing = torch.randn(classes * per_class, WIDTH)
    gp = SparseGP(inducing, classes, 0.7 * math.sqrt(WIDTH), light=True)
    gp.covariance.outputscale = 4.0
    values = target * torch.eye(classes).repeat(1, per_class)
    factor = gp.covariance(inducing).cholesky().to_dense()
    gp.posterior.variational_mean.copy_(torch.linalg.solve(factor, values.T).T)
    gp.posterior._variational_stddev.fill_(0.1)
    return gp


def _maximise_bound(network: nn.Module, inputs: Tensor, labels: Tensor, job: Job) -> None:
    rows, device = len(inputs), job.device
    target, noise = dirichlet_targets(torch.tensor([0.0, 1.0]), ALPHA_EPSILON)
    member = nn.functional.one_hot(labels, job.classes).T
    # Less the target of a wrong class, so that the prior says "none of them".
    targets, noise = (target - target[0])[member].to(device), noise[member].to(device)
    gp = _initial_gp(job.classes, float(targets.max())).to(device)
    likelihood = gpytorch.likelihoods.FixedNoiseGaussianLikelihood(noise)
    bound = gpytorch.mlls.VariationalELBO(likelihood, gp, num_data=rows)
    batches = math.ceil(rows / BATCH_ROWS)
    epochs = job.settings.encoders.epochs or max(MIN_EPOCHS, math.ceil(MIN_STEPS / batches))
    optimiser = torch.optim.AdamW(
        [{"params": network.parameters(), "weight_decay": 0.05}, {"params": gp.parameters()}],
        weight_decay=0,
        fused=True,
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, [LEARNING_RATE, 1e-2], epochs * batches + 1, pct_start=0.15
    )
    network.train()
    for _ in job.progress.track(range(epochs), "deep kernel", epochs):
        for batch in torch.randperm(rows).tensor_split(batches):
            posterior = gp(network(inputs[batch].to(device)))
            loss = -bound(posterior, targets[:, batch], noise=noise[:, batch]).sum()
            if not loss.isfinite():
                raise TrainingError(_DIVERGED)
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 5.0)
            optimiser.step()
            schedule.step()

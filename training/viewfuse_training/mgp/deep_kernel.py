"""Train an encoder through a sparse GP, so that it becomes part of the kernel."""

import math

import gpytorch
import torch
from gpytorch.distributions import MultivariateNormal
from gpytorch.variational import MeanFieldVariationalDistribution, VariationalStrategy
from linear_operator.utils.errors import NanError, NotPSDError
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from viewfuse.errors import TrainingError
from viewfuse_training.encoders.trainable import Encoder
from viewfuse_training.job import Job

ALPHA_EPSILON = 0.01
BATCH_ROWS = 64
LEARNING_RATE = 3e-3
WIDTH = 32
"""Of the features that the kernel sees."""
_DIVERGED = "the deep kernel's loss is no longer finite: check the view for extreme values"


class SparseGP(gpytorch.models.ApproximateGP):
    """One zero-mean output per class, sharing an RBF kernel and the inducing points.

    Each point starts far from the others and votes for one class. The encoder then has a gradient
    towards its row's class from the first step; with q(u) at the prior it would have none.
    """

    def __init__(self, classes: int, height: float) -> None:
        points = classes * math.ceil(32 / classes)
        posterior = MeanFieldVariationalDistribution(points, torch.Size([classes]))
        super().__init__(VariationalStrategy(self, torch.randn(points, WIDTH), posterior))
        self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())
        self.kernel.base_kernel.lengthscale = 0.7 * math.sqrt(WIDTH)
        self.kernel.outputscale = 4.0
        votes = height * torch.eye(classes).repeat(1, points // classes)
        with torch.no_grad():
            factor = self.kernel(self.variational_strategy.inducing_points).cholesky().to_dense()
            posterior.variational_mean.copy_(torch.linalg.solve(factor, votes.T).T)
            posterior._variational_stddev.fill_(0.1)
        self.variational_strategy.variational_params_initialized.fill_(1)

    def forward(self, features: Tensor) -> MultivariateNormal:
        return MultivariateNormal(features.new_zeros(features.shape[:-1]), self.kernel(features))


def dirichlet_targets(labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Classes × rows targets log α − σ²/2 and their noise σ² = log(1/α + 1), α = α_ε + onehot(y).

    After Milios et al. (2018), less the target of a wrong class: the prior then says "none".
    """
    alpha = torch.tensor([ALPHA_EPSILON, 1 + ALPHA_EPSILON])
    noise = torch.log1p(1 / alpha)
    target = alpha.log() - noise / 2
    is_class = nn.functional.one_hot(labels, classes).T
    return (target - target[0])[is_class], noise[is_class]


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


def _maximise_bound(network: nn.Module, inputs: Tensor, labels: Tensor, job: Job) -> None:
    rows, device = len(inputs), job.device
    targets, noise = (part.to(device) for part in dirichlet_targets(labels, job.classes))
    gp = SparseGP(job.classes, float(targets.max())).to(device)
    likelihood = gpytorch.likelihoods.FixedNoiseGaussianLikelihood(noise)
    bound = gpytorch.mlls.VariationalELBO(likelihood, gp, num_data=rows)
    batches = math.ceil(rows / BATCH_ROWS)
    epochs = job.settings.encoders.epochs or max(12, math.ceil(100 / batches))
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

"""GPyTorch's own prediction, for models of the same size as ours."""

import gpytorch
import torch
from torch.nn import functional

from viewfuse_training.experts.gp.sparse_gp import SparseGP

DRAWS = 100


class ExactGP(gpytorch.models.ExactGP):
    """Every training row is in the mean. GPyTorch would repeat the kernel for each class, so one
    output stands for all of them, which favours it.
    """

    def __init__(self, features, targets):
        super().__init__(features, targets, gpytorch.likelihoods.GaussianLikelihood())
        self.covariance = gpytorch.kernels.RBFKernel()
        self.covariance.lengthscale = float(features.std()) * features.shape[1] ** 0.5

    def forward(self, features):
        mean = features.new_zeros(features.shape[:-1])
        return gpytorch.distributions.MultivariateNormal(mean, self.covariance(features))


class Rival:
    """Scales the views, asks each GP, multiplies the experts and averages over the draws.

    Its GPs are not tuned, which does not change what they cost. It gives no flags and no sets.
    """

    def __init__(self, views, labels, device, *, inducing=None, rank=100):
        self.device, self.rank = device, rank
        raw = [torch.tensor(view, dtype=torch.float32, device=device) for view in views]
        self.ranges = [(v.amin(0), (v.amax(0) - v.amin(0)).clamp(min=1e-6)) for v in raw]
        targets = functional.one_hot(torch.tensor(labels, device=device)).float().T
        self.classes = len(targets)
        self.gps = [
            SparseGP(v[torch.randperm(len(v))[:inducing]], len(targets), v.shape[1] ** 0.5 / 4)
            if inducing
            else ExactGP(v, targets[0])
            for v in self._scaled(views)
        ]
        for gp in self.gps:
            gp.to(device).eval()

    @torch.no_grad()
    def predict(self, views):
        settings = gpytorch.settings
        with (
            settings.fast_pred_var(),
            settings.max_root_decomposition_size(self.rank),
            settings.debug(False),
        ):
            beliefs = [gp(v) for gp, v in zip(self.gps, self._scaled(views.values()), strict=True)]
            means = torch.stack([belief.mean.expand(self.classes, -1) for belief in beliefs])
            precisions = 1 / torch.stack(
                [belief.variance.expand(self.classes, -1) for belief in beliefs]
            )
        total = precisions.sum(0)
        fused = torch.distributions.Normal((precisions * means).sum(0) / total, total.rsqrt())
        shares = fused.sample((DRAWS,)).softmax(1)
        return shares.mean(0).cpu(), shares.var(0).cpu()

    def _scaled(self, views):
        return [
            (torch.as_tensor(view, dtype=torch.float32, device=self.device) - low) / span
            for view, (low, span) in zip(views, self.ranges, strict=True)
        ]

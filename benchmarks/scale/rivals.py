"""python -m benchmarks.scale.rivals boosting|svgp PARTS: prints seconds, accuracy and NLL."""

import json
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.scale.rows import CLASSES, VIEWS, WIDTH, held_out, quality, read_parts

INDUCING, BATCH, DRAWS = 200, 1024, 64


def boosting(features, labels):
    from sklearn.ensemble import HistGradientBoostingClassifier

    return HistGradientBoostingClassifier(random_state=0).fit(features, labels).predict_proba


def svgp(features, labels):
    """One GP per view on the paper's Dirichlet targets, for one epoch, fused as in the paper.

    A temperature is then fitted on training rows, without which its NLL is much worse.
    """
    import gpytorch
    import torch
    from torch.nn import functional

    from viewfuse_training.experts.gp.sparse_gp import SparseGP, dirichlet_targets

    torch.manual_seed(0)
    features, labels = torch.from_numpy(features), torch.from_numpy(labels)
    lengthscale = float(features[:BATCH].std()) * WIDTH**0.5
    gps = [SparseGP(v.clone(), CLASSES, lengthscale) for v in features[:INDUCING].chunk(VIEWS, 1)]
    likelihood = gpytorch.likelihoods.FixedNoiseGaussianLikelihood(torch.ones(BATCH))
    elbos = [gpytorch.mlls.VariationalELBO(likelihood, gp, len(labels)) for gp in gps]
    optimiser = torch.optim.Adam([p for gp in gps for p in gp.parameters()], lr=0.05)
    batches = torch.randperm(len(labels)).split(BATCH)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, len(batches))
    for rows in batches:
        targets, noises = dirichlet_targets(functional.one_hot(labels[rows], CLASSES).T, 1e-2)
        optimiser.zero_grad()
        for gp, elbo, view in zip(gps, elbos, features[rows].chunk(VIEWS, 1), strict=True):
            (-elbo(gp(view), targets, noise=noises).sum()).backward()
        optimiser.step()
        schedule.step()

    @torch.no_grad()
    def draws(batch):
        beliefs = [gp.eval()(v) for gp, v in zip(gps, batch.chunk(VIEWS, 1), strict=True)]
        means = torch.stack([belief.mean for belief in beliefs])
        variances = torch.stack([belief.variance for belief in beliefs])
        precisions = variances.rsqrt() / variances.rsqrt().sum(0) / variances
        total = precisions.sum(0)
        fused = torch.distributions.Normal((precisions * means).sum(0) / total, total.rsqrt())
        return fused.sample((DRAWS,))

    def probabilities(drawn, sharpness):
        return (drawn * sharpness).softmax(1).mean(0).T.numpy()

    drawn, truth = draws(features[: 4 * BATCH]), labels[: 4 * BATCH].numpy()
    best = min(np.geomspace(0.5, 8, 25), key=lambda s: quality(probabilities(drawn, s), truth)[1])
    return lambda rows: np.concatenate(
        [probabilities(draws(batch), best) for batch in torch.from_numpy(rows).split(BATCH)]
    )


if __name__ == "__main__":
    started = time.perf_counter()
    predict = {"boosting": boosting, "svgp": svgp}[sys.argv[1]](*read_parts(Path(sys.argv[2])))
    seconds = time.perf_counter() - started
    views, labels = held_out()
    print(json.dumps([seconds, *quality(predict(np.hstack(list(views.values()))), labels)]))

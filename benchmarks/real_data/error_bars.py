"""Is `variance` an honest error bar? Generated rows, whose true chances are known."""

import numpy as np
from scipy.special import expit
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from benchmarks.real_data import models
from viewfuse.data.dataset import Dataset, ViewData

METHODS = models.DEFAULTS | {"gp": "Plain GP"}
RUNS = 3

DENSE_ROWS, THIN_ROWS, TEST_ROWS = 1400, 100, 1000
CENTRES = np.array([[-5.0, 0.0], [5.0, 0.0]])
DIRECTIONS = np.array([[0.0, 1.0], [1.0, 0.0]])
"""The classes part along another axis in each region, so one region says nothing of the other."""
SEPARATION = 1.5
"""The distance between the classes' centres over all views, in standard deviations."""
SEARCH_ROWS = 600
"""The plain GP's likelihood is maximised on this many rows, and it is then fitted to all."""


def generate(counts, views, random):
    """Rows of the dense region and then of the thin one, and each row's chance of class 1."""
    region = np.repeat([0, 1], counts)
    labels = random.integers(2, size=len(region))
    shift = DIRECTIONS[region] * SEPARATION / views**0.5
    offsets = (labels[:, None] - 0.5) * shift + random.standard_normal((views, len(region), 2))
    named = {f"view{v + 1}": ViewData(CENTRES[region] + offsets[v]) for v in range(views)}
    return Dataset(named, labels), expit((offsets * shift).sum(axis=(0, 2)))


def plain_gp(training, test, random):
    """Exact GP regression of the 0/1 label on the joined views: its mean and latent deviation."""
    known, asked = (np.hstack([v.values for v in rows.views.values()]) for rows in (training, test))
    targets, some = training.labels - 0.5, random.permutation(len(known))[:SEARCH_ROWS]
    start = ConstantKernel(0.1) * RBF(2.0) + WhiteKernel(0.2)
    found = GaussianProcessRegressor(start).fit(known[some], targets[some]).kernel_
    exact = GaussianProcessRegressor(found.k1, alpha=found.k2.noise_level, optimizer=None)
    mean, deviation = exact.fit(known, targets).predict(asked, return_std=True)
    return (mean + 0.5).clip(0, 1), deviation


def run(options, method, seed):
    rows = {}
    for views, title in ((1, "one view"), (2, "two views")):
        random = np.random.default_rng([seed, views])
        training, _ = generate((DENSE_ROWS, THIN_ROWS), views, random)
        training = training.take(random.permutation(len(training)))
        test, chance = generate((TEST_ROWS, TEST_ROWS), views, random)
        if method == "gp":
            mean, deviation = plain_gp(training, test, random)
        else:
            predictor = models.fit(training, seed, method=method)
            found, column = models.predict(predictor, test), predictor.classes.index(1)
            mean, deviation = found.probabilities[:, column], found.variance[:, column] ** 0.5
        error = np.abs(mean - chance)
        dense, thin = deviation.reshape(2, -1).mean(axis=1)
        dense_error, thin_error = np.square(error).reshape(2, -1).mean(axis=1) ** 0.5
        rows[f"{METHODS[method]}, {title}"] = {
            "Deviation, dense": dense,
            "Error, dense": dense_error,
            "Deviation, thin": thin,
            "Error, thin": thin_error,
            "Deviation, thin over dense": thin / dense,
            "Within two deviations %": (error <= 2 * deviation).mean(),
        }
    return {"error_bars": rows}

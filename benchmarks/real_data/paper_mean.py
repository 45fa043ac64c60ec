"""The paper's fitter on CUB, with the plain mean of its experts."""

from benchmarks.accuracy import sets
from benchmarks.accuracy.methods import settings_of
from benchmarks.real_data import models
from viewfuse_evaluation.protocols import Protocols

METHODS = {"mgp": "The paper's fitter with the mean"}
RUNS = 5


def run(options, method, seed):
    training, test = sets.load(options.data, "cub").split(seed)
    settings = settings_of("paper", "cub")
    settings["mgp"]["paper"]["fusion"] = "mean"
    predictor = models.fit(training.dataset(), seed, **settings)
    protocols = Protocols(predictor.run, training.specs(), test.batch(), test.labels, seed)
    clean = protocols.clean()
    figures = {
        "Accuracy %": clean.accuracy,
        "NLL": clean.nll,
        "ECE": clean.ece,
        "Accuracy under noise %": protocols.noise().accuracy,
    }
    return {"paper_mean": {METHODS[method]: figures}}

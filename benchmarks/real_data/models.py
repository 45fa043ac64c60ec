"""Train viewfuse with its defaults, and ask the exported model."""

from benchmarks.accuracy.methods import OURS
from viewfuse.data.apply.datasets import align

DEFAULTS = {method: OURS[method].removesuffix(" (default)") for method in ("mgp", "etp")}
"""The titles of the two methods."""


def fit(dataset, seed, **settings):
    from viewfuse_training.pipeline import train
    from viewfuse_training.settings import Settings

    return train(dataset, Settings(seed=seed, **settings), device="cpu").predictor("cpu", threads=1)


def decode(predictor, dataset):
    return align(dataset, predictor.decoder).batch


def predict(predictor, dataset):
    return predictor.predict_batch(decode(predictor, dataset))

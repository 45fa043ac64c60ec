"""Every test here runs on each way to train."""

import pytest

from tests.support.synthetic import blobs
from viewfuse_training.pipeline import train
from viewfuse_training.settings import parse_settings

RECIPES = {
    "mgp": {},
    "etp": {"method": "etp"},
    "paper": {
        "mgp": {"fitter": "paper", "paper": {"epochs": 40, "inducing_points": 30, "batch_size": 64}}
    },
}


@pytest.fixture(scope="session", params=RECIPES)
def fit(request):
    def fit(dataset, device="cpu", **fields):
        return train(dataset, parse_settings(RECIPES[request.param] | fields), device=device)

    fit.recipe = request.param
    return fit


@pytest.fixture(scope="session")
def trained(fit):
    return fit(blobs(600))


@pytest.fixture(scope="session")
def predictor(trained):
    return trained.predictor(threads=1)

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Tests run in several processes at once, so each keeps to one thread.
os.environ.setdefault("OMP_NUM_THREADS", "1")

from pathlib import Path

import pytest

from tests.support.synthetic import blobs


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(os.environ.get("VIEWFUSE_DATA", ""))
    if not (folder / "handwritten_6views.mat").exists():
        pytest.skip("the public data sets are absent: set VIEWFUSE_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def mgp_artifact(tmp_path_factory):
    """An MGP of `blobs()`. Copy it before changing it."""
    return _train_blobs(tmp_path_factory, "mgp")


@pytest.fixture(scope="session")
def etp_artifact(tmp_path_factory):
    """An ETP of `blobs()`. Copy it before changing it."""
    return _train_blobs(tmp_path_factory, "etp")


def _train_blobs(tmp_path_factory, method):
    from viewfuse_training.pipeline import train
    from viewfuse_training.settings import Settings

    folder = tmp_path_factory.mktemp(method) / "blobs"
    train(blobs(), Settings(method=method), device="cpu").save(folder)
    return folder

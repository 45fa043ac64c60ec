"""Programs that users wrote against release 0.1.0, taken from its manual.

These files are never edited to fit a change: a failure here means that the change breaks users.
They use public names only, and leave room for new fields and better answers. A later release adds
files of its own beside them.

`viewfuse demo` runs once for all of them. To skip even that, set VIEWFUSE_DEMO to a folder in which
it has run.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.released.running import demo_folder, serve


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    return demo_folder(tmp_path_factory)


@pytest.fixture
def digits(demo, tmp_path, monkeypatch):
    """The demo's data, with a copy of the demo's folder as the working folder."""
    monkeypatch.chdir(shutil.copytree(demo, tmp_path / "reader"))
    with np.load("artifacts/digits.npz") as arrays:
        return dict(arrays)


@pytest.fixture(scope="module")
def url(demo):
    with serve(demo / "artifacts") as address:
        yield address


@pytest.fixture(scope="session")
def mixed_artifact():
    """A model that the release trained on numbers, images and texts."""
    return Path(__file__).parents[1] / "formats" / "1" / "etp"

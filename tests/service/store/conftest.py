import shutil
from itertools import count

import pytest

from tests.service.store.asking import Asker
from tests.support.postgres import programs, running_postgres
from tests.support.server import serving

COPIES = 14


@pytest.fixture(scope="session")
def postgres():
    if programs() is None:
        pytest.skip("needs PostgreSQL")
    with running_postgres() as server:
        yield server


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def new_store(request, tmp_path_factory):
    """Makes the URL of an empty store."""
    if request.param == "sqlite":
        return lambda: f"sqlite:///{tmp_path_factory.mktemp('store')}/new folder/rows.db"
    return request.getfixturevalue("postgres").new_database


@pytest.fixture(scope="module")
def storing(new_store, models_folder, tmp_path_factory):
    """A server that keeps every row, with a copy of the toy model for each test."""
    folder = shutil.copytree(models_folder, tmp_path_factory.mktemp("served") / "models")
    for number in range(COPIES):
        (folder / f"toy{number}").symlink_to(folder / "toy")
    url = new_store()
    with serving(folder, "--store", url, "--capture-share", 1) as server:
        server.store, server.unused = url, count()
        yield server


@pytest.fixture
def asker(storing):
    with Asker(storing, f"toy{next(storing.unused)}") as asker:
        yield asker

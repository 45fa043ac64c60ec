"""A cluster that cannot run our code is refused in one message."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.server import wait_until
from viewfuse.data.messages import shown
from viewfuse.errors import SettingsError
from viewfuse.scoring.runner import open_runner


def test_a_scheduler_that_lacks_viewfuse(tmp_path):
    (tmp_path / "viewfuse.py").write_text("raise ModuleNotFoundError(\"No module 'viewfuse'\")")
    file = tmp_path / "scheduler.json"
    command = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--scheduler-file", file]
    command += ["--host", "127.0.0.1", "--port", "0", "--no-dashboard"]
    command += ["--dashboard-address", "127.0.0.1:0"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as scheduler:
        try:
            wait_until(lambda: file.exists() and file.read_text().endswith("}"))
            with (
                open_runner(json.loads(file.read_text())["address"]) as runner,
                pytest.raises(SettingsError, match=r"scheduler cannot import .* 'cluster' extra"),
            ):
                list(runner(shown, [1]))
        finally:
            scheduler.terminate()

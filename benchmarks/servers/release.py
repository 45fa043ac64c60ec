"""An earlier commit of viewfuse as a contender, with a model that its own code has trained."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.servers.process import Process, free_port

REPOSITORY = Path(__file__).parents[2]


class Release:
    """Its source and its model are kept beside the peers' environments."""

    def __init__(self, workload, options):
        self.name = f"viewfuse at {options.release}"
        folder = options.environments / f"viewfuse-{options.release}"
        packages = ("models", "training", "service")
        if not folder.exists():
            command = ["git", "-C", REPOSITORY, "archive", options.release, *packages]
            archive = subprocess.check_output(command)
            folder.mkdir(parents=True)
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        self._env = {"PYTHONPATH": os.pathsep.join(str(folder / name) for name in packages)}
        self._command = [sys.executable, "-m", "viewfuse_cli"]
        self.artifact = folder / "trained" / workload.data_file.name / workload.artifact.name
        if not self.artifact.exists():
            train = [*self._command, "train", workload.data_file, "--out", self.artifact]
            subprocess.run(train, check=True, stdout=sys.stderr, env=os.environ | self._env)

    def process(self, requests):
        port = free_port()
        command = [*self._command, "serve", self.artifact, "--port", port, "--device", "cpu"]
        return Process(command, port, requests, self._env)

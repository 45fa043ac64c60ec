"""Run the installed `viewfuse` command as a user would."""

import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

COMMAND = str(Path(sys.executable).with_name("viewfuse"))


def run(line, status=0, cwd=None):
    variables = os.environ | {"COLUMNS": "200", "TERM": "dumb"}
    result = subprocess.run(
        [COMMAND, *shlex.split(line)], capture_output=True, text=True, env=variables, cwd=cwd
    )
    assert result.returncode == status, f"viewfuse {line}\n{result.stderr}"
    return result


def demo_folder(tmp_path_factory):
    """A folder in which the demo has run, once for all test processes. Copy it to change it."""
    if given := os.environ.get("VIEWFUSE_DEMO"):
        return Path(given).resolve()
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "demo"
    with FileLock(folder.with_suffix(".lock")):
        if not (done := folder.with_suffix(".done")).exists():
            folder.mkdir(exist_ok=True)
            run("demo --no-serve", cwd=folder)
            done.touch()
    return folder


@contextmanager
def serve(*arguments, **variables):
    """The URL of a server, once a model can answer. SIGTERM must end it with status 0."""
    defaults = {"VIEWFUSE_PORT": "0", "VIEWFUSE_DRAIN_SECONDS": "0", "VIEWFUSE_THREADS": "1"}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            [COMMAND, "serve", *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=os.environ | defaults | variables,
        ) as process,
    ):
        try:
            line = next((line for line in process.stdout if line.startswith("ready at ")), None)
            assert line, (log.seek(0), log.read())[1]
            yield line.split()[2]
        finally:
            process.terminate()
        assert process.wait() == 0

"""A PostgreSQL server of the tests' own, on loopback, in a temporary folder."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from tests.support.server import wait_until


def programs():
    """The folder of PostgreSQL's programs, or None. Debian keeps them off the PATH."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    return next((Path(path).parent for path in found if path), None)


class Postgres:
    def __init__(self, folder):
        self._folder, self._numbers = Path(folder), count()
        self._folder.mkdir(parents=True, exist_ok=True)
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        if self._user:
            shutil.chown(folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._address = ["-h", "127.0.0.1", "-p", str(probe.getsockname()[1])]
        self._client = [*self._address, "-U", "viewfuse"]
        assert (self._folder / "data").exists() or not self._run(
            "initdb", "--no-sync", "--auth=trust", "--username=viewfuse", "--encoding=UTF8"
        )

    def start(self):
        # Unlike pg_ctl, this leaves it in the tests' process group, so it ends when they do.
        command = self._command("postgres", "-k", "", *self._address)
        self.process = subprocess.Popen(**command, stderr=subprocess.DEVNULL)
        wait_until(lambda: self.process.poll() or not self._run("pg_isready", *self._client))
        assert self.process.poll() is None

    def stop(self, cleanly=False):
        """By default as a crash would, with no checkpoint."""
        self.process.send_signal(signal.SIGINT if cleanly else signal.SIGQUIT)
        self.process.wait()

    def new_database(self, exists=False):
        name = f"store{next(self._numbers)}"
        assert exists or not self._run("createdb", *self._client, name)
        return f"postgresql://viewfuse@127.0.0.1:{self._address[-1]}/{name}"

    def _run(self, *words):
        return subprocess.run(**self._command(*words), stdout=subprocess.DEVNULL).returncode

    def _command(self, program, *arguments):
        return {
            "args": [programs() / program, *arguments],
            "user": self._user,
            "cwd": self._folder,
            "env": {"PGDATA": str(self._folder / "data"), "LC_ALL": "C"},
        }


@contextmanager
def running_postgres(folder=None):
    """Given a `folder`, the databases are kept there, and opened again the next time."""
    with tempfile.TemporaryDirectory() as scratch:
        server = Postgres(folder or scratch)
        server.start()
        try:
            yield server
        finally:
            server.stop(cleanly=bool(folder))

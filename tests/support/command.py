"""Run the command line as a user would."""

import subprocess
import sys
from contextlib import redirect_stdout
from io import StringIO

from viewfuse_cli.main import build_app

VIEWFUSE = [sys.executable, "-m", "viewfuse_cli"]


def viewfuse(*arguments, **options):
    command = [*VIEWFUSE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def run(*arguments):
    """A command in this process, which saves loading torch again. Returns its output."""
    with redirect_stdout(StringIO()) as output:
        build_app()(list(map(str, arguments)), standalone_mode=False)
    return output.getvalue()


def assert_refused(result, *phrases):
    assert result.returncode == 2, result.stderr
    assert "Traceback" not in result.stderr
    for phrase in phrases:
        assert phrase in result.stderr

"""Run the command line as a user would."""

import subprocess
import sys

VIEWFUSE = [sys.executable, "-m", "viewfuse_cli"]


def viewfuse(*arguments, **options):
    command = [*VIEWFUSE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def assert_refused(result, *phrases):
    assert result.returncode == 2, result.stderr
    assert "Traceback" not in result.stderr
    for phrase in phrases:
        assert phrase in result.stderr

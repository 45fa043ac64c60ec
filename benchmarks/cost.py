"""The time and peak memory of a command. Linux only."""

import json
import os
import subprocess
import sys
import time
from typing import NamedTuple

VIEWFUSE = (sys.executable, "-m", "viewfuse_cli")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gb: float
    output: str


def cost_of(*command):
    # A child starts with its parent's peak memory, so a small process stands between the two.
    finished = subprocess.run(
        [sys.executable, "-P", __file__, *map(str, command)], stdout=subprocess.PIPE
    )
    finished.check_returncode()
    return Cost(*json.loads(finished.stdout))


if __name__ == "__main__":
    started = time.perf_counter()
    child = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, text=True)
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    seconds, cpu_seconds = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    print(json.dumps(Cost(seconds, cpu_seconds, usage.ru_maxrss * 1024 / 1e9, output)))
    sys.exit(os.waitstatus_to_exitcode(status))

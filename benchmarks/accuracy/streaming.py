"""The peak memory of `viewfuse evaluate` on Parquet files of growing length. Linux only."""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow
from pyarrow import parquet

VIEWS, WIDTH, CLASSES, GROUP_ROWS = 3, 16, 10, 50_000


def write_rows(path, rows, seed):
    centres = np.random.default_rng(0).normal(0, 0.45, (CLASSES, VIEWS * WIDTH))
    names = [f"view{view + 1}.f{i}" for view in range(VIEWS) for i in range(WIDTH)]
    schema = pyarrow.schema([*((name, pyarrow.float32()) for name in names), ("label", "int64")])
    random = np.random.default_rng(seed)
    with parquet.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for start in range(0, rows, GROUP_ROWS):
            labels = random.integers(CLASSES, size=min(GROUP_ROWS, rows - start))
            values = random.normal(centres[labels]).astype(np.float32)
            writer.write_table(pyarrow.table([*values.T, labels], schema=schema))


def viewfuse(*arguments):
    """The command's output, CPU seconds and peak GB."""
    script = (
        "import atexit, sys; from viewfuse_cli.main import main;"
        "atexit.register(lambda: sys.stderr.write(open('/proc/self/status').read())); main()"
    )
    command = [sys.executable, "-c", script, *map(str, arguments), "--device", "cpu"]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return result.stdout, seconds, int(result.stderr.split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def main():
    with tempfile.TemporaryDirectory() as folder:
        data, model = Path(folder, "rows.parquet"), Path(folder, "model")
        write_rows(data, 300, seed=1)
        viewfuse("train", data, "--out", model)
        print("| Rows | CPU seconds | Peak GB |\n| --- | --- | --- |")
        for rows in (100_000, 1_000_000):
            write_rows(data, rows, seed=2)
            output, seconds, peak = viewfuse("evaluate", model, data, "--json")
            print(f"| {json.loads(output)['rows']:,} | {seconds:.0f} | {peak:.2f} |")


if __name__ == "__main__":
    main()

"""The peak memory of `viewfuse evaluate` on Parquet files of growing length. Linux only."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow
from pyarrow import parquet

from benchmarks.cost import VIEWFUSE, cost_of
from benchmarks.markdown import table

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


def main():
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        data, model = Path(folder, "rows.parquet"), Path(folder, "model")
        write_rows(data, 300, seed=1)
        cost_of(*VIEWFUSE, "train", data, "--out", model, "--device", "cpu")
        for rows in (100_000, 1_000_000):
            write_rows(data, rows, seed=2)
            cost = cost_of(*VIEWFUSE, "evaluate", model, data, "--json", "--device", "cpu")
            counted = json.loads(cost.output)["rows"]
            lines.append([f"{counted:,}", f"{cost.cpu_seconds:.0f}", f"{cost.peak_gb:.2f}"])
    print(table(["Rows", "CPU seconds", "Peak GB"], lines))


if __name__ == "__main__":
    main()

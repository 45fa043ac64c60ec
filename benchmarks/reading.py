"""Time the readers beside pyarrow.csv.read_csv, and time the refusal of files that expand.

python -m benchmarks.reading [--megabytes 100] [--repeats 3] [--handwritten FILE.mat]
"""

import argparse
import gzip
import json
import multiprocessing
import tempfile
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import scipy.io
import scipy.sparse

from benchmarks.cost import VIEWFUSE, cost_of
from benchmarks.markdown import table
from viewfuse.data import read_dataset
from viewfuse.errors import DataError

SHAPES = ("wide", "narrow", "mixed", "european", "folder")
WARM_ROWS = 200
HEADER = ["Shape", "MB", "Rows", "pyarrow, CPU s", "viewfuse, CPU s", "CPU ratio", "Wall ratio"]
HEADER += ["Peak MB", "CPU for 10× rows", "Memory for 10× rows"]


def make_table(shape, rows):
    draws = np.random.default_rng(0)
    width = {"narrow": 4, "mixed": 16}.get(shape, 64)
    ids = pa.array(draws.permutation(rows)).cast(pa.string())
    columns = {
        "id": pc.binary_join_element_wise("s", ids, ""),
        "label": pa.array([f"class {n}" for n in range(10)]).take(draws.integers(10, size=rows)),
    }
    for view in "abc":
        for feature in range(width):
            empty = draws.random(rows) < 0.02 if shape == "mixed" else None
            columns[f"{view}.f{feature}"] = pa.array(draws.normal(size=rows).round(6), mask=empty)
        if shape == "mixed":
            colours = pa.array(["red", "grey", "blue"])
            columns[f"{view}.colour"] = colours.take(draws.integers(3, size=rows))
    return pa.table(columns)


def write(shape, rows, folder):
    """The files of one shape, in a new folder. Returns their size in MB."""
    whole = make_table(shape, rows)
    tables = {"rows": whole}
    if shape == "folder":
        tables = {"labels": whole.select(["id", "label"])}
        for seed, view in enumerate("abc"):
            own = whole.select(["id", *(n for n in whole.column_names if n[:2] == f"{view}.")])
            tables[view] = own.take(np.random.default_rng(seed).permutation(rows))
    folder.mkdir()
    for name, own in tables.items():
        path = folder / f"{name}.csv"
        options = pyarrow.csv.WriteOptions(quoting_style="none", include_header=False)
        with path.open("wb") as file:
            file.write(f"{','.join(own.column_names)}\n".encode())
            pyarrow.csv.write_csv(own, file, options)
        if shape == "european":
            header, end, body = path.read_bytes().replace(b",", b";").partition(b"\n")
            path.write_bytes(header + end + body.replace(b".", b","))
    return sum(path.stat().st_size for path in folder.iterdir()) / 1e6


def with_pyarrow(folder, shape):
    """pyarrow is told the dialect, and stops at its own table."""
    delimiter, mark = ";," if shape == "european" else ",."
    return [
        pyarrow.csv.read_csv(
            path,
            parse_options=pyarrow.csv.ParseOptions(delimiter=delimiter),
            convert_options=pyarrow.csv.ConvertOptions(decimal_point=mark),
        )
        for path in folder.iterdir()
    ][-1]


def with_viewfuse(folder, shape):
    return read_dataset(folder)


def peak_megabytes():
    """Linux only. getrusage would not do, since its figure starts at the parent's peak."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e3


def measure(reader, shape, folder, warm, rows):
    """CPU seconds, wall seconds and added peak MB. A small file first takes the imports."""
    reader(warm, shape)
    before = np.array([time.process_time(), time.perf_counter(), peak_megabytes()])
    found = reader(folder, shape)
    cost = np.array([time.process_time(), time.perf_counter(), peak_megabytes()]) - before
    if len(found) != rows:
        raise RuntimeError(f"{reader.__name__} read {len(found)} of {rows} rows")
    return cost


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def compare(shape, megabytes, repeats):
    with tempfile.TemporaryDirectory() as name:
        warm, small, large = (Path(name, size) for size in ("warm", "small", "large"))
        rows = round(megabytes / write(shape, WARM_ROWS, warm) * WARM_ROWS / 10) * 10
        write(shape, rows // 10, small)
        size = write(shape, rows, large)
        runs = (
            (with_pyarrow, shape, large, warm, rows),
            (with_viewfuse, shape, large, warm, rows),
            (with_viewfuse, shape, small, warm, rows // 10),
        )
        costs = [[in_new_process(measure, *run) for run in runs] for _ in range(repeats)]
    theirs, ours, tenth = np.min(costs, axis=0)
    times = (theirs[0], ours[0], ours[0] / theirs[0], ours[1] / theirs[1])
    growth = (f"{ours[index] / tenth[index]:.1f}" for index in (0, 2))
    return [
        shape,
        f"{size:.0f}",
        f"{rows:,}",
        *(f"{t:.2f}" for t in times),
        round(ours[2]),
        *growth,
    ]


def write_expanding_files(folder):
    """Files that stand for 3 GiB or more, past the default limit of 2."""
    block = gzip.compress(b"1,0\n" * 2**22)
    (folder / "text.csv.gz").write_bytes(block * 192)
    matrix = scipy.sparse.csc_array(([1.0], ([0], [0])), shape=(100_000, 1_000_000))
    labels = np.arange(100_000) % 2
    scipy.io.savemat(folder / "sparse.mat", {"X": matrix, "Y": labels}, do_compression=True)
    with (
        zipfile.ZipFile(folder / "zeros.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped,
        zipped.open("x.npy", "w", force_zip64=True) as file,
    ):
        header = {"descr": "<f8", "fortran_order": False, "shape": (3 * 2**17, 1024)}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(192):
            file.write(bytes(2**24))


def refusal(path):
    started, before = time.process_time(), peak_megabytes()
    try:
        read_dataset(path)
    except DataError as error:
        if error.code != "too_large":
            raise
        seconds, size = time.process_time() - started, path.stat().st_size / 1e6
        return [path.name, f"{size:.3f}", f"{seconds:.2f}", round(peak_megabytes() - before)]
    raise RuntimeError(f"{path} was not refused")


def save_as_tables(variables, folder):
    """Handwritten as a table of labels and six shuffled tables, which sort in another order."""
    ids = np.array([f"digit-{row}" for row in range(variables["Y"].size)])
    folder.mkdir()
    labels = pa.table({"id": ids, "label": variables["Y"].ravel()})
    pyarrow.csv.write_csv(labels, folder / "labels.csv")
    names = ("pixels", "fourier", "profiles", "zernike", "karhunen", "morphology")
    for seed, (name, values) in enumerate(zip(names, variables["X"].ravel(), strict=True)):
        own = pa.table({"id": ids} | {f"f{n}": column for n, column in enumerate(values.T)})
        order = np.random.default_rng(seed).permutation(len(ids))
        pyarrow.csv.write_csv(own.take(order), folder / f"{name}.csv")
    return ids.tolist()


def handwritten_gap(mat):
    """The largest difference between the probabilities from the .mat file and from tables."""
    answers = []
    with tempfile.TemporaryDirectory() as name:
        tables, model = Path(name, "tables"), Path(name, "model")
        save_as_tables(scipy.io.loadmat(mat), tables)
        for data in (mat, tables):
            cost_of(*VIEWFUSE, "train", data, "--out", model, "--device", "cpu")
            lines = cost_of(*VIEWFUSE, "predict", model, data, "--device", "cpu").output
            answers.append([json.loads(line)["probabilities"] for line in lines.splitlines()])
    return np.abs(np.subtract(*answers)).max()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--megabytes", type=float, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--shapes", nargs="*", choices=SHAPES, default=SHAPES)
    parser.add_argument("--refusals", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--handwritten", type=Path, metavar="FILE.mat")
    options = parser.parse_args()
    multiprocessing.set_forkserver_preload(["__main__", "viewfuse.data"])
    rows = [compare(shape, options.megabytes, options.repeats) for shape in options.shapes]
    print(table(HEADER, rows), flush=True)
    if options.refusals:
        with tempfile.TemporaryDirectory() as name:
            write_expanding_files(Path(name))
            rows = [in_new_process(refusal, path) for path in sorted(Path(name).iterdir())]
        print(f"\n{table(['File', 'MB', 'CPU s to refuse', 'Peak MB'], rows)}")
    if options.handwritten:
        print(f"\nHandwritten, .mat against tables: {handwritten_gap(options.handwritten):.1e}")


if __name__ == "__main__":
    main()

"""Files that would expand too far, that hold pickles, or that are cut."""

import gzip
import io
import tracemalloc
import zipfile

import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import scipy.io
from scipy import sparse

from tests.models.data.samples import AUDIO, LABELS, as_text, assert_refused, read, wide_rows, write
from viewfuse.data.limits import Allowance
from viewfuse.data.options import Reading, ReadOptions
from viewfuse.data.read.detect import read_table

ZEROS = np.zeros((4000, 1000))
Y = np.arange(4000) % 2


def compressed_npz(folder):
    np.savez_compressed(folder / "a.npz", x=ZEROS, label=Y)
    return folder / "a.npz"


def compressed_mat(folder):
    scipy.io.savemat(folder / "a.mat", {"X": ZEROS, "Y": Y}, do_compression=True)
    return folder / "a.mat"


def compressed_text(folder):
    return write(folder / "a.csv.gz", gzip.compress(b"1,0\n" * 8_000_000, 1))


def constant_parquet(folder):
    pq.write_table(
        pa.table({"a.x": ZEROS.ravel()[:1_000_000], "label": np.ones(1_000_000)}),
        folder / "a.parquet",
        compression="zstd",
        data_page_size=2**24,
        max_rows_per_page=10**6,
    )
    return folder / "a.parquet"


def sparse_mat(folder):
    huge = sparse.csc_array(([1.0], ([0], [0])), shape=(4000, 1_000_000))
    scipy.io.savemat(folder / "a.mat", {"X": huge, "Y": Y}, do_compression=True)
    return folder / "a.mat"


def unwritten_hdf5(folder):
    with h5py.File(folder / "a.mat", "w", userblock_size=512) as file:
        file.create_dataset("X", shape=(10**6, 10**6), dtype="f8", chunks=(100, 100))
    return folder / "a.mat"


def far_corner(folder):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "label", 1
    book.save(folder / "a.xlsx")
    return folder / "a.xlsx"


@pytest.mark.parametrize(
    "make", [compressed_npz, compressed_mat, compressed_text, constant_parquet]
)
def test_what_expands_past_the_limit_is_refused_before_it_does(tmp_path, make):
    path = make(tmp_path)
    assert_refused(path, path.name, "limit of 0.01 GiB", "--size-limit", size_limit=0.01)
    tracemalloc.start()
    try:
        assert_refused(path, size_limit=0.01)
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("make", [sparse_mat, unwritten_hdf5, far_corner])
def test_the_default_limit(tmp_path, make):
    assert_refused(make(tmp_path), "limit of 2 GiB")


LONG = "many words " * 3000
REPEATED = pa.DictionaryArray.from_arrays(np.arange(100_000).clip(0, 1), ["short", LONG])


def shared_in_workbook(path):
    """Excel stores a text once for all its cells. openpyxl does not, so its file is rewritten."""
    openpyxl.Workbook().save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    rows = "".join(f'<row><c r="A{n}" t="s"><v>0</v></c></row>' for n in range(1, 30_000))
    members["xl/worksheets/sheet1.xml"] = f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
    members["xl/sharedStrings.xml"] = f"<sst><si><t>{LONG}</t></si></sst>"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def views_of_one_text(path):
    first = pa.array([LONG], pa.string_view()).buffers()
    views = pa.py_buffer(first[1].to_pybytes()[:16] * 100_000)
    texts = pa.Array.from_buffers(pa.string_view(), 100_000, [None, views, *first[2:]])
    pyarrow.feather.write_feather(pa.table({"note": texts}), path)


REPEATS = {
    "a.xlsx": shared_in_workbook,
    "a.parquet": lambda path: pq.write_table(pa.table({"x": REPEATED}), path, store_schema=False),
    "nested.parquet": lambda path: pq.write_table(
        pa.table({"x": pa.StructArray.from_arrays([REPEATED], ["bytes"])}), path, store_schema=False
    ),
    "a.feather": lambda path: pyarrow.feather.write_feather(pa.table({"x": REPEATED}), path),
    "views.feather": views_of_one_text,
}


@pytest.mark.parametrize("name", REPEATS)
def test_one_long_text_in_every_row(tmp_path, name):
    REPEATS[name](tmp_path / name)
    assert_refused(tmp_path / name, name, "limit of 2 GiB")


@pytest.mark.parametrize("codec", ["lz4", "zstd"])
def test_compressed_feather_is_refused_before_it_is_unpacked(tmp_path, codec, monkeypatch):
    cells = pa.table({"note": [LONG] * 1000})
    pyarrow.feather.write_feather(cells, tmp_path / "a.feather", compression=codec)
    monkeypatch.delattr(pa.ipc, "open_file")
    assert_refused(tmp_path / "a.feather", "expand to 0.0307 GiB", size_limit=0.01)


@pytest.mark.parametrize("row", [1, 2000])
@pytest.mark.parametrize("quote", ["", '"'])
def test_a_huge_cell(tmp_path, row, quote):
    rows = [["label", "a.x"], *[["u", "1"], ["v", "2"]] * 1000]
    rows[row] = [quote + "w" * 2**23 + quote, "3"]
    path = write(tmp_path / "a.csv", rows)
    assert_refused(path, f"row {row + 1:,} is longer than 4 MiB", "--size-limit", size_limit=0.25)
    assert len(read_table(path, Reading(ReadOptions()), Allowance(2))) == 2000


def test_an_array_that_claims_more_than_its_file_holds(tmp_path):
    header = io.BytesIO()
    shape = {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**6)}
    np.lib.format.write_array_header_1_0(header, shape)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    assert_refused(tmp_path / "a.npz", "array 'x'", "cut or damaged")


class Marker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(tmp_path):
    objects = np.array([Marker(tmp_path / "unpickled")])
    np.savez(tmp_path / "a.npz", x=objects, label=[1])
    write(tmp_path / "views" / "labels.csv", "label\n1\n")
    np.save(tmp_path / "views" / "x.npy", objects)
    for name in ("a.npz", "views"):
        assert_refused(tmp_path / name, "pickled Python objects")
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("suffix", ["npz", "mat", "xlsx", "parquet", "csv.gz"])
def test_a_cut_or_foreign_file_is_named(tmp_path, suffix):
    path = tmp_path / f"birds.{suffix}"
    if suffix == "npz":
        np.savez(path, audio=AUDIO, label=LABELS)
    elif suffix == "mat":
        scipy.io.savemat(path, {"Y": Y[:24], "X": AUDIO}, do_compression=True)
    elif suffix == "parquet":
        pq.write_table(pa.table({"a.x": AUDIO[:, 0], "label": LABELS}), path)
    elif suffix == "xlsx":
        book = openpyxl.Workbook()
        for row in wide_rows():
            book.active.append(row)
        book.save(path)
    else:
        write(path, gzip.compress(as_text(wide_rows()).encode()))
    assert len(read(path)) == 24
    whole = path.read_bytes()
    for content in (whole[:-30], whole[: len(whole) // 2], whole[:5], b"", b"id,label\n" * 99):
        assert_refused(write(path, content), path.name)

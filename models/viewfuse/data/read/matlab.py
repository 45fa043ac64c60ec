"""Load MATLAB files of any version as arrays, sparse matrices, and lists for cells."""

import math
import struct
import warnings
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io, sparse

from viewfuse.data.limits import Allowance
from viewfuse.data.messages import damage_named, shown
from viewfuse.errors import DataError

_HDF5 = b"\x89HDF\r\n\x1a\n"
_COMPRESSED = 15  # miCOMPRESSED, in the MAT-file format.
_SMALLEST_OBJECT = 1024


def load_mat(path: Path, allowance: Allowance) -> dict[str, Any]:
    """Variables by name. A struct's fields stand as variables of their own."""
    with damage_named(path, "a MATLAB file"):
        with path.open("rb") as file:
            start = file.read(520)
        load = _load_hdf5 if _HDF5 in (start[:8], start[512:]) else _load_classic
        return _flatten(load(path, allowance))


def _flatten(variables: dict[str, Any]) -> dict[str, Any]:
    structs = {name: _flatten(v) for name, v in variables.items() if isinstance(v, dict)}
    flat = {name: v for name, v in variables.items() if name not in structs and v is not None}
    names = [*flat, *(field for fields in structs.values() for field in fields)]
    for name, fields in structs.items():
        # `train.X` and `test.X` need their struct's name, and `data.X` does not.
        prefix = f"{name}_" if any(names.count(field) > 1 for field in fields) else ""
        flat |= {prefix + field: value for field, value in fields.items()}
    return flat


def _load_classic(path: Path, allowance: Allowance) -> dict[str, Any]:
    allowance.spend(_inflated_size(path), path)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        variables = io.loadmat(path, appendmat=False)
    return {name: _from_classic(v) for name, v in variables.items() if not name.startswith("__")}


def _inflated_size(path: Path) -> int:
    """The sum of the sizes that a version 7 file's compressed variables declare."""
    total = 0
    with path.open("rb") as file:
        order = {b"IM": "<", b"MI": ">"}.get(file.read(128)[126:])
        while order and len(tag := file.read(8)) == 8:
            kind, size = struct.unpack(f"{order}II", tag)
            end = file.tell() + size
            if kind == _COMPRESSED:
                inner = zlib.decompressobj().decompress(file.read(min(size, 4096)), 8)
                total += struct.unpack(f"{order}II", inner)[1]
            file.seek(end)
    return total


def _from_classic(value: Any) -> Any:
    if sparse.issparse(value):
        return value
    if type(value) is not np.ndarray:  # Function handles and objects.
        return None
    if value.dtype.names:
        fields = {
            name: [_from_classic(v) for v in value[name].ravel("F")] for name in value.dtype.names
        }
        return {name: each[0] if value.size == 1 else each for name, each in fields.items()}
    if value.dtype == object:
        return [_from_classic(cell) for cell in value.ravel("F")]
    return value


def _load_hdf5(path: Path, allowance: Allowance) -> dict[str, Any]:
    import h5py

    def numbers(node: Any) -> Any:
        if node.is_virtual or node.external:
            raise DataError(f"{path}: {shown(node.name)} points into another file")
        size = math.prod(node.shape) * node.dtype.itemsize
        stored = node.id.get_storage_size()
        allowance.spend(size if size > stored else 0, f"{path}, {shown(node.name[1:])},")
        return np.asarray(node[()])

    def members(group: Any) -> dict[str, Any]:
        return {
            name: group[name]
            for name in group
            if not name.startswith("#") and isinstance(group.get(name, getlink=True), h5py.HardLink)
        }

    def convert(node: Any) -> Any:
        # Cells may refer to one another, so even empty objects must use up the allowance.
        allowance.spend(_SMALLEST_OBJECT, path)
        kind = node.attrs.get("MATLAB_class", b"")
        if "MATLAB_object_decode" in node.attrs:
            return None
        if "MATLAB_sparse" in node.attrs:
            parts = {name: numbers(part) for name, part in members(node).items()}
            shape = (int(node.attrs["MATLAB_sparse"]), len(parts["jc"]) - 1)
            values, rows = parts.get("data", np.zeros(0)), parts.get("ir", np.zeros(0, int))
            return sparse.csc_array((values, rows, parts["jc"]), shape=shape)
        if isinstance(node, h5py.Group):
            return {name: convert(member) for name, member in members(node).items()}
        if node.attrs.get("MATLAB_empty"):
            return np.zeros((0, 0))
        values = numbers(node).T  # MATLAB stores columns first.
        if h5py.check_ref_dtype(node.dtype):
            return [convert(node.file[reference]) for reference in values.ravel("F")]
        if kind in (b"char", "char"):
            rows = np.atleast_2d(values).astype("<u2")
            return np.array([row.tobytes().decode("utf-16-le", "replace") for row in rows])
        return values

    with h5py.File(path, "r") as file:
        return convert(file)
